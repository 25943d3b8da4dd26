"""Item kNN against a worked example and a dense computation."""

import numpy as np
import pytest

import tastemap
from helpers import compute_ranking_weights, make_ratings_frame, make_star_matrix, matrix_to_ratings


def test_a_worked_example():
    histories = {"ann": "ab", "bob": "ab", "cy": "abc", "di": "ac", "ed": "cd"}
    rows = [(user, item, 5) for user, items in histories.items() for item in items]
    frame = make_ratings_frame(rows)
    recommendations = tastemap.fit("item_knn", frame, shrinkage=1).recommend(history={"a": 5})
    assert list(recommendations.item_id) == ["b", "c", "d"]
    expected = [3 / (12**0.5 + 1), 2 / (12**0.5 + 1), 0]
    assert list(recommendations.score) == pytest.approx(expected, abs=2e-5)


def test_each_item_keeps_its_nearest():
    matrix = make_star_matrix()
    x, _ = compute_ranking_weights(matrix)
    norms = np.linalg.norm(x, axis=0)
    similarity = x.T @ x / (np.outer(norms, norms) + 20)
    neighbors = tastemap.fit(
        "item_knn", matrix_to_ratings(matrix), n_neighbors=5
    ).method.neighbors.toarray()
    np.testing.assert_allclose(neighbors[neighbors > 0], similarity[neighbors > 0], atol=1e-5)
    np.testing.assert_allclose(np.sort(neighbors)[:, -6:], np.sort(similarity)[:, -6:], atol=1e-5)
    assert ((neighbors > 0).sum(axis=1) == 6).all()  # with the item itself


def test_tied_neighbours_do_not_exceed_the_limit():
    neighbors = tastemap.fit(
        "item_knn", matrix_to_ratings(np.full((4, 9), 5.0)), n_neighbors=2
    ).method.neighbors
    assert list(np.diff(neighbors.indptr)) == [3] * 9
