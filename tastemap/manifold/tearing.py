"""Cutting the loops of a graph that surround holes."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from tastemap._utils.arrays import Bools, Ints, Sparse
from tastemap._utils.parallel import kernel
from tastemap.manifold.geodesics import compute_geodesics
from tastemap.manifold.scaling import sample_rows


def tear_graph(graph: Sparse, max_loop: int, seed: int) -> Sparse:
    """Return a spanning tree of `graph`, plus every edge that closes only a short loop."""
    size = graph.shape[0]
    graph = graph.sorted_indices()
    root = compute_geodesics(graph, sample_rows(size, 32, seed)).sum(axis=1).argmin()
    parents = dijkstra(graph, indices=root, return_predecessors=True)[1]
    sources = np.repeat(np.arange(size), np.diff(graph.indptr))
    targets = graph.indices
    keep_mask = (parents[sources] == targets) | (parents[targets] == sources)
    depths = dijkstra(_filter_edges(graph, keep_mask), indices=root, unweighted=True)
    # A short loop through the root needs no search. That covers most edges of a rating graph.
    keep_mask |= depths[sources] + depths[targets] < max_loop
    # The graph is symmetric, so sorting its edges by target gives each edge's reverse.
    reverse = np.argsort(targets, kind="stable")
    order = np.argsort(depths, kind="stable")
    edges = graph.indptr.astype(np.int64), targets.astype(np.int64), reverse
    while _restore_edges(*edges, order, max_loop, keep_mask):
        pass
    return _filter_edges(graph, keep_mask)


def _filter_edges(graph: Sparse, keep_mask: Bools) -> Sparse:
    subgraph = sparse.csr_array(
        (graph.data * keep_mask, graph.indices.copy(), graph.indptr.copy()), graph.shape
    )
    subgraph.eliminate_zeros()
    return subgraph


@kernel
def _restore_edges(
    indptr: Ints, targets: Ints, reverse: Ints, order: Ints, max_loop: int, keep_mask: Bools
) -> bool:
    """Keep edges whose endpoints are under `max_loop` hops apart. Return whether any was new."""
    size = len(order)
    visit_marks = np.zeros(size, np.int64)
    target_marks = np.zeros(size, np.int64)
    queue = np.zeros(size, np.int64)
    hops = np.zeros(size, np.int64)
    restored = False
    for node in order:
        mark = node + 1
        missing_count = 0
        for edge in range(indptr[node], indptr[node + 1]):
            if not keep_mask[edge]:
                target_marks[targets[edge]] = mark
                missing_count += 1
        queue[0] = node
        hops[node] = 0
        visit_marks[node] = mark
        head = 0
        tail = 1
        while missing_count and head < tail and hops[queue[head]] < max_loop - 1:
            current = queue[head]
            head += 1
            for edge in range(indptr[current], indptr[current + 1]):
                neighbor = targets[edge]
                if keep_mask[edge] and visit_marks[neighbor] != mark:
                    queue[tail] = neighbor
                    hops[neighbor] = hops[current] + 1
                    visit_marks[neighbor] = mark
                    tail += 1
                    missing_count -= target_marks[neighbor] == mark
        for edge in range(indptr[node], indptr[node + 1]):
            if not keep_mask[edge] and visit_marks[targets[edge]] == mark:
                keep_mask[edge] = keep_mask[reverse[edge]] = restored = True
    return restored
