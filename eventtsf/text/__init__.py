"""Text embeddings and their low-dimensional projection."""
