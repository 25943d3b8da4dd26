"""Neighbour graphs: merging duplicate points, symmetrising, and connecting components."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tastemap._utils.arrays import Bools, Floats, Ints, Matrix, Sparse
from tastemap.manifold.distances import compute_squared_norms
from tastemap.manifold.neighbors import Neighbors, nearest

Edges = tuple[Ints, Ints, Floats]
"""Source nodes, target nodes and lengths."""


def build_directed_graph(indices: Ints, values: Floats) -> Sparse:
    """Return the square matrix with `values[i, j]` at row i, column `indices[i, j]`."""
    size, k = indices.shape
    indptr = np.arange(size + 1, dtype=np.int32) * k
    return sparse.csr_array((values.flatten(), indices.flatten(), indptr), shape=(size, size))


def build_neighbor_graph(neighbors: Neighbors, keep_mask: Bools | None = None) -> Sparse:
    """Return the symmetric distance graph of the edges that `keep_mask` selects."""
    indices, distances = neighbors
    graph = build_directed_graph(indices, distances if keep_mask is None else distances * keep_mask)
    graph.sort_indices()
    return graph.maximum(graph.T)


def _find_bridges(points: Sparse, graph: Sparse) -> tuple[Edges, int]:
    """Return the shortest edges that connect the graph (Boruvka), and its component count."""
    component_count, labels = connected_components(graph, directed=False)
    rounds = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]
    count = component_count
    while count > 1:
        sources, targets, lengths = _find_outgoing_edges(points, labels, count)
        rounds.append((sources, targets, lengths))
        links = (np.ones(len(sources)), (labels[sources], labels[targets]))
        count, merged = connected_components(sparse.csr_array(links, (count, count)), False)
        labels = merged[labels]
    sources, targets, lengths = map(np.concatenate, zip(*rounds, strict=True))
    return (sources, targets, lengths), int(component_count)


def _find_outgoing_edges(points: Sparse, labels: Ints, count: int) -> Edges:
    """Return the shortest edge that leaves each component except the largest."""
    targets = np.zeros(len(labels), np.int32)
    lengths = np.full(len(labels), np.inf)
    is_minor = labels != np.bincount(labels).argmax()
    # Two labels differ in some bit, so two searches for each bit cover every pair of components.
    for bit in range(int(count - 1).bit_length()):
        for side in (0, 1):
            inside = (labels >> bit) & 1 == side
            queries = np.flatnonzero(inside & is_minor)
            candidates = np.flatnonzero(~inside)
            if len(queries):
                indices, distances = nearest(points[candidates], 1, points[queries])
                is_shorter = distances[:, 0] < lengths[queries]
                targets[queries[is_shorter]] = candidates[indices[is_shorter, 0]]
                lengths[queries[is_shorter]] = distances[is_shorter, 0]
    order = np.argsort(lengths, kind="stable")[: is_minor.sum()]
    sources = order[np.unique(labels[order], return_index=True)[1]].astype(np.int32)
    return sources, targets[sources], lengths[sources]


def connect_graph(points: Sparse, graph: Sparse, notes: dict[str, int | float | str]) -> Sparse:
    """Add the shortest edges that connect `graph`, and record any such repair in `notes`."""
    (sources, targets, lengths), component_count = _find_bridges(points, graph)
    if component_count == 1:
        return graph
    notes["joined_components"] = component_count
    added = sparse.csr_array((lengths, (sources, targets)), shape=graph.shape)
    return graph.maximum(added.maximum(added.T))


def connect_neighbors(
    points: Sparse, neighbors: Neighbors, notes: dict[str, int | float | str]
) -> Neighbors:
    """As `connect_graph`, for neighbour lists: a bridge replaces each endpoint's farthest entry."""
    (sources, targets, lengths), component_count = _find_bridges(
        points, build_directed_graph(*neighbors)
    )
    if component_count == 1:
        return neighbors
    notes["joined_components"] = component_count
    indices, distances = (array.copy() for array in neighbors)
    replaced_counts = np.zeros(len(indices), int)
    # Sources go first: a hub may be the target of more bridges than it has neighbours to replace.
    for point, other, length in zip(
        [*sources, *targets], [*targets, *sources], [*lengths, *lengths], strict=True
    ):
        if other not in indices[point] and 2 * replaced_counts[point] < indices.shape[1]:
            replaced_counts[point] += 1
            indices[point, -replaced_counts[point]] = other
            distances[point, -replaced_counts[point]] = length
    return indices, distances


def build_connectivity(neighbors: Neighbors) -> Sparse:
    """Return weights of 1 for mutual neighbours, and 0.5 for one-way neighbours."""
    half_weights = build_directed_graph(neighbors[0], np.full(neighbors[0].shape, 0.5))
    return half_weights + half_weights.T


def is_coincident(points: Matrix, distances: Floats) -> Bools:
    """Return whether each distance is within the rounding error of its point."""
    return distances <= 1e-12 * np.sqrt(compute_squared_norms(points))


def merge_duplicates(
    points: Sparse, neighbors: Neighbors, k: int
) -> tuple[Sparse, Neighbors, Ints]:
    """Return the distinct rows, their `k` neighbours, and each row's index among them.

    Unmerged duplicates would fill each other's neighbourhoods with edges of length zero.
    """
    indices, distances = neighbors
    point_ids = np.arange(points.shape[0])
    while points.shape[0] > 1 and (has_duplicate := is_coincident(points, distances[:, 0])).any():
        rows = np.arange(points.shape[0])
        representative = np.where(has_duplicate, np.minimum(rows, indices[:, 0]), rows)
        while (representative != representative[representative]).any():
            representative = representative[representative]
        keep_mask = representative == rows
        if keep_mask.all():
            break
        new_index = np.cumsum(keep_mask) - 1
        points = points[keep_mask]
        point_ids = new_index[representative][point_ids]
        indices, distances = _restrict_neighbors(points, keep_mask, (indices, distances), k)
    return points, (indices[:, :k].astype(np.int32), distances[:, :k].astype(np.float64)), point_ids


def _restrict_neighbors(
    points: Sparse, keep_mask: Bools, neighbors: Neighbors, k: int
) -> Neighbors:
    """Return the neighbours among the kept rows, searching again only for incomplete lists."""
    indices, distances = (array[keep_mask] for array in neighbors)
    k = min(k, points.shape[0] - 1)
    is_kept = keep_mask[indices]
    order = np.argsort(~is_kept, axis=1, kind="stable")[:, :k]
    indices = (np.cumsum(keep_mask) - 1)[np.take_along_axis(indices, order, axis=1)]
    distances = np.take_along_axis(distances, order, axis=1)
    incomplete = np.flatnonzero(is_kept.sum(axis=1) < k)
    if len(incomplete):
        indices[incomplete], distances[incomplete] = nearest(
            points, k, points[incomplete], incomplete
        )
    return indices, distances
