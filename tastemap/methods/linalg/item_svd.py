"""The SVD of a degree-normalised user-item matrix, which gives spectral coordinates for items."""

from contextlib import suppress

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import get_thread_count, kernel, map_blocks
from tastemap.methods.linalg.item_products import scale_matrix
from tastemap.methods.linalg.svd import compute_ritz_rotation, compute_thin_qr
from tastemap.methods.rows import normalize_rows
from tastemap.ratings.table import Ratings

ITEM_VECTOR_RANK = 30
# Added to the degrees, so that a few isolated ratings do not form a singular vector.
ITEM_DAMPING = 20.0
USER_DAMPING = 5.0
MIN_PARALLEL_NNZ = 500_000


def normalize_by_degree(
    user_items: Sparse, user_degrees: Floats, item_degrees: Floats, user_exponent: float
) -> Sparse:
    """Return diag(user_degrees)^-user_exponent @ user_items @ diag(item_degrees)^-0.5."""
    user_scales = (user_degrees**-user_exponent).astype(np.float32)
    item_scales = (item_degrees**-0.5).astype(np.float32)
    return scale_matrix(user_items, user_scales, item_scales)


@limit_blas_to_one_thread()
def compute_item_svd(
    user_items: Sparse, rank: int, oversampling: int, iterations: int, seed: int = 0
) -> tuple[Floats, Floats]:
    """Return at most `rank` singular values and right singular vectors, by subspace iteration.

    The last columns converge slowest, so `oversampling` extra ones are computed and dropped. No
    array has a row for each user.
    """
    shape = user_items.shape[1], min(rank + oversampling, *user_items.shape)
    initial_basis = np.random.default_rng(seed).standard_normal(shape, np.float32)
    user_items = user_items.tocsr().astype(np.float32, copy=False)
    basis = initial_basis
    for _ in range(iterations):
        basis = _orthonormalize_columns(multiply_gram(user_items, basis))
    projected_gram = basis.T @ multiply_gram(user_items, basis)
    singular_values, rotation = compute_ritz_rotation(projected_gram, basis, initial_basis)
    return singular_values[:rank], np.ascontiguousarray((basis @ rotation)[:, :rank])


def get_item_vectors(ratings: Ratings) -> Floats:
    """Return a unit vector for each item. Items with the same raters are close."""
    return ratings.get_cached("item_vectors", lambda: _compute_item_vectors(ratings))


def _compute_item_vectors(ratings: Ratings) -> Floats:
    # Without normalisation, the most popular items would dominate every vector.
    normalized = normalize_by_degree(
        ratings.matrix(np.ones(len(ratings), np.float32)),
        ratings.user_counts + USER_DAMPING,
        ratings.item_counts + ITEM_DAMPING,
        user_exponent=0.5,
    )
    singular_values, vectors = compute_item_svd(
        normalized, ITEM_VECTOR_RANK, oversampling=50, iterations=5
    )
    return normalize_rows(vectors * singular_values).astype(np.float32)


def _orthonormalize_columns(vectors: Floats) -> Floats:
    """Use Cholesky QR, which is several times faster, unless the columns are nearly dependent."""
    vectors64 = vectors.astype(np.float64)
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(vectors64.T @ vectors64, upper=True)
        if factor.diagonal().min() > 1e-4 * factor.diagonal().max():
            return np.asarray(vectors64 @ np.linalg.inv(factor), np.float32)
    return compute_thin_qr(vectors)[0]


def multiply_gram(matrix: Sparse, vectors: Floats) -> Floats:
    """Return `matrix.T @ matrix @ vectors`, with one block of columns for each thread."""

    def multiply_block(columns: slice) -> Floats:
        block = np.ascontiguousarray(vectors[:, columns])
        product = np.zeros_like(block)
        _accumulate_gram_product(matrix.indptr, matrix.indices, matrix.data, block, product)
        return product

    column_count = vectors.shape[1]
    thread_count = get_thread_count() if matrix.nnz >= MIN_PARALLEL_NNZ else 1
    block_size = -(-column_count // (16 * thread_count)) * 16
    return np.hstack(map_blocks(multiply_block, column_count, block_size))


@kernel
def _accumulate_gram_product(
    indptr: Ints, indices: Ints, values: Floats, vectors: Floats, out: Floats
) -> None:
    """out += x x' vectors, for each row x of the CSR matrix."""
    projection = np.empty(vectors.shape[1], np.float32)
    for row in range(len(indptr) - 1):
        projection[:] = 0
        last = indptr[row + 1] - 1
        # Unrolled by two, so that the memory loads overlap.
        for first in range(indptr[row], last + 1, 2):
            second = min(first + 1, last)
            first_vector = vectors[np.uint32(indices[first])]
            second_vector = vectors[np.uint32(indices[second])]
            first_value = values[first]
            second_value = values[second] * np.float32(first < last)
            for j in range(len(projection)):
                projection[j] += first_value * first_vector[j] + second_value * second_vector[j]
        for entry in range(indptr[row], indptr[row + 1]):
            column = np.uint32(indices[entry])
            value = values[entry]
            for j in range(len(projection)):
                out[column, j] += value * projection[j]
