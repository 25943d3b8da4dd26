"""Shortest paths by Bellman-Ford sweeps, vectorised over a block of sources.

Rating graphs have a small diameter, so a few sweeps converge. Alternating the direction of a
breadth-first order does the same for long, thin graphs. Lengths are float32.
"""

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import kernel, map_blocks

LANES = 256


def compute_geodesics(graph: Sparse, sources: Ints) -> Floats:
    """Return the (node_count, source_count) path lengths; infinity where there is no path."""
    size = graph.shape[0]
    edges = get_edge_arrays(graph)
    order = _compute_sweep_order(graph)
    result = np.empty((size, len(sources)), np.float32)

    def solve_block(block: slice) -> None:
        count = block.stop - block.start
        lengths = _allocate_lengths(size, count)
        lengths[sources[block], np.arange(count)] = 0
        _relax_edges(*edges, order, lengths)
        result[:, block] = lengths[:, :count]

    map_blocks(solve_block, len(sources), LANES)
    return result


def _allocate_lengths(size: int, count: int) -> Floats:
    """Return infinite lengths, with `count` padded to a multiple of the vector width."""
    return np.full((size, count + -count % 32), np.inf, np.float32)


def get_edge_arrays(graph: Sparse) -> tuple[Ints, Ints, Floats]:
    return (
        graph.indptr.astype(np.uint32),
        graph.indices.astype(np.uint32),
        graph.data.astype(np.float32),
    )


def _compute_sweep_order(graph: Sparse) -> Ints:
    return np.asarray(reverse_cuthill_mckee(graph, symmetric_mode=True), np.uint32, order="C")


@kernel
def _relax_edges(
    indptr: Ints, targets: Ints, weights: Floats, order: Ints, lengths: Floats
) -> None:
    """Lower upper bounds to exact lengths."""
    # The lane count is a runtime value, because LLVM unrolls a constant one into scalar code.
    size, lanes = lengths.shape
    stale = np.ones(size, np.bool_)
    changed_time = np.zeros(size, np.int32)
    visited_time = np.zeros(size, np.int32)
    best = np.empty(lanes, np.float32)
    # Non-negative floats sort like their bit patterns, and an integer minimum vectorises better.
    bits = best.view(np.int32)
    inputs = np.empty(size + 4, np.uint32)
    offsets = np.empty(size + 4, np.float32)
    clock = 0
    forward = has_changes = True
    while has_changes:
        has_changes = False
        forward = not forward
        for position in range(size):
            node = order[position if forward else size - 1 - position]
            if not stale[node]:
                continue
            stale[node] = False
            # A node reads only the neighbours that changed since its last visit, four at a time.
            count = 0
            for edge in range(indptr[node], indptr[node + 1]):
                inputs[count] = targets[edge]
                offsets[count] = weights[edge]
                count += changed_time[targets[edge]] >= visited_time[node]
            for padding in range(count, count + 3):
                inputs[padding] = node
                offsets[padding] = 0
            for lane in range(lanes):
                best[lane] = lengths[node, lane]
            for first in range(0, count, 4):
                a, b, c, d = inputs[first], inputs[first + 1], inputs[first + 2], inputs[first + 3]
                w, x, y, z = (
                    offsets[first],
                    offsets[first + 1],
                    offsets[first + 2],
                    offsets[first + 3],
                )
                for lane in range(lanes):
                    ab = min(lengths[a, lane] + w, lengths[b, lane] + x)
                    cd = min(lengths[c, lane] + y, lengths[d, lane] + z)
                    bits[lane] = min(bits[lane], np.float32(min(ab, cd)).view(np.int32))
            improved = False
            for lane in range(lanes):
                improved |= best[lane] < lengths[node, lane]
                lengths[node, lane] = best[lane]
            clock += 1
            visited_time[node] = clock
            if improved:
                changed_time[node] = clock
                has_changes = True
                for edge in range(indptr[node], indptr[node + 1]):
                    stale[targets[edge]] = True
