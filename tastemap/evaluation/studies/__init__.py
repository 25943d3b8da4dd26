"""Experiments beyond the folds: arrivals, alignment, sweeps and diagnostics."""
