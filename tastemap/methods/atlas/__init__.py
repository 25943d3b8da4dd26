"""Bayesian matrix factorisation with a prior on the items' manifold, and lists built on it.

Modules that import Numba are imported on first use, so that loading a model is fast.
"""
