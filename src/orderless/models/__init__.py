"""The image classifier, its recipes, their parameter search, and explanations."""
