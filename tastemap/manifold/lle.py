"""Locally linear embedding (Roweis and Saul 2000): preserve local reconstruction weights."""

import numpy as np
from scipy import sparse

from tastemap._utils.arrays import Floats, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.manifold.base import GraphEmbedder, estimator_dataclass
from tastemap.manifold.diagnostics import measure_collapse
from tastemap.manifold.distances import compute_group_distances
from tastemap.manifold.eigen import find_bottom_eigenpairs
from tastemap.manifold.graph import build_directed_graph, connect_neighbors
from tastemap.manifold.neighbors import Neighbors

DEFAULT_REGULARIZATION = 1e-3


@estimator_dataclass
class LocallyLinearEmbedding(GraphEmbedder):
    """Preserves the weights that reconstruct each point from its neighbours.

    `reg` times the trace is added to each local Gram matrix. `notes_["collapsed"]` is the fraction
    of points whose neighbourhood collapsed, if any did.
    """

    reg: float = DEFAULT_REGULARIZATION

    def _embed_graph(self, n_components: int) -> Floats:
        neighbors = connect_neighbors(self.points_, self.neighbors_, self.notes_)
        coordinates = self._solve_embedding(neighbors, n_components)
        if collapsed_fraction := measure_collapse(coordinates, neighbors):
            self.notes_["collapsed"] = collapsed_fraction
        return coordinates

    def _solve_embedding(self, neighbors: Neighbors, n_components: int) -> Floats:
        errors = build_error_matrix(self.points_, neighbors, self.reg)
        constant = np.ones(errors.shape[0])
        values, vectors = find_bottom_eigenpairs(errors, n_components, constant, self.notes_, True)
        self.reconstruction_error_ = float(values.sum())
        return vectors

    def _embed_queries(self, neighbors: Neighbors) -> Floats:
        return self._average_coordinates(
            neighbors[0], solve_reconstruction_weights(self.points_, neighbors, self.reg)
        )


def build_error_matrix(
    points: Sparse, neighbors: Neighbors, reg: float = DEFAULT_REGULARIZATION
) -> Sparse:
    """Return I - W, which maps coordinates to their reconstruction errors."""
    weights = build_directed_graph(
        neighbors[0], solve_reconstruction_weights(points, neighbors, reg)
    )
    return sparse.eye_array(points.shape[0], format="csr") - weights


def solve_reconstruction_weights(points: Sparse, neighbors: Neighbors, reg: float) -> Floats:
    """Return each query's least-squares weights on its neighbours, which sum to one."""
    indices, distances = neighbors
    count, k = indices.shape

    def solve_block(block: slice) -> Floats:
        squared = distances[block] ** 2
        # Twice the Gram matrix of the offsets to the neighbours, by the law of cosines.
        gram = compute_group_distances(points, indices[block])
        np.subtract(squared[:, :, None], gram, out=gram)
        gram += squared[:, None, :]
        gram[:, range(k), range(k)] += 2 * max(reg, 1e-9) * squared.sum(axis=1, keepdims=True)
        weights = np.linalg.solve(gram, np.ones((k, 1)))[:, :, 0]
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    return np.vstack(map_blocks(solve_block, count, BLOCK_CELLS // (3 * k * k)))
