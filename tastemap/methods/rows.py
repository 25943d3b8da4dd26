"""Users as sparse feature vectors: the rows that embeddings and neighbour searches take."""

from typing import Literal

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap.methods.biases import Biases
from tastemap.ratings.table import Ratings

RowForm = Literal["unit", "residual", "raw"]
"""Bias residuals at unit length, unscaled residuals, or raw ratings. Unrated items are zeros."""


def build_user_rows(ratings: Ratings, biases: Biases, form: RowForm = "unit") -> Sparse:
    values = ratings.value if form == "raw" else biases.compute_residuals(ratings)
    if form == "unit":
        return build_unit_rows(ratings, values)
    return ratings.matrix(values.astype(np.float32))


def build_unit_rows(ratings: Ratings, values: Floats) -> Sparse:
    """Return the user-item matrix of `values`, with each row scaled to unit length."""
    norms = np.sqrt(np.bincount(ratings.user, values**2, len(ratings.users)))
    return ratings.matrix((values / np.maximum(norms, 1e-12)[ratings.user]).astype(np.float32))


def get_training_rows(ratings: Ratings, form: RowForm = "unit") -> Sparse:
    """Return the rows under the biases of `ratings`. They are cached for all methods."""
    return ratings.get_cached(
        ("rows", form), lambda: build_user_rows(ratings, Biases.from_ratings(ratings), form)
    )


def get_neighbor_graph(ratings: Ratings, form: RowForm, k: int) -> tuple[Ints, Floats]:
    """Return the indices and distances of each training row's `k` nearest rows.

    A cached graph with more neighbours is truncated instead of searching again.
    """
    from tastemap.manifold.neighbors import nearest

    cached_widths: set[int] = ratings.get_cached(("graph widths", form), set)
    width = min((cached for cached in cached_widths if cached >= k), default=k)
    cached_widths.add(width)
    indices, distances = ratings.get_cached(
        ("graph", form, width), lambda: nearest(get_training_rows(ratings, form), width)
    )
    return np.ascontiguousarray(indices[:, :k]), np.ascontiguousarray(distances[:, :k])


def find_dislikes(histories: Ratings, training: Ratings) -> Bools:
    """Return a mask of the ratings below the middle of the training scale: 1 and 2 of 1 to 5."""
    threshold = min(sum(training.scale) / 2, training.liked_from)
    if histories.feedback == "ratings":
        return np.asarray(histories.value < threshold)
    dislike_mask = np.zeros(len(histories), dtype=bool)
    rated = histories.rated
    if rated is not None:
        dislike_mask[histories.find_pairs(rated)] = rated.value < threshold
    return dislike_mask


def normalize_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
