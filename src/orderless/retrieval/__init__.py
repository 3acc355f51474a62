"""Instance retrieval: the index and its queries, image pairs, and duplicates."""
