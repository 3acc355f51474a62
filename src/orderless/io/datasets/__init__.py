"""Directories, label tables and IDX files → images and labels."""
