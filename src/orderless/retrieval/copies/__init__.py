"""The copy detector: signatures, candidate pairs, verification, and groups."""
