"""The model file: its header, stage registry, serialization and migration."""
