"""The context that assets run in: the study, asset declarations, and table helpers."""
