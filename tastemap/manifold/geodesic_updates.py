"""Repair of shortest paths after edges change, one source at a time (Ramalingam and Reps 1996).

Its cost is proportional to the lengths that change. Where many do, vectorised sweeps are faster.
"""

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import kernel, map_blocks
from tastemap.manifold.geodesics import compute_geodesics, get_edge_arrays

MAX_REPAIRED_FRACTION = 0.1
"""If more than this fraction of a sample's lengths change, all lengths are computed again."""
SAMPLE_SIZE = 16
SOURCES_PER_BLOCK = 32

type EdgeArrays = tuple[Ints, Ints, Floats]
"""A graph's CSR arrays, or the sources, targets and weights of a list of edges."""


def update_geodesics(
    old_lengths: Floats, old_graph: Sparse, new_graph: Sparse, sources: Ints
) -> Floats:
    """Return `compute_geodesics(new_graph, sources)`, given the lengths in `old_graph`.

    `old_lengths` has a column for each of the first `sources`. `new_graph` may have more nodes.
    """
    size = new_graph.shape[0]
    old_size, old_count = old_lengths.shape
    resized = old_graph.astype(np.float32)
    resized.resize(new_graph.shape)
    graph = new_graph.astype(np.float32)
    is_changed = graph != resized
    graphs = get_edge_arrays(resized), get_edge_arrays(graph)
    changes = _list_edges(resized.multiply(is_changed)), _list_edges(graph.multiply(is_changed))

    sample = np.full((size, min(SAMPLE_SIZE, old_count)), np.inf, np.float32)
    sample[:old_size] = old_lengths[:, :: old_count // sample.shape[1]][:, : sample.shape[1]]
    repaired_count = _repair_columns(*graphs, *changes, sample, 0, sample.shape[1])
    if repaired_count > MAX_REPAIRED_FRACTION * sample.size:
        return compute_geodesics(new_graph, sources)

    lengths = np.empty((size, len(sources)), np.float32)
    lengths[old_size:] = np.inf

    def copy_rows(rows: slice) -> None:
        lengths[rows, :old_count] = old_lengths[rows]

    def repair_block(block: slice) -> None:
        _repair_columns(*graphs, *changes, lengths, block.start, block.stop)

    map_blocks(copy_rows, old_size, 1024)
    map_blocks(repair_block, old_count, SOURCES_PER_BLOCK)
    lengths[:, old_count:] = compute_geodesics(new_graph, sources[old_count:])
    return lengths


def _list_edges(graph: Sparse) -> EdgeArrays:
    edges = graph.tocoo()
    return edges.row.astype(np.uint32), edges.col.astype(np.uint32), edges.data


@kernel
def _repair_columns(
    old_graph: EdgeArrays,
    new_graph: EdgeArrays,
    removed: EdgeArrays,
    added: EdgeArrays,
    lengths: Floats,
    start: int,
    stop: int,
) -> int:
    """Repair the columns from `start` to `stop` in place, and return how many lengths changed."""
    size = len(lengths)
    columns = np.empty((stop - start, size), np.float32)
    buffer = np.empty((64, stop - start), np.float32)
    for first_node in range(0, size, 64):
        # Copying a tile first lets its cache misses overlap.
        tile = lengths[first_node : first_node + 64]
        for row in range(len(tile)):
            for column in range(len(columns)):
                buffer[row, column] = tile[row, np.uint32(start + column)]
        for column in range(len(columns)):
            destination = columns[column, first_node:]
            for row in range(len(tile)):
                destination[row] = buffer[row, column]
    repaired_count = 0
    for column in range(stop - start):
        column_lengths = columns[column]
        invalid_nodes = _invalidate_paths(old_graph, removed, column_lengths)
        for node in _settle_paths(new_graph, added, invalid_nodes, column_lengths):
            lengths[node, start + column] = column_lengths[node]
            repaired_count += 1
    return repaired_count


@kernel
def _invalidate_paths(graph: EdgeArrays, removed: EdgeArrays, lengths: Floats) -> Ints:
    """Reset the nodes whose path may use a removed edge, and return them.

    Sums along a path are bit-exact, so equality identifies the edges of shortest paths.
    """
    indptr, targets, weights = graph
    removed_sources, removed_targets, removed_weights = removed
    old_lengths = lengths.copy()
    nodes = np.empty(len(lengths), np.uint32)
    count = 0
    for edge in range(len(removed_targets)):
        target = removed_targets[edge]
        length = old_lengths[removed_sources[edge]] + removed_weights[edge]
        if length == lengths[target]:
            lengths[target] = np.inf
            nodes[count] = target
            count += 1
    position = 0
    while position < count:
        node = nodes[position]
        position += 1
        for edge in range(indptr[node], indptr[node + 1]):
            target = targets[edge]
            if old_lengths[node] + weights[edge] == lengths[target]:
                lengths[target] = np.inf
                nodes[count] = target
                count += 1
    return nodes[:count]


@kernel
def _settle_paths(
    graph: EdgeArrays, added: EdgeArrays, invalid_nodes: Ints, lengths: Floats
) -> Ints:
    """Propagate lengths from the invalid nodes and added edges, and return the visited nodes.

    Few nodes are visited twice, so a FIFO queue is faster than Dijkstra's heap.
    """
    indptr, targets, weights = graph
    added_sources, added_targets, added_weights = added
    size = len(lengths)
    queue = np.empty(size + 1, np.uint32)
    is_queued = np.zeros(size, np.bool_)
    count = 0
    for node in invalid_nodes:
        shortest = np.float32(np.inf)
        for edge in range(indptr[node], indptr[node + 1]):
            length = lengths[targets[edge]] + weights[edge]
            shortest = length if length < shortest else shortest
        lengths[node] = shortest
        queue[count] = node
        is_queued[node] = True
        count += 1
    for edge in range(len(added_targets)):
        target = added_targets[edge]
        length = lengths[added_sources[edge]] + added_weights[edge]
        if length < lengths[target]:
            lengths[target] = length
            queue[count] = target
            count += not is_queued[target]
            is_queued[target] = True
    position = 0
    while position < count:
        source = queue[position % size]
        position += 1
        is_queued[source] = False
        source_length = lengths[source]
        for edge in range(indptr[source], indptr[source + 1]):
            target = targets[edge]
            length = source_length + weights[edge]
            if length < lengths[target]:
                lengths[target] = length
                if not is_queued[target]:
                    queue[count % size] = target
                    is_queued[target] = True
                    count += 1
    # A queue that wrapped around no longer lists every visited node.
    return queue[:count] if count <= size else np.arange(size).astype(np.uint32)
