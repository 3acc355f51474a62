"""Presents models and results: plots, HTML pages, summaries, and CSV and vector files."""
