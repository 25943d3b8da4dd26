"""Classical scaling and kernel PCA: principal axes of a kernel of Euclidean distances."""

import numpy as np

from tastemap._utils.arrays import Floats, Matrix, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.manifold.base import Embedder, estimator_dataclass
from tastemap.manifold.distances import compute_squared_distances
from tastemap.manifold.neighbors import Neighbors
from tastemap.manifold.scaling import Scaling, choose_landmarks

DEFAULT_LANDMARKS = 3_000
"""The default landmark count. These kernels are smooth, so few landmarks are needed."""


@estimator_dataclass
class ClassicalMDS(Embedder):
    """Torgerson's scaling of Euclidean distances, which gives the principal components."""

    n_components: int = 2
    n_landmarks: int | None = None
    seed: int = 0

    def _fit_points(self, points: Sparse, neighbors: Neighbors | None) -> Floats:
        size = points.shape[0]
        landmarks = choose_landmarks(size, self.n_landmarks or DEFAULT_LANDMARKS, self._get_seed())
        self._require_points(len(landmarks), 2)
        self.landmark_points_ = points[landmarks]
        squared = compute_squared_distances(self.landmark_points_, self.landmark_points_)
        self._calibrate_kernel(squared)
        kernel = self._compute_kernel(squared)
        self.scaling_ = Scaling(
            kernel.copy(), self._cap_parameter("n_components", len(landmarks) - 1)
        )
        if len(landmarks) == size:
            return self.scaling_.project_kernel(kernel)
        self.notes_["landmarks"] = len(landmarks)
        return self._transform_points(points)

    def _transform_points(self, points: Matrix) -> Floats:
        coordinates = np.empty((points.shape[0], len(self.scaling_.eigenvalues)))

        def embed_block(block: slice) -> None:
            squared = compute_squared_distances(points[block], self.landmark_points_)
            coordinates[block] = self.scaling_.project_kernel(self._compute_kernel(squared))

        map_blocks(embed_block, len(coordinates), BLOCK_CELLS // self.landmark_points_.shape[0])
        return coordinates

    def _calibrate_kernel(self, squared: Floats) -> None:
        """Hook for a subclass to fit its kernel to the landmarks' squared distances."""

    def _compute_kernel(self, squared: Floats) -> Floats:
        return -0.5 * squared


@estimator_dataclass
class KernelPCA(ClassicalMDS):
    """PCA under the kernel exp(-gamma d^2); by default 1 / gamma is the mean squared distance."""

    gamma: float | None = None

    def _calibrate_kernel(self, squared: Floats) -> None:
        self.gamma_ = float(1 / (squared.mean() or 1)) if self.gamma is None else self.gamma

    def _compute_kernel(self, squared: Floats) -> Floats:
        return np.asarray(np.exp(-self.gamma_ * squared))
