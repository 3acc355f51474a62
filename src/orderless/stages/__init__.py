"""The exchangeable stages of the pipeline."""
