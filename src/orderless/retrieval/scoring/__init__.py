"""The vocabulary, the inverted file, and the scores that rank images. It reads no index."""
