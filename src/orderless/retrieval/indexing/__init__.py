"""Changes to an index: adding images, matching files to records, and writing segments."""
