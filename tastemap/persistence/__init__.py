"""Models and ratings on disk."""
