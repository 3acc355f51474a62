"""Co-occurrence groups of significance maps, and a classifier that uses them."""
