"""Quality measures of embeddings and of neighbour graphs.

A measure that is undefined for the data, such as the dimension of identical points, is NaN.
"""

from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from tastemap._utils.arrays import Bools, Floats, Ints, Matrix
from tastemap._utils.parallel import BLOCK_CELLS, split_blocks
from tastemap.manifold.distances import compute_squared_distances, to_csr
from tastemap.manifold.geodesics import compute_geodesics
from tastemap.manifold.graph import build_directed_graph, build_neighbor_graph, connect_graph
from tastemap.manifold.neighbors import Neighbors, nearest
from tastemap.manifold.scaling import sample_rows


class Reference:
    """The input-space ranks and geodesics that every embedding of `points` is measured against.

    Args:
        points: The input points, dense or CSR.
        n_neighbors: The neighbourhood size.
        neighbors: The result of `nearest(points, k)`, to skip the search.
        sample: The number of points from which ranks and geodesics are computed.
        seed: The seed of that sample.

    Examples:
        >>> Reference(np.eye(20), n_neighbors=3).neighbors[0].shape
        (20, 3)
    """

    def __init__(
        self,
        points: Matrix,
        n_neighbors: int = 10,
        neighbors: Neighbors | None = None,
        sample: int = 128,
        seed: int = 0,
    ) -> None:
        self.points = to_csr(points)
        indices, distances = neighbors or nearest(self.points, n_neighbors)
        self.neighbors = indices[:, :n_neighbors], distances[:, :n_neighbors]
        self.sample = sample_rows(len(indices), sample, seed)

    @cached_property
    def ranking(self) -> _Ranking:
        squared = compute_squared_distances(self.points[self.sample], self.points)
        # Trustworthiness is scaled for neighbourhoods of under half the points.
        k = min(self.neighbors[0].shape[1], (self.points.shape[0] - 1) // 2)
        return _Ranking(squared, self.sample, k)

    @cached_property
    def geodesic_distances(self) -> Floats:
        indices, distances = self.neighbors
        # A sparse matrix drops edges of length zero.
        lengths = np.maximum(distances, 1e-12 * distances.max(initial=0) or 1.0)
        graph = connect_graph(self.points, build_neighbor_graph((indices, lengths)), {})
        return compute_geodesics(graph, self.sample).T.copy()


def graph_diagnostics(reference: Reference) -> dict[str, float]:
    """Measure the neighbour graph of the input points.

    Args:
        reference: The input points.

    Returns:
        `estimate_intrinsic_dimension`, `graph_components`, `hub_skewness`, `largest_hub` and
        `short_circuits`, by name.

    Examples:
        >>> import numpy as np
        >>> from tastemap.manifold.diagnostics import Reference, graph_diagnostics
        >>> graph_diagnostics(Reference(np.arange(20.0)[:, None]))["graph_components"]
        1
    """
    skewness, largest = measure_hubness(reference.neighbors)
    return {
        "intrinsic_dimension": estimate_intrinsic_dimension(reference.neighbors),
        "graph_components": count_components(reference.neighbors),
        "hub_skewness": skewness,
        "largest_hub": largest,
        "short_circuits": float(find_short_circuits(reference.neighbors).mean()),
    }


def embedding_diagnostics(reference: Reference, embedding: Floats) -> dict[str, float]:
    """Measure how well an embedding preserves the input's neighbourhoods and geodesics.

    Args:
        reference: The input points.
        embedding: One row of coordinates per input point.

    Returns:
        `trustworthiness`, `continuity`, `residual_variance` and `measure_collapse`, by name.

    Examples:
        >>> import numpy as np
        >>> from tastemap.manifold.diagnostics import Reference, embedding_diagnostics
        >>> points = np.random.default_rng(0).normal(size=(50, 2))
        >>> embedding_diagnostics(Reference(points), 3 * points)["trustworthiness"]
        1.0
    """
    centered = embedding - embedding.mean(axis=0)
    squared = compute_squared_distances(centered[reference.sample], centered)
    residual_variance = _measure_residual_variance(
        reference.geodesic_distances, np.sqrt(squared, dtype=np.float32)
    )
    ranking = _Ranking(squared, reference.sample, reference.ranking.k)
    return {
        "trustworthiness": reference.ranking.score_agreement(ranking),
        "continuity": ranking.score_agreement(reference.ranking),
        "residual_variance": residual_variance,
        "collapse": measure_collapse(embedding, reference.neighbors),
    }


def measure_collapse(embedding: Floats, neighbors: Neighbors) -> float:
    """Return the fraction of points whose neighbourhood shrank below a tenth of the RMS scale."""
    indices, distances = neighbors
    has_extent = distances.any(axis=1)
    if not has_extent.any():
        return 0.0
    offsets = embedding.take(indices[has_extent], axis=0)
    offsets -= embedding[has_extent, None]
    squared_radii = np.einsum("ijk,ijk->i", offsets, offsets)
    scale_ratios = squared_radii / np.einsum("ij,ij->i", distances, distances)[has_extent]
    is_degenerate = squared_radii <= 1e-12 * embedding.var(axis=0).sum()
    return float(np.mean((scale_ratios < 0.01 * scale_ratios.mean()) | is_degenerate))


def estimate_intrinsic_dimension(neighbors: Neighbors) -> float:
    """Return Levina and Bickel's estimate, with inverses averaged and duplicates ignored."""
    distances = neighbors[1][(neighbors[1] > 0).all(axis=1)]
    log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
    return float(1 / log_ratios.mean()) if log_ratios.any() else np.nan


def count_components(neighbors: Neighbors) -> int:
    return int(connected_components(build_directed_graph(*neighbors), directed=False)[0])


def measure_hubness(neighbors: Neighbors) -> tuple[float, float]:
    """Return the skewness of the in-degrees, and the largest in-degree as a fraction."""
    counts = np.bincount(neighbors[0].ravel(), minlength=len(neighbors[0]))
    skewness = np.mean((counts - counts.mean()) ** 3) / (counts.std() ** 3 or 1)
    return float(skewness), float(counts.max() / max(len(counts) - 1, 1))


def find_short_circuits(neighbors: Neighbors) -> Bools:
    """Return a mask of the edges whose endpoints have no common neighbour."""
    indices = neighbors[0]
    size = len(indices)
    is_short_circuit = np.empty(indices.shape, bool)
    for block in split_blocks(size, BLOCK_CELLS // size):
        rows = np.arange(block.stop - block.start)[:, None]
        is_neighbor = np.zeros((len(rows), size), bool)
        is_neighbor[rows, indices[block]] = True
        is_short_circuit[block] = ~is_neighbor[rows[:, :, None], indices[indices[block]]].any(
            axis=2
        )
    return is_short_circuit


def procrustes(first: Floats, second: Floats) -> float:
    """Measure how two embeddings differ after the best translation, rotation and scaling.

    Args:
        first: One row of coordinates per point.
        second: Other coordinates of the same points.

    Returns:
        The Procrustes disparity, from 0 (the same shape) to 1; NaN if either has no variance.

    Examples:
        >>> import numpy as np
        >>> from tastemap.manifold.diagnostics import procrustes
        >>> points = np.random.default_rng(0).normal(size=(50, 2))
        >>> round(procrustes(points, 1 - 3 * points), 9)
        0.0
    """
    first = first - first.mean(axis=0)
    second = second - second.mean(axis=0)
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    if not scale:
        return np.nan
    return float(max(1 - (linalg.svdvals(first.T @ second).sum() / scale) ** 2, 0))


def subspace_angle(first: Floats, second: Floats) -> float:
    """Measure the angle between the column spaces of two matrices.

    Args:
        first: A matrix whose columns span the first subspace.
        second: A matrix with as many rows.

    Returns:
        The largest principal angle in radians; NaN if either matrix is zero.

    Examples:
        >>> round(subspace_angle(np.eye(3)[:, :1], np.eye(3)[:, 1:2]), 4)
        1.5708
    """
    if not (first.any() and second.any()):
        return np.nan
    return float(linalg.subspace_angles(first, second)[0])


class _Ranking:
    """All points, sorted by distance from each sampled point."""

    def __init__(self, squared: Floats, sample: Ints, k: int) -> None:
        self.k = k
        self.squared = squared.astype(np.float32)
        self.squared[np.arange(len(sample)), sample] = np.inf
        self.ordered = np.sort(self.squared, axis=1)
        self.nearest = np.argpartition(self.squared, max(k - 1, 0), axis=1)[:, :k].copy()

    def score_agreement(self, other: _Ranking) -> float:
        """Return Venna and Kaski's score for the ranks that `other`'s neighbours have here."""
        k = self.k
        size = self.squared.shape[1]
        if not k:
            return np.nan
        distances = np.take_along_axis(self.squared, other.nearest, axis=1)
        # Tied points share their mean rank, or a collapsed embedding would rank them all first.
        next_distances = np.nextafter(distances, np.inf)
        bounds = np.array(
            list(
                map(
                    np.searchsorted,
                    self.ordered,
                    np.hstack([distances, next_distances]),
                    strict=True,
                )
            )
        )
        ranks = (bounds[:, :k] + bounds[:, k:] + 1) / 2
        return float(1 - 2 * (ranks - k).clip(0).mean() / (2 * size - 3 * k - 1))


def _measure_residual_variance(first: Floats, second: Floats) -> float:
    first = (first - first.mean()).ravel()
    second = (second - second.mean()).ravel()
    scale = float(first @ first) * float(second @ second)
    return 1 - float(first @ second) ** 2 / scale if scale else np.nan
