"""The compiled part of the neighbour search: screen the points, then measure the candidates.

A result is an int64 key: the bits of the squared distance, whose low bits (`index_mask`) are
replaced by the point's index. One vectorised sort then orders by both.
"""

from typing import Any, NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import kernel
from tastemap.manifold.distances import compute_row_distance

FLOAT32_EPSILON = 2.0**-23
FLOAT64_EPSILON = 2.0**-52
MIN_GROUP_COUNT = 256
CANCELLATION_RATIO = 1e-2
"""Below this fraction of the squared norms, a distance is not derived from a dot product."""

type CompressedArrays = tuple[Ints, Ints, Floats]
"""The `indptr`, `indices` and `data` of a CSR or CSC matrix."""


class SplitPoints(NamedTuple):
    """The points, split into dense and sparse columns."""

    rows: CompressedArrays
    dense_positions: Ints
    """Each column's index in `dense`, or -1 for a sparse column."""
    dense: Floats
    sparse_columns: CompressedArrays
    """In CSC form, with the dense columns empty."""
    sparse_squares: Floats
    """Each point's squared norm over the sparse columns."""
    half_squares: Floats
    """Half of each point's squared norm, with the dense columns centred."""
    radius: float
    """The largest norm over the centred dense columns."""
    index_mask: int


@kernel
def gather_dense_columns(queries: CompressedArrays, dense_positions: Ints, out: Floats) -> None:
    indptr, columns, values = queries
    for query in range(len(out)):
        for entry in range(indptr[query], indptr[query + 1]):
            if dense_positions[columns[entry]] >= 0:
                out[query, dense_positions[columns[entry]]] = values[entry]


@kernel
def select_nearest_keys(
    points: SplitPoints,
    queries: CompressedArrays,
    dense_queries: Floats,
    dense_norms: Floats,
    dense_products: Floats,
    excluded: Ints,
    k: int,
    keys: Ints,
) -> None:
    """Write keys that include each query's `k` smallest, unsorted.

    `dense_products` are float32 products of the centred dense columns, divided by the query's
    `dense_norms` and by `points.radius`.
    """
    indptr, columns, values = queries
    column_indptr, column_rows, column_values = points.sparse_columns
    half_squares = points.half_squares
    size = len(half_squares)
    group_count = min(max(4 * k, MIN_GROUP_COUNT), size)
    minima = np.empty(group_count)
    sparse_products = np.zeros(size)
    candidates = np.empty(size + 1, np.uint32)
    query_row = np.zeros(len(points.dense_positions))
    for query in range(len(keys)):
        sparse_square = 0.0
        query_square = 0.0
        has_sparse_entries = False
        for entry in range(indptr[query], indptr[query + 1]):
            column = columns[entry]
            value = values[entry]
            query_row[column] = value
            query_square += value * value
            if points.dense_positions[column] < 0:
                sparse_square += value * value
                has_sparse_entries = True
                for other in range(column_indptr[column], column_indptr[column + 1]):
                    sparse_products[column_rows[other]] += value * column_values[other]

        # A point's score is half its squared distance, minus a constant of the query.
        products = dense_products[query]
        scale = dense_norms[query] * points.radius
        minima[:] = np.inf
        for start in range(0, size, group_count):
            stop = start + group_count
            _update_minima(
                half_squares[start:stop],
                sparse_products[start * has_sparse_entries :],  # zeros stay in the CPU cache
                products[start:stop],
                scale,
                minima,
            )
        # The k-th smallest group minimum is a tight upper bound on the k-th smallest score.
        threshold = _find_upper_bound(minima, k + (excluded[query] >= 0))
        threshold += _compute_error_bound(points, threshold, dense_norms[query], sparse_square)
        groups = np.flatnonzero(minima <= threshold)
        excluded_point = excluded[query]
        count = 0
        for start in range(0, size, group_count):
            for group in groups:
                point = np.uint32(start + group)
                if point >= size:
                    break
                score = half_squares[point] - scale * products[point]
                score -= sparse_products[np.uint32(point * has_sparse_entries)]
                candidates[count] = point
                count += (score <= threshold) & (point != excluded_point)

        dense_query = dense_queries[query]
        best_keys = keys[query]
        dense = points.dense
        for position in range(count):
            candidate = candidates[position]
            squared = 0.0
            for axis in range(len(dense_query)):
                squared += (dense_query[axis] - dense[candidate, axis]) ** 2
            sparse_squares = sparse_square + points.sparse_squares[candidate]
            squared += max(sparse_squares - 2 * sparse_products[candidate], 0.0)
            if squared < CANCELLATION_RATIO * sparse_squares:
                squared = compute_row_distance(query_row, query_square, *points.rows, candidate)
            bits = np.float64(squared).view(np.int64)
            key = (bits + points.index_mask // 2) & ~points.index_mask | candidate
            # A row that overflows becomes a max-heap.
            if position < len(best_keys):
                best_keys[position] = key
                continue
            if position == len(best_keys):
                for parent in range(position // 2, -1, -1):
                    _sift_down(best_keys, parent, best_keys[parent])
            if key < best_keys[0]:
                _sift_down(best_keys, np.int64(0), key)
            elif best_keys[0] <= points.index_mask:  # all are duplicates of lower index
                break

        for entry in range(indptr[query], indptr[query + 1]):
            query_row[columns[entry]] = 0
        if has_sparse_entries:
            sparse_products[:] = 0


@kernel
def _update_minima(
    half_squares: Floats, sparse_products: Floats, products: Floats, scale: float, minima: Floats
) -> None:
    for index in range(len(half_squares)):
        score = half_squares[index] - sparse_products[index] - scale * products[index]
        minima[index] = score if score < minima[index] else minima[index]


@kernel
def _find_upper_bound(values: Floats, k: int) -> float:
    """Return a bound with at least `k` of `values` at or below it, and few more, by bisection."""
    low = high = values[0]
    for value in values:
        low = min(low, value)
        high = max(high, value)
    for _ in range(40):
        middle = (low + high) / 2
        count = 0
        for index in range(len(values)):
            count += values[index] <= middle
        if count < k:
            low = middle
            continue
        high = middle
        if count <= k + k // 16:
            break
    return float(high)


@kernel
def _compute_error_bound(
    points: SplitPoints, threshold: float, dense_norm: float, sparse_square: float
) -> float:
    """Return how far above `threshold` the score of one of the nearest points can be."""
    query_square = dense_norm**2 + sparse_square
    error_per_norm = (points.dense.shape[1] + 4) * FLOAT32_EPSILON * dense_norm
    max_square = max(query_square + 2 * (threshold + error_per_norm * points.radius), 0.0)
    # By the triangle inequality, a point near a query of small norm has a small norm too.
    max_norm = min(dense_norm + np.sqrt(max_square), points.radius)
    tie_width = 2 * points.index_mask * FLOAT64_EPSILON * (max_square + query_square)
    return float(error_per_norm * max_norm + tie_width)


@kernel
def _sift_down(heap: Ints, position: Any, key: Any) -> None:
    """Insert `key` at `position` or below it in a max-heap."""
    while 2 * position + 1 < len(heap):
        child = 2 * position + 1
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= key:
            break
        heap[position] = heap[child]
        position = child
    heap[position] = key
