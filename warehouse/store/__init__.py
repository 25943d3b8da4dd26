"""Immutable artifacts, the manifests that version them, and locks."""
