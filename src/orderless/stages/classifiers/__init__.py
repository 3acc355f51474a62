"""Classifiers on vectors and kernels."""
