"""Erased users, and their removal from the ratings files that a home keeps."""
