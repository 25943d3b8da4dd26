"""Isomap on a repaired graph: without short circuits or loops, or with a k for each point."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap.manifold.base import estimator_dataclass
from tastemap.manifold.diagnostics import estimate_intrinsic_dimension
from tastemap.manifold.eigen import find_top_eigenpairs
from tastemap.manifold.geodesics import compute_geodesics
from tastemap.manifold.graph import build_neighbor_graph, connect_graph
from tastemap.manifold.isomap import Isomap
from tastemap.manifold.neighbors import Neighbors
from tastemap.manifold.scaling import sample_rows
from tastemap.manifold.tangents import TangentPlanes
from tastemap.manifold.tearing import tear_graph

REMOVAL_ROUNDS = 4
SOURCE_COUNT = 64
"""Betweenness and detours are estimated from this many sources."""


class RepairedIsomap(Isomap):
    """Embeds a query through its nearest point and that point's edges, so no cut is undone."""

    def _embed_queries(self, neighbors: Neighbors) -> Floats:
        indices, distances = neighbors
        anchors = np.repeat(indices[:, 0], indices.shape[1])
        is_adjacent = (self.graph_[anchors, indices.ravel()] > 0).reshape(indices.shape)
        is_adjacent[:, 0] = True
        return super()._embed_queries((indices, np.where(is_adjacent, distances, np.inf)))

    def _filter_edges(self, keep_mask: Bools) -> Sparse:
        graph = build_neighbor_graph(self.neighbors_, keep_mask)
        self.notes_["dropped_edges"] = (build_neighbor_graph(self.neighbors_).nnz - graph.nnz) // 2
        return graph

    def _fit_planes(self, neighbor_count: int, dimension: int) -> TangentPlanes:
        neighbor_count = min(neighbor_count, self.neighbors_[0].shape[1])
        return TangentPlanes(
            self.points_,
            self.neighbors_,
            neighbor_count,
            min(dimension, max(neighbor_count // 2, 1)),
        )

    def _estimate_dimension(self) -> int:
        estimate = estimate_intrinsic_dimension(self.neighbors_)
        return max(round(estimate), 1) if np.isfinite(estimate) else 1


@estimator_dataclass
class RobustIsomap(RepairedIsomap):
    """Removes points of outlying betweenness, then shifts the kernel (Choi and Choi 2007).

    `suspects` is the fraction of points, by betweenness, that are tested. One is removed if its
    neighbours would be over `detour` neighbourhood diameters apart without it. It is then
    reattached to its nearest neighbour.
    """

    suspects: float = 0.05
    detour: float = 4.0

    def _build_graph(self) -> Sparse:
        graph = connect_graph(self.points_, super()._build_graph(), self.notes_)
        sources = sample_rows(graph.shape[0], SOURCE_COUNT, self._get_seed())
        dropped = np.zeros(graph.shape[0], bool)
        # A second short circuit has high betweenness only after the first is removed.
        for _ in range(REMOVAL_ROUNDS):
            betweenness = _estimate_betweenness(_remove_nodes(graph, dropped), sources)
            dropped |= betweenness > np.quantile(
                betweenness, max(1 - self.suspects / REMOVAL_ROUNDS, 0)
            )
        while _restore_nodes(graph, dropped, sources, self.detour):
            pass
        self.notes_["dropped_points"] = int(dropped.sum())
        return _remove_nodes(graph, dropped)

    def _adjust_scaling(self, kernel: Floats) -> None:
        kernel *= -1
        shift = max(float(find_top_eigenpairs(kernel, 1)[0][0]), 0.0)
        self.notes_["kernel_shift"] = shift
        values = self.scaling_.eigenvalues
        self.scaling_.scale_axes(np.sqrt(1 + shift / np.where(values > 0, values, np.inf)))


@estimator_dataclass
class PrunedIsomap(RepairedIsomap):
    """Drops edges that leave the tangent plane at either end (after Saxena and others 2004).

    An edge is dropped if the sine of its angle exceeds `max_sine` and is an outlier among edges.
    """

    max_sine: float = 0.6

    def _build_graph(self) -> Sparse:
        planes = self._fit_planes(max(self.n_neighbors // 2, 2), self._estimate_dimension())
        sines = np.maximum(planes.compute_edge_sines(), planes.compute_edge_sines(at_far_end=True))
        low, high = np.quantile(sines, [0.25, 0.75])
        return self._filter_edges(sines <= max(self.max_sine, high + 1.5 * (high - low)))


@estimator_dataclass
class AdaptiveIsomap(RepairedIsomap):
    """Grows each neighbourhood while it stays near its tangent plane (Mekuz and Tsotsos 2006).

    Growth stops at `n_neighbors`, or at the first angle whose sine exceeds `max_sine`.
    """

    n_neighbors: int = 30
    max_sine: float = 0.4

    def _build_graph(self) -> Sparse:
        dimension = self._estimate_dimension()
        planes = self._fit_planes(2 * dimension + 1, dimension)
        is_near = planes.compute_edge_sines() <= self.max_sine
        is_near[:, : dimension + 1] = True
        keep_mask = np.logical_and.accumulate(is_near, axis=1)
        self.notes_["dimension"] = dimension
        self.notes_["mean_neighbors"] = float(keep_mask.sum(axis=1).mean())
        return self._filter_edges(keep_mask)


@estimator_dataclass
class TornIsomap(RepairedIsomap):
    """Cuts each loop around a hole, so that a cylinder unrolls (after Lee and Verleysen 2005).

    A loop of up to `max_loop` edges counts as a sampling gap, and is not cut.
    """

    max_loop: int = 12

    def _build_graph(self) -> Sparse:
        full_graph = connect_graph(self.points_, super()._build_graph(), self.notes_)
        graph = tear_graph(full_graph, int(self.max_loop), self._get_seed())
        self.notes_["dropped_edges"] = (full_graph.nnz - graph.nnz) // 2
        return graph


def _estimate_betweenness(graph: Sparse, sources: Ints) -> Floats:
    """Count the shortest paths from `sources` that pass through each node."""
    size = graph.shape[0]
    parents = dijkstra(graph, indices=sources, return_predecessors=True)[1]
    # The shortest-path trees form one forest, with a virtual root as the last node.
    root = parents.size
    ancestors = np.append(np.where(parents < 0, root, parents + size * np.c_[: len(sources)]), root)
    subtree_sizes = np.ones(root + 1)
    # Each pass doubles the number of generations counted.
    while ancestors.min() < root:
        subtree_sizes += np.bincount(ancestors, subtree_sizes, root + 1)
        ancestors = ancestors[ancestors]
    return np.asarray((subtree_sizes[:root].reshape(-1, size) * (parents >= 0)).sum(axis=0))


def _remove_nodes(graph: Sparse, dropped: Bools) -> Sparse:
    keep = sparse.diags_array(~dropped, dtype=np.float64)
    subgraph = sparse.csr_array(keep @ graph @ keep)
    subgraph.eliminate_zeros()
    return subgraph


def _restore_nodes(graph: Sparse, dropped: Bools, sources: Ints, detour: float) -> bool:
    """Restore dropped nodes whose neighbours stay close without them. Return whether any was."""
    lengths = compute_geodesics(_remove_nodes(graph, dropped), sources)
    lengths[np.isinf(lengths)] = np.nan
    suspects = np.flatnonzero(dropped)
    mean_lengths = graph[suspects].sum(axis=1) / np.diff(graph.indptr)[suspects]
    # Nodes with short edges go first, so that the surface is intact when a bridge is tested.
    for node in suspects[np.argsort(mean_lengths, kind="stable")]:
        edges = slice(graph.indptr[node], graph.indptr[node + 1])
        neighbor_lengths = lengths[graph.indices[edges]]
        edge_lengths = graph.data[edges]
        # By the triangle inequality, this is a lower bound on the neighbours' diameter.
        diameter = np.fmax.reduce(
            np.fmax.reduce(neighbor_lengths) - np.fmin.reduce(neighbor_lengths), initial=0
        )
        if diameter <= detour * 2 * edge_lengths.max():
            dropped[node] = False
            lengths[node] = np.fmin.reduce(neighbor_lengths + edge_lengths[:, None])
    return not dropped[suspects].all()
