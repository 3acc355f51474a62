"""Label tables: file → sheets → layout → image paths, labels and groups."""
