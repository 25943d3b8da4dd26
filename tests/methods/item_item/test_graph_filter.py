"""The graph filter against the same filter on a dense eigendecomposition."""

import numpy as np
import pytest

import tastemap
from helpers import compute_ranking_weights, make_community_matrix, matrix_to_ratings


def apply_dense_filter(matrix, rank):
    x, history = compute_ranking_weights(matrix)
    degrees = x.sum(axis=0) + 5
    normalized = x * x.sum(axis=1, keepdims=True) ** -0.3 * degrees**-0.5
    values, vectors = np.linalg.eigh(normalized.T @ normalized)
    values[-rank:] = 1.6 * values[-rank] * (values[-rank:] / values[-rank]) ** 0.25
    return history * degrees**-0.3 @ (vectors * values) @ vectors.T * degrees**0.3


@pytest.mark.parametrize(("count", "n_neighbors", "error"), [(2, 100, 0.005), (4, 25, 0.03)])
def test_it_equals_the_dense_filter_and_stays_near_it_when_pruned(count, n_neighbors, error):
    matrix = make_community_matrix(items=80, count=count)
    model = tastemap.fit(
        "graph_filter", matrix_to_ratings(matrix), n_components=count, n_neighbors=n_neighbors
    )
    actual = model.method.rank(model.method.training_queries)
    expected = apply_dense_filter(matrix, count)
    assert np.linalg.norm(actual - expected) < error * np.linalg.norm(expected)
