"""Errors, parameter and array validation, and execution on threads or Dask."""
