import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from tastemap.errors import TastemapError
from tastemap.manifold.neighbors import NeighborIndex, nearest


def make_mixed_rows(size=700, seed=0):
    """Return integer rows with many ties, whose columns range from dense to nearly empty."""
    rng = np.random.default_rng(seed)
    return rng.integers(-2, 3, (size, 60)) * (rng.random((size, 60)) < 1 / np.arange(1, 61))


CLOUD = np.random.default_rng(0).normal(size=(1500, 14))


@pytest.mark.parametrize(
    "points",
    [CLOUD, CLOUD + 1e6, CLOUD * 1e-25, CLOUD.astype(np.float32), make_mixed_rows()],
    ids=["cloud", "far", "tiny", "float32", "ties"],
)
def test_equals_brute_force(points):
    pairwise = cdist(points, points)
    np.fill_diagonal(pairwise, np.inf)
    order = np.argsort(pairwise, axis=1, kind="stable")
    for convert, k in product([np.asarray, sparse.csr_array], [1, 20, 300]):
        indices, distances = nearest(convert(points), k)
        assert indices.dtype == np.int32
        np.testing.assert_array_equal(indices, order[:, :k])
        np.testing.assert_allclose(distances, np.take_along_axis(pairwise, indices, 1), rtol=1e-9)


def test_sparse_unit_rows_equal_brute_force():
    """Most pairs share no column, so their distances differ only by float32 rounding."""
    rows = sparse.random_array((600, 900), density=0.003, rng=0).toarray()
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
    rows = rows.astype(np.float32)
    pairwise = cdist(rows, rows)
    np.fill_diagonal(pairwise, np.inf)
    indices, distances = nearest(sparse.csr_array(rows), 80)
    np.testing.assert_allclose(distances, np.sort(pairwise)[:, :80], rtol=1e-9)
    np.testing.assert_allclose(distances, np.take_along_axis(pairwise, indices, 1), rtol=1e-9)


def test_a_tight_cluster_among_outliers_equals_brute_force():
    points = np.vstack([1e-6 * CLOUD[:400], 1e-6 * CLOUD[400:500] + 1, CLOUD[500:520]])
    pairwise = cdist(points, points)
    np.fill_diagonal(pairwise, np.inf)
    np.testing.assert_array_equal(nearest(points, 10)[0], np.argsort(pairwise)[:, :10])


def test_identical_rows_are_at_no_distance_and_never_their_own_neighbours():
    indices, distances = nearest(sparse.csr_array(np.tile(CLOUD[0], (200, 1))), 3)
    assert not distances.any()
    assert indices[[0, 2, 199]].tolist() == [[1, 2, 3], [0, 1, 3], [0, 1, 2]]


def test_a_query_gets_the_same_alone_or_in_a_batch():
    index = NeighborIndex(sparse.csr_array(make_mixed_rows() / 7))
    queries = sparse.csr_array(make_mixed_rows(300, seed=1) / 3)
    batch_result = index.nearest(25, queries)
    for row in (0, 150, 299):
        for single, batch in zip(index.nearest(25, queries[[row]]), batch_result, strict=True):
            np.testing.assert_array_equal(single[0], batch[row])


def test_exclusions_and_the_cap_on_k():
    line = np.arange(4.0)[:, None]
    assert nearest(line, 9, line[:2], np.array([0, -1]))[0].tolist() == [[1, 2, 3], [1, 0, 2]]
    assert nearest(line, 9, line[:1])[0].tolist() == [[0, 1, 2, 3]]
    assert nearest(line[:1], 9)[0].shape == (1, 0)
    assert nearest(line, 2, line[:0])[0].shape == (0, 2)
    assert nearest(np.zeros((3, 0)), 1)[0].tolist() == [[1], [0], [0]]


def test_bad_queries_are_refused():
    with pytest.raises(TastemapError, match="NaN"):
        nearest(CLOUD, 3, np.full((1, 14), np.nan))
    with pytest.raises(TastemapError, match="14 columns"):
        nearest(CLOUD, 3, np.zeros((1, 3)))


@pytest.mark.slow
def test_searching_does_not_import_scikit_learn():
    code = "import sys, tastemap.manifold.neighbors; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("k", [1, 20, 300])
@pytest.mark.slow
def test_a_large_search_is_approximate_and_its_recall_is_the_one_noted(k, monkeypatch):
    points = np.random.default_rng(0).normal(size=(4000, 8)) + 1e6
    exact = nearest(points, k)[0]
    monkeypatch.setattr("tastemap.manifold.neighbors.APPROXIMATE_FROM", 1000)
    index = NeighborIndex(points)
    indices, distances = index.nearest(k)
    recall = np.mean([np.isin(*pair).mean() for pair in zip(exact, indices, strict=True)])
    assert 0.95 <= recall < 1
    assert index.notes["neighbor_recall"] == pytest.approx(recall, abs=0.02)
    assert (indices != np.arange(4000)[:, None]).all()
    assert distances == pytest.approx(np.linalg.norm(points[indices] - points[:, None], axis=2))
    assert (index.nearest(k, points[7:8], np.array([7]))[0] == indices[7]).all()


def test_an_approximate_search_fills_its_lists_among_duplicates_and_outliers(monkeypatch):
    monkeypatch.setattr("tastemap.manifold.neighbors.APPROXIMATE_FROM", 1000)
    points = np.vstack([np.zeros((1500, 3)), 1e3 * np.random.default_rng(0).normal(size=(60, 3))])
    indices, distances = nearest(points, 50)
    assert all(len(set(row)) == 50 for row in indices)
    assert not distances[:1500].any()
