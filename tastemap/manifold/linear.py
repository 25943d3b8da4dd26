"""PCA of dense or sparse rows, with implicit centring."""

import numpy as np

from tastemap._utils.arrays import Floats, Matrix, Sparse
from tastemap.errors import CannotFit
from tastemap.manifold.base import Embedder, estimator_dataclass
from tastemap.manifold.eigen import find_top_eigenpairs, is_small, run_lanczos
from tastemap.manifold.neighbors import Neighbors


@estimator_dataclass
class PCA(Embedder):
    """Projects onto `components_`, the directions of largest variance; zero if there is none."""

    n_components: int = 2

    def _fit_points(self, points: Sparse, neighbors: Neighbors | None) -> Floats:
        size, width = points.shape
        self._require_points(size, 2)
        count = self._cap_parameter("n_components", min(size - 1, width))
        self.mean_ = points.sum(axis=0) / size
        sum_of_squares = points.data @ points.data
        tolerance = 1e-14 * sum_of_squares
        if not sum_of_squares - size * (self.mean_ @ self.mean_) > tolerance:
            raise CannotFit("The points have no variance.")
        values, vectors = _decompose_scatter(points, self.mean_, count)
        self.components_ = (vectors * (values > tolerance)).T
        self.explained_variance_ = np.where(values > tolerance, values, 0) / (size - 1)
        return self._transform_points(points)

    def _transform_points(self, points: Matrix) -> Floats:
        return np.asarray(points @ self.components_.T - self.mean_ @ self.components_.T)


def _decompose_scatter(points: Sparse, mean: Floats, count: int) -> tuple[Floats, Floats]:
    size, width = points.shape
    if is_small(width, count):
        centered = points.toarray() - mean
        return find_top_eigenpairs(centered.T @ centered, count)
    columns = points.T.tocsr()

    def apply_scatter(direction: Floats) -> Floats:
        return np.asarray(columns @ (points @ direction) - size * (mean @ direction) * mean)

    return run_lanczos(apply_scatter, width, count)
