"""Image files, PIL images and arrays → pixels."""
