"""Inference of the roles of the columns and the formats of their values."""
