import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import manifold

from tastemap.report.layout import compute_layout, compute_trustworthiness


@pytest.fixture(scope="module")
def clusters():
    """Eight clusters on axes of their own, which no two principal axes could keep apart."""
    labels = np.arange(240) % 8
    points = 8 * np.eye(8)[labels] + np.random.default_rng(0).normal(size=(240, 8))
    return points, labels, np.argsort(cdist(points, points), axis=1)[:, 1:]


def test_layout_keeps_clusters_and_trustworthiness_matches_scikit_learn(clusters):
    points, labels, ranked = clusters
    plane = compute_layout(ranked[:, :20], np.ones(240))
    nearest = np.argsort(cdist(plane, plane), axis=1)[:, 1:6]
    assert (labels[nearest] == labels[:, None]).mean() > 0.99
    for embedding, lower, upper in (plane, 0.96, 1), (points[:, :2], 0.5, 0.8):
        actual = compute_trustworthiness(embedding, np.arange(240), ranked)
        assert actual == pytest.approx(manifold.trustworthiness(points, embedding, n_neighbors=10))
        assert lower < actual <= upper
    np.testing.assert_array_equal(plane, compute_layout(ranked[:, :20], np.ones(240)))


def test_trustworthiness_of_a_random_layout_is_one_half_with_truncated_rankings(clusters):
    *_, ranked = clusters
    truncated = np.where(np.arange(239) < 20, ranked, -1)
    plane = np.random.default_rng(0).random((240, 2))
    assert compute_trustworthiness(plane, np.arange(240), truncated) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("neighbors", [[[1, 2], [0, 2], [0, 1]], [[1], [0], [-1]], [[-1]] * 4])
def test_small_and_disconnected_graphs_get_distinct_coordinates(neighbors):
    plane = compute_layout(np.array(neighbors), np.ones(len(neighbors)))
    assert np.isfinite(plane).all()
    assert len(np.unique(plane, axis=0)) == len(neighbors)
