"""Ratings files that are added to a data set between runs."""
