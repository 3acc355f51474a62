"""Images, data sets, model files, and atomic and guarded writes."""
