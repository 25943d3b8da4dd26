"""Ratings in memory: the table, ids, the catalogue, submatrices and synthetic data."""
