"""Manifold alignment of two point sets from known pairs (Ham, Lee and Saul 2005)."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tastemap._utils.arrays import Floats, Ints, Matrix, Sparse
from tastemap.errors import CannotFit, TastemapError, make_unknown_name_error
from tastemap.manifold.distances import to_csr
from tastemap.manifold.eigen import find_bottom_eigenpairs
from tastemap.manifold.graph import build_connectivity, connect_neighbors, merge_duplicates
from tastemap.manifold.lle import build_error_matrix
from tastemap.manifold.neighbors import Neighbors, nearest

Kind = Literal["laplacian", "lle"]


def align(
    points_a: Matrix,
    points_b: Matrix,
    pairs: tuple[Ints, Ints],
    kind: Kind = "laplacian",
    n_neighbors: int = 10,
    n_components: int = 2,
    neighbors: tuple[Neighbors, Neighbors] | None = None,
) -> tuple[Floats, Floats]:
    """Embed two point sets in one space, with equal coordinates for each known pair.

    Args:
        points_a: The first point set, dense or CSR, with one row per point.
        points_b: The second point set. Its column count may differ.
        pairs: Row indices of A and of B; `pairs[0][i]` and `pairs[1][i]` are the same point.
        kind: The cost matrix of each set: its graph Laplacian or its LLE matrix.
        n_neighbors: The neighbour count of each set's graph.
        n_components: The dimension of the embedding.
        neighbors: Each set's `nearest(points, k)`, to skip the searches when only `pairs` changes.

    Returns:
        The coordinates of the rows of A, and those of B.

    Raises:
        TastemapError: If `kind`, a size or an index in `pairs` is invalid.
        CannotFit: If `pairs` is empty, or a set has fewer than three distinct points.

    Examples:
        >>> import numpy as np
        >>> from tastemap.manifold import align
        >>> points = np.random.default_rng(0).normal(size=(30, 3))
        >>> a, b = align(points, -points, (np.arange(10), np.arange(10)))
        >>> np.allclose(a[:10], b[:10])
        True
    """
    if kind not in ("laplacian", "lle"):
        raise make_unknown_name_error("alignment", kind, ("laplacian", "lle"))
    if min(n_neighbors, n_components) < 1:
        raise TastemapError(
            f"n_neighbors and n_components must be >= 1; got {n_neighbors} and {n_components}."
        )
    rows_a, rows_b = (np.asarray(rows, dtype=np.int64) for rows in pairs)
    for rows, points in ((rows_a, points_a), (rows_b, points_b)):
        if len(rows) != len(rows_a) or ((rows < 0) | (rows >= points.shape[0])).any():
            raise TastemapError("pairs must be two equal-length lists of row indices of A and B.")
    if not len(rows_a):
        raise CannotFit("Alignment needs at least one point known on both sides; pairs is empty.")
    neighbors_a, neighbors_b = neighbors or (None, None)
    cost_a, mass_a, point_ids_a = _build_cost_matrix(
        to_csr(points_a), kind, n_neighbors, neighbors_a
    )
    cost_b, mass_b, point_ids_b = _build_cost_matrix(
        to_csr(points_b), kind, n_neighbors, neighbors_b
    )
    point_ids_b = point_ids_b + len(mass_a)
    size = len(mass_a) + len(mass_b)
    pair_graph = sparse.csr_array(
        (np.ones(len(rows_a)), (point_ids_a[rows_a], point_ids_b[rows_b])), (size, size)
    )
    node_count, node_ids = connected_components(pair_graph, directed=False)
    sqrt_mass = np.sqrt(np.bincount(node_ids, np.concatenate([mass_a, mass_b])))
    expansion = sparse.csr_array((1 / sqrt_mass[node_ids], (np.arange(size), node_ids)))
    cost = sparse.block_diag([cost_a, cost_b], "csr") @ expansion
    squared = kind == "lle"
    cost = sparse.csr_array(cost if squared else expansion.T @ cost)
    _, vectors = find_bottom_eigenpairs(
        cost, min(n_components, node_count - 1), sqrt_mass, {}, squared
    )
    coordinates = expansion @ vectors
    return coordinates[point_ids_a], coordinates[point_ids_b]


def _build_cost_matrix(
    points: Sparse, kind: Kind, k: int, neighbors: Neighbors | None
) -> tuple[Sparse, Floats, Ints]:
    """Return the cost matrix (for LLE, its root), each point's mass, and each row's point index."""
    points, neighbors, point_ids = merge_duplicates(points, neighbors or nearest(points, k), k)
    if points.shape[0] < 3:
        raise CannotFit(f"Alignment needs 3 distinct points a side; one has {points.shape[0]}.")
    neighbors = connect_neighbors(points, neighbors, {})
    if kind == "lle":
        return build_error_matrix(points, neighbors), np.ones(points.shape[0]), point_ids
    affinity = build_connectivity(neighbors)
    degrees = affinity.sum(axis=1)
    return sparse.diags_array(degrees) - affinity, degrees, point_ids
