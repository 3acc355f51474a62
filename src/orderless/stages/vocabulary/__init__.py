"""Descriptors → words."""
