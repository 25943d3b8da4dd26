"""Sparse products and the normalised SVD, against dense computations."""

import numpy as np
import pytest
from scipy import sparse

from helpers import make_community_matrix
from tastemap.methods.linalg.item_products import multiply_top_k, select_largest
from tastemap.methods.linalg.item_svd import compute_item_svd, normalize_by_degree


@pytest.mark.parametrize("n", [0, 1, 7, 50, 80])
def test_select_largest_agrees_with_a_stable_sort(n):
    values = np.random.default_rng(n).integers(0, 9, 50).astype(np.float32)
    assert select_largest(values, n).tolist() == sorted(np.argsort(-values, kind="stable")[:n])


def test_multiply_top_k_keeps_the_largest_entries_of_each_row():
    matrix = sparse.random_array((30, 20), density=0.2, format="csr", dtype=np.float32, rng=0)
    actual = multiply_top_k(matrix.T.tocsr(), matrix, 4).toarray()
    expected = (matrix.T @ matrix).toarray()
    expected[expected < np.sort(expected)[:, -4:-3]] = 0
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_the_normalized_svd_equals_a_dense_svd():
    matrix = np.nan_to_num(make_community_matrix(items=80, count=4))
    user_degrees = matrix.sum(axis=1) + 1
    item_degrees = matrix.sum(axis=0) + 5
    normalized = normalize_by_degree(sparse.csr_array(matrix), user_degrees, item_degrees, 0.3)
    singular_values, vectors = compute_item_svd(normalized, 4, oversampling=8, iterations=8)
    _, s, vt = np.linalg.svd(matrix * user_degrees[:, None] ** -0.3 * item_degrees**-0.5)
    np.testing.assert_allclose(singular_values, s[:4], rtol=1e-4)
    np.testing.assert_allclose(vectors @ vectors.T, vt[:4].T @ vt[:4], atol=1e-4)
