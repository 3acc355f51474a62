"""Checks of candidate images: by the geometry of their matches, and by their pixels."""
