"""Euclidean nearest neighbours of dense or sparse rows, in blocks of queries.

Dot products screen the points: float32 BLAS for dense columns, and a kernel for sparse ones.
Every point within rounding error of the k nearest is then measured in float64, so the result does
not depend on the batch.

Many points of few dimensions are searched approximately, in an inverted file. Rating rows are
searched exactly: no cheap sketch of them preserves their neighbours.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from tastemap._utils.arrays import Floats, Ints, Matrix, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.errors import TastemapError
from tastemap.manifold.distances import compute_squared_norms, to_csr
from tastemap.manifold.neighbor_kernels import (
    CompressedArrays,
    SplitPoints,
    gather_dense_columns,
    select_nearest_keys,
)

if TYPE_CHECKING:
    from tastemap.manifold.inverted_file import InvertedFile

Neighbors = tuple[Ints, Floats]
"""Indices and distances, with one row per query, nearest first."""

CACHE_BLOCK_CELLS = 300_000
"""The size of a block of products that stays in the CPU cache."""
MIN_DENSE_FRACTION = 0.15
"""The density past which BLAS multiplies a column faster than the sparse kernel."""
APPROXIMATE_FROM = 20_000
"""From this many points, an inverted file is faster than the exact search, its build included."""
APPROXIMATE_WIDTH = 64
"""Past this many dimensions the search is exact, as most cells would have to be probed."""


def nearest(
    points: Matrix, k: int, queries: Matrix | None = None, exclude: Ints | None = None
) -> Neighbors:
    """Find the `k` nearest points to each query. Distances equal to nine digits tie by index.

    Args:
        points: The points to search, dense or CSR, with one row per point.
        k: The neighbour count. It is capped at the number of eligible points.
        queries: The query rows. By default each point is a query, and excludes itself.
        exclude: For each query, the index of a point to leave out, or -1.

    Returns:
        The indices and the distances, each with one row per query, nearest first.

    Raises:
        TastemapError: If a value is not finite, or `queries` has another column count.

    Examples:
        >>> import numpy as np
        >>> from tastemap.manifold import nearest
        >>> indices, distances = nearest(np.array([[0.0], [1.0], [5.0]]), k=1)
        >>> indices.ravel().tolist(), distances.ravel().tolist()
        ([1, 0, 1], [1.0, 1.0, 4.0])
    """
    # Building an inverted file costs more than a few exact queries.
    has_few_queries = queries is not None and 10 * np.shape(queries)[0] < APPROXIMATE_FROM
    return NeighborIndex(points, exact=has_few_queries).nearest(k, queries, exclude)


class NeighborIndex:
    """An index for repeated searches. It takes a few times the memory of the non-zeros.

    Args:
        points: The points to search, dense or CSR, with one row per point.
        exact: Whether to search exactly even where an approximate search is faster.

    Examples:
        >>> NeighborIndex(np.eye(3), exact=True).nearest(1, np.eye(3)[2:])[0].tolist()
        [[2]]
    """

    def __init__(self, points: Matrix, exact: bool = False) -> None:
        rows = to_csr(points)
        _require_finite(rows.data)
        self.rows = rows
        size, width = rows.shape
        column_counts = np.bincount(rows.indices, minlength=width)
        is_dense = column_counts > MIN_DENSE_FRACTION * size
        dense = rows[:, np.flatnonzero(is_dense)].toarray()
        # Centring and scaling preserve float32 precision, most of all near the median.
        self.center = np.median(dense[:: size // 100 + 1], axis=0) if size else np.empty(0)
        centered = dense - self.center
        dense_squares = compute_squared_norms(centered)
        radius = float(np.sqrt(dense_squares.max(initial=0.0))) or 1.0
        centered /= radius
        self.screening_matrix = centered.T.astype(np.float32, order="C")
        sparse_part = rows.copy()
        sparse_part.data[is_dense[rows.indices]] = 0
        sparse_part.eliminate_zeros()
        sparse_squares = compute_squared_norms(sparse_part)
        self.points = SplitPoints(
            rows=_get_arrays(rows),
            dense_positions=np.where(is_dense, np.cumsum(is_dense) - 1, -1),
            dense=dense,
            sparse_columns=_get_arrays(sparse_part.tocsc()),
            sparse_squares=sparse_squares,
            half_squares=(dense_squares + sparse_squares) / 2,
            radius=radius,
            index_mask=(1 << max(20, size.bit_length())) - 1,
        )
        self.exact = exact or size < APPROXIMATE_FROM or width > APPROXIMATE_WIDTH

    @property
    def notes(self) -> dict[str, float]:
        """The minimum sampled recall of the searches so far, if they were approximate."""
        return {} if self.exact else {"neighbor_recall": round(self._inverted_file.recall, 4)}

    @cached_property
    def _inverted_file(self) -> InvertedFile:
        from tastemap.manifold.inverted_file import InvertedFile

        return InvertedFile(self.rows.toarray())

    def nearest(
        self, k: int, queries: Matrix | None = None, exclude: Ints | None = None
    ) -> Neighbors:
        """Search the index, as the function `nearest` does."""
        size, width = self.rows.shape
        if queries is None:
            queries = self.rows
            exclude = np.arange(size)
        elif not sparse.issparse(queries):
            queries = np.asarray(queries)
        if queries.ndim != 2 or queries.shape[1] != width:
            raise TastemapError(f"queries must have {width} columns; got shape {queries.shape}.")
        queries = to_csr(queries)
        _require_finite(compute_squared_norms(queries))
        count = queries.shape[0]
        k = max(min(k, size - (exclude is not None)), 0)
        excluded = np.full(count, -1) if exclude is None else np.array(exclude, np.int64)
        if not k:
            return np.empty((count, 0), np.int32), np.empty((count, 0))
        if self.exact or 4 * k >= size:
            return self._search_exactly(k, queries, excluded)
        return self._inverted_file.search(k, queries.toarray(), excluded)

    def _search_exactly(self, k: int, queries: Sparse, excluded: Ints) -> Neighbors:
        points = self.points
        size, dense_width = points.dense.shape
        indptr, columns, values = _get_arrays(queries)
        indices = np.empty((len(excluded), k), np.int32)
        distances = np.empty((len(excluded), k))

        def search_block(rows: slice) -> None:
            count = rows.stop - rows.start
            block = indptr[rows.start :], columns, values
            dense = np.zeros((count, dense_width))
            gather_dense_columns(block, points.dense_positions, dense)
            centered = dense - self.center
            norms = np.sqrt(compute_squared_norms(centered))
            centered /= np.where(norms > 0, norms, 1)[:, None]
            # `@` does not call BLAS for fewer than two dense columns.
            products = np.dot(centered.astype(np.float32), self.screening_matrix)
            keys = np.full((count, k + k // 2 + 4), np.iinfo(np.int64).max)
            select_nearest_keys(points, block, dense, norms, products, excluded[rows], k, keys)
            keys.sort(axis=1)
            indices[rows] = keys[:, :k] & points.index_mask
            distances[rows] = np.sqrt((keys[:, :k] & ~points.index_mask).view(np.float64))

        # BLAS repacks `screening_matrix` for each block, so a wide one needs more queries.
        block_size = max(CACHE_BLOCK_CELLS // size, 32, min(dense_width, 256))
        map_blocks(search_block, len(excluded), min(block_size, BLOCK_CELLS // size))
        return indices, distances


def _get_arrays(matrix: Sparse) -> CompressedArrays:
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data


def _require_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise TastemapError("The points contain NaN or infinity.")
