"""Data sets, splits, metrics and evaluation protocols."""
