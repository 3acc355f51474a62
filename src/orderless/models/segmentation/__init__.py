"""Class maps of large images, and the model that learns them from annotated pixels."""
