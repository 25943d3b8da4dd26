"""Squared Euclidean distances between rows, without densifying a sparse matrix."""

import numpy as np
from scipy import sparse

from tastemap._utils.arrays import Floats, Ints, Matrix, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, kernel, split_blocks


def to_csr(points: Matrix) -> Sparse:
    """Return a canonical float64 CSR copy, the layout that the kernels require."""
    rows = sparse.csr_array(points, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    return rows


def compute_squared_norms(points: Matrix) -> Floats:
    if not sparse.issparse(points):
        return np.asarray(np.einsum("ij,ij->i", points, points, dtype=np.float64))
    is_nonempty = np.diff(points.indptr) > 0
    squares = np.zeros(points.shape[0])
    squares[is_nonempty] = np.add.reduceat(points.data**2, points.indptr[:-1][is_nonempty])
    return squares


def compute_squared_distances(queries: Matrix, points: Matrix) -> Floats:
    """Return the (query_count, point_count) squared distances."""
    squared = np.add.outer(compute_squared_norms(queries), compute_squared_norms(points))
    for rows in split_blocks(queries.shape[0], min(64, BLOCK_CELLS // max(points.shape[1], 1))):
        block = queries[rows].T
        dense = block.toarray(order="C") if sparse.issparse(block) else block
        squared[rows] -= 2 * (points @ dense).T
    return np.asarray(np.maximum(squared, 0, out=squared))


def compute_group_distances(points: Sparse, left: Ints, right: Ints | None = None) -> Floats:
    """Return `result[g, a, b]`, the squared distance between rows `left[g, a]` and `right[g, b]`.

    `right` defaults to `left`, in which case symmetry halves the work.
    """
    is_symmetric = right is None
    right = left if right is None else right
    squared = np.empty((*left.shape, right.shape[1]))
    _measure_groups(
        _to_unsigned(points.indptr),
        _to_unsigned(points.indices),
        points.data,
        np.zeros(points.shape[1]),
        left.astype(np.int64, order="C"),
        right.astype(np.int64, order="C"),
        np.argsort(left, axis=None),
        is_symmetric,
        squared,
    )
    return squared


def _to_unsigned(indices: Ints) -> Ints:
    """Numba checks signed indices for wraparound, which halves the speed of a tight loop."""
    return indices.astype(np.int32, copy=False).view(np.uint32)


@kernel
def _measure_groups(
    indptr: Ints,
    indices: Ints,
    data: Floats,
    dense_row: Floats,
    left: Ints,
    right: Ints,
    order: Ints,
    is_symmetric: bool,
    squared: Floats,
) -> None:
    # Groups overlap, so each left row is densified once and its distances are cached.
    cached = np.empty(len(indptr))
    cache_owner = np.zeros(len(indptr), np.int64)
    point = -1
    squared_norm = 0.0
    for position in order:
        group, member = divmod(position, left.shape[1])
        if left[group, member] != point:
            if point >= 0:
                for entry in range(indptr[point], indptr[point + 1]):
                    dense_row[indices[entry]] = 0.0
            point = left[group, member]
            squared_norm = 0.0
            for entry in range(indptr[point], indptr[point + 1]):
                dense_row[indices[entry]] = data[entry]
                squared_norm += data[entry] * data[entry]
        for slot in range(right.shape[1]):
            other = right[group, slot]
            # A symmetric pair is computed once, with the longer row as the dense one.
            if (
                is_symmetric
                and indptr[other + 1] - indptr[other] > indptr[point + 1] - indptr[point]
            ):
                continue
            if cache_owner[other] != point + 1:
                cache_owner[other] = point + 1
                cached[other] = compute_row_distance(
                    dense_row, squared_norm, indptr, indices, data, other
                )
            squared[group, member, slot] = cached[other]
            if is_symmetric:
                squared[group, slot, member] = cached[other]


@kernel
def compute_row_distance(
    dense_row: Floats, squared_norm: float, indptr: Ints, indices: Ints, data: Floats, row: int
) -> float:
    """Return the squared distance from `dense_row` to a CSR row, free of cancellation error."""
    difference = overlap = 0.0
    for entry in range(indptr[row], indptr[row + 1]):
        value = dense_row[indices[entry]]
        difference += (value - data[entry]) * (value - data[entry])
        overlap += value * value
    # The dense row's mass outside the sparse row; rounding error must not separate duplicates.
    remainder = squared_norm - overlap
    return difference + (remainder if remainder > 1e-13 * overlap else 0.0)
