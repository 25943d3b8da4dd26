"""Approximate neighbours from an inverted file: the points in the nearest k-means cells."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import kernel, map_blocks
from tastemap.manifold.scaling import sample_rows

TARGET_RECALL = 0.98
"""The scan grows until a sample has this recall, so that others have at least 0.95."""
SAMPLE_SIZE = 500
TRAINING_POINTS_PER_CELL = 64
LLOYD_ITERATIONS = 5
"""Coarse clustering suffices, because the scan length is calibrated afterwards."""
SCAN_BLOCK_CELLS = 500_000


class InvertedFile:
    def __init__(self, points: Floats) -> None:
        self.points = points
        size = len(points)
        cell_count = int(np.sqrt(size))
        # Centring and scaling preserve float32 precision.
        self.center = np.median(points, axis=0)
        self.scale = np.abs(points - self.center).max() or 1.0
        normalized = self._normalize_points(points)
        self.centroid_columns = _fit_centroids(normalized, cell_count)
        labels = _assign_cells(normalized, self.centroid_columns)
        self.order = np.argsort(labels, kind="stable")
        self.cell_starts = np.searchsorted(labels[self.order], np.arange(cell_count + 1))
        self.point_columns = np.ascontiguousarray(normalized[self.order].T)
        self.scan_lengths: dict[int, int] = {}
        """For each `k`, the number of points that a query is compared with."""
        self.recall = 1.0
        """The minimum measured recall, over every `k` searched so far."""

    def search(self, k: int, queries: Floats, excluded: Ints) -> tuple[Ints, Floats]:
        """Return the indices and distances of `k` approximate nearest points for each query."""
        if k not in self.scan_lengths:
            self.scan_lengths[k] = self._choose_scan_length(k)
        return self._search_cells(k, queries, excluded, self.scan_lengths[k])

    def _choose_scan_length(self, k: int) -> int:
        """Choose the scan length on one sample, and measure its recall on another."""
        size = len(self.points)
        sample = sample_rows(size, 2 * SAMPLE_SIZE, seed=1)
        kth_distances = self._search_cells(k, self.points[sample], sample, size)[1][:, -1:]

        def measure_recall(half: int, scan_length: int) -> float:
            rows = sample[half::2]
            distances = self._search_cells(k, self.points[rows], rows, scan_length)[1]
            # Compare distances, so that ties count as hits.
            return float(np.mean(distances <= kth_distances[half::2] * (1 + 1e-6)))

        scan_length = min(4 * k + 2 * int(np.sqrt(size)), size)
        while scan_length < size and measure_recall(0, scan_length) < TARGET_RECALL:
            scan_length = min(scan_length * 4 // 3, size)
        self.recall = min(self.recall, measure_recall(1, scan_length))
        return scan_length

    def _search_cells(
        self, k: int, queries: Floats, excluded: Ints, scan_length: int
    ) -> tuple[Ints, Floats]:
        """Return the `k` nearest among the first `scan_length` points of the nearest cells."""
        indices = np.empty((len(queries), k), np.int32)
        distances = np.empty((len(queries), k))

        def search_block(rows: slice) -> None:
            block = self._normalize_points(queries[rows])
            cells = _measure_centroids(block, self.centroid_columns).argsort(axis=1)
            keys = np.empty((len(block), scan_length), np.int64)
            _scan_cells(block, cells, self.cell_starts, self.point_columns, self.order, keys)
            keys.partition(k, axis=1)
            candidates = np.sort(keys[:, : k + 1], axis=1) & 0xFFFFFFFF
            squared = _measure_candidates(queries[rows], self.points, candidates)
            squared[candidates == excluded[rows, None]] = np.inf
            ranking = squared.argsort(axis=1, kind="stable")[:, :k]
            indices[rows] = np.take_along_axis(candidates, ranking, axis=1)
            distances[rows] = np.sqrt(np.take_along_axis(squared, ranking, axis=1))

        map_blocks(search_block, len(queries), SCAN_BLOCK_CELLS // scan_length)
        return indices, distances

    def _normalize_points(self, points: Floats) -> Floats:
        return np.asarray((points - self.center) / self.scale, np.float32, order="C")


def _fit_centroids(points: Floats, cell_count: int) -> Floats:
    """Return k-means centroids as columns. scikit-learn's depend on the thread count."""
    sample = points[sample_rows(len(points), TRAINING_POINTS_PER_CELL * cell_count, seed=0)]
    columns = sample[sample_rows(len(sample), cell_count, seed=0)].T.copy()
    for _ in range(LLOYD_ITERATIONS):
        labels = _assign_cells(sample, columns)
        sizes = np.bincount(labels, minlength=cell_count)
        sums = np.array([np.bincount(labels, axis, cell_count) for axis in sample.T])
        np.divide(sums, sizes, out=columns, where=sizes > 0)
    return columns


def _assign_cells(points: Floats, columns: Floats) -> Ints:
    def assign_block(rows: slice) -> Ints:
        return np.asarray(_measure_centroids(points[rows], columns).argmin(axis=1))

    block_size = SCAN_BLOCK_CELLS // columns.shape[1]
    return np.concatenate(map_blocks(assign_block, len(points), block_size))


@kernel
def _measure_columns(query: Floats, columns: Floats, start: int, squared: Floats) -> None:
    """Write the squared distances from `query` to the columns from index `start` onwards."""
    squared[:] = 0
    for axis in range(len(query)):
        coordinates = columns[axis, start:]
        value = query[axis]
        for index in range(len(squared)):
            difference = coordinates[index] - value
            squared[index] += difference * difference


@kernel
def _measure_centroids(queries: Floats, columns: Floats) -> Floats:
    """Unlike a BLAS product, this rounds a query's distances equally in every batch."""
    squared = np.empty((len(queries), columns.shape[1]), np.float32)
    for query in range(len(queries)):
        _measure_columns(queries[query], columns, 0, squared[query])
    return squared


@kernel
def _scan_cells(
    queries: Floats, cells: Ints, cell_starts: Ints, columns: Floats, order: Ints, keys: Ints
) -> None:
    """Fill each row of `keys` with distance bits << 32 | point, from the query's `cells`."""
    scan_length = keys.shape[1]
    squared = np.empty(scan_length, np.float32)
    bits = squared.view(np.int32)
    for query in range(len(queries)):
        filled = 0
        for cell in cells[query]:
            start = cell_starts[cell]
            count = min(cell_starts[cell + 1] - start, scan_length - filled)
            _measure_columns(queries[query], columns, start, squared[:count])
            cell_keys = keys[query, filled:]
            cell_points = order[start:]
            for index in range(count):
                cell_keys[index] = np.int64(bits[index]) << 32 | cell_points[index]
            filled += count
            if filled == scan_length:
                break


@kernel
def _measure_candidates(queries: Floats, points: Floats, candidates: Ints) -> Floats:
    squared = np.empty(candidates.shape)
    for query in range(len(queries)):
        for position in range(candidates.shape[1]):
            point = candidates[query, position]
            total = 0.0
            for axis in range(points.shape[1]):
                total += (queries[query, axis] - points[point, axis]) ** 2
            squared[query, position] = total
    return squared
