"""Matches the features of overlapping images, for 3-D reconstruction."""
