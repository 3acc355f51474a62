"""Kernels that compare images."""
