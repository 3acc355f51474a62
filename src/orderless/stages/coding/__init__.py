"""Descriptors → weights on words."""
