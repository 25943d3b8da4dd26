"""Recommenders that cluster the users."""
