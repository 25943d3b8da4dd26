"""Measures of how far inbox events have moved the data since the last refit."""

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.manifold.diagnostics import procrustes
from tastemap.methods.biases import Biases
from tastemap.methods.linalg.svd import compute_truncated_svd
from tastemap.ratings.table import Ratings

DRIFT_COMPONENTS = 5


def measure_growth(studied: Ratings, newer: Ratings, merged: Ratings) -> float:
    """Return the relative growth in ratings or in users, whichever is larger."""
    return max(len(newer) / len(studied), merged.user_count / studied.user_count - 1)


def measure_item_drift(studied: Ratings, merged: Ratings, seed: int) -> float:
    """Return the Procrustes distance, from 0 to 1, between item embeddings before and after.

    It is measured on the ratings, since a model that only folds users in never moves.
    """
    before = _embed_items(studied, seed)
    return float(np.nan_to_num(procrustes(before, _embed_items(merged, seed)[: len(before)])))


def _embed_items(ratings: Ratings, seed: int) -> Floats:
    residuals = ratings.matrix(Biases.from_ratings(ratings).compute_residuals(ratings))
    _, s, v = compute_truncated_svd(residuals, DRIFT_COMPONENTS + 1, seed)
    # Weights fall to zero at the truncation, where close singular values swap by chance.
    return np.asarray(v * np.sqrt(s**2 - s[-1] ** 2))
