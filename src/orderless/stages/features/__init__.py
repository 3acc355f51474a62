"""Image → local features."""
