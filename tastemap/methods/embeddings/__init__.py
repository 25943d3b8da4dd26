"""User kNN in an embedding, one method for each transformer."""
