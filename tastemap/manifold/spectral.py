"""Embeddings by the leading eigenvectors of a random walk on the neighbour graph."""

import numpy as np
from scipy import sparse

from tastemap._utils.arrays import Floats, Sparse
from tastemap.manifold.base import GraphEmbedder, estimator_dataclass
from tastemap.manifold.eigen import find_bottom_eigenpairs, fix_signs
from tastemap.manifold.graph import build_connectivity, build_neighbor_graph, connect_neighbors
from tastemap.manifold.neighbors import Neighbors


@estimator_dataclass
class LaplacianEigenmaps(GraphEmbedder):
    """Keeps neighbours close (Belkin and Niyogi 2003). `eigenvalues_` are those of the walk."""

    def _embed_graph(self, n_components: int) -> Floats:
        affinity = self._build_affinity(
            connect_neighbors(self.points_, self.neighbors_, self.notes_)
        )
        sqrt_degrees = np.sqrt(affinity.sum(axis=1))
        laplacian = sparse.eye_array(len(sqrt_degrees), format="csr") - _scale_symmetrically(
            affinity, 1 / sqrt_degrees
        )
        values, vectors = find_bottom_eigenpairs(laplacian, n_components, sqrt_degrees, self.notes_)
        self.eigenvalues_ = 1 - values
        return fix_signs(vectors / sqrt_degrees[:, None]) * self._compute_axis_scales(
            sqrt_degrees @ sqrt_degrees
        )

    def _embed_queries(self, neighbors: Neighbors) -> Floats:
        # The Nystrom extension divides by the eigenvalue; clipping bounds fast-decaying modes.
        mean = self._average_coordinates(neighbors[0], self._compute_transitions(neighbors))
        return np.asarray(mean / self.eigenvalues_.clip(0.25))

    def _build_affinity(self, neighbors: Neighbors) -> Sparse:
        return build_connectivity(neighbors)

    def _compute_transitions(self, neighbors: Neighbors) -> Floats:
        """Return unnormalised transition weights from each query to its neighbours."""
        return np.ones(neighbors[0].shape)

    def _compute_axis_scales(self, volume: float) -> Floats:
        return np.ones(len(self.eigenvalues_))


@estimator_dataclass
class DiffusionMap(LaplacianEigenmaps):
    """Preserves diffusion distances after `time` steps (Coifman and Lafon 2006).

    Edge weights are exp(-d^2 / bandwidth^2); `bandwidth` defaults to the median edge length.
    `alpha`, from 0 to 1, is the exponent of the density normalisation.
    """

    bandwidth: float | None = None
    alpha: float = 1.0
    time: float = 1.0

    def _build_affinity(self, neighbors: Neighbors) -> Sparse:
        self.bandwidth_ = self.bandwidth or float(np.median(neighbors[1]))
        heat = build_neighbor_graph((neighbors[0], self._apply_heat_kernel(neighbors[1])))
        heat += sparse.eye_array(heat.shape[0], format="csr")
        self.discounts_ = heat.sum(axis=1) ** -self.alpha
        return _scale_symmetrically(heat, self.discounts_)

    def _compute_transitions(self, neighbors: Neighbors) -> Floats:
        return np.asarray(self._apply_heat_kernel(neighbors[1]) * self.discounts_[neighbors[0]])

    def _compute_axis_scales(self, volume: float) -> Floats:
        return np.asarray(np.sqrt(volume) * np.abs(self.eigenvalues_) ** self.time)

    def _apply_heat_kernel(self, distances: Floats) -> Floats:
        # The minimum weight keeps long bridges and distant outliers connected.
        return np.asarray(np.exp(-((distances / self.bandwidth_) ** 2)).clip(1e-6))


def _scale_symmetrically(matrix: Sparse, factors: Floats) -> Sparse:
    """Return diag(factors) @ matrix @ diag(factors)."""
    scaled = matrix.copy()
    scaled.data *= np.repeat(factors, np.diff(matrix.indptr)) * factors[matrix.indices]
    return scaled
