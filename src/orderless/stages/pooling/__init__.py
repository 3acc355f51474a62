"""Codes → one vector for each image."""
