"""Detects and locates defects, after training on good images alone."""
