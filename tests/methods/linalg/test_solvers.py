"""The solvers behind the factor models."""

import numpy as np
import pytest
from scipy import sparse

from helpers import truncate_rank
from tastemap.methods.linalg.ridge import solve_ridge_observed
from tastemap.methods.linalg.svd import compute_truncated_svd


@pytest.mark.parametrize("rank", [0, 1, 30])
def test_truncated_svd_is_exact_and_repeatable_at_any_rank(rank):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(60, rank)) @ rng.normal(size=(rank, 40))
    u, s, v = compute_truncated_svd(sparse.csr_array(matrix), 5)
    np.testing.assert_allclose(u * s @ v.T, truncate_rank(matrix, 5), atol=1e-9)
    np.testing.assert_array_equal(v, compute_truncated_svd(sparse.csr_array(matrix), 5)[2])


@pytest.mark.parametrize("feature_count", [5, 22], ids=["primal", "dual for short rows"])
def test_ridge_solves_the_normal_equations(feature_count):
    rng = np.random.default_rng(0)
    stored = rng.random((4, 400)) < [[0], [0.01], [0.3], [1]]
    rows = sparse.csr_array(rng.normal(size=stored.shape) * stored)
    features = rng.normal(size=(400, feature_count))
    offsets = rng.normal(size=400)
    penalties = rng.uniform(1, 3, (4, feature_count))
    weights, losses = solve_ridge_observed(rows, features, offsets, penalties)
    for row, mask in enumerate(stored):
        x = features[mask]
        y = (rows.toarray()[row] - offsets)[mask]
        w = np.linalg.solve(x.T @ x + np.diag(penalties[row]), x.T @ y)
        np.testing.assert_allclose(weights[row], w, atol=1e-5)
        assert losses[row] == pytest.approx(np.sum((y - x @ w) ** 2) + penalties[row] @ w**2, 1e-4)
