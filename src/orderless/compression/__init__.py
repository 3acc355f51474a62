"""A codec for aligned grey images of one size."""
