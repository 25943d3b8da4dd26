"""Isomap (Tenenbaum, de Silva and Langford 2000): classical scaling of distances along a graph."""

from copy import copy
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from tastemap._utils.arrays import Floats, Matrix, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.manifold.base import GraphEmbedder, estimator_dataclass, limit_blas_threads
from tastemap.manifold.distances import to_csr
from tastemap.manifold.geodesic_updates import update_geodesics
from tastemap.manifold.geodesics import compute_geodesics
from tastemap.manifold.graph import build_neighbor_graph, connect_graph
from tastemap.manifold.neighbors import Neighbors, nearest
from tastemap.manifold.scaling import Scaling, choose_landmarks


@estimator_dataclass
class Isomap(GraphEmbedder):
    """Preserves shortest-path distances on the neighbour graph.

    `geodesics_` has a row for each of `points_` and a column for each of `landmarks_`. Every point
    is a landmark, unless `n_landmarks` is set or there are more than 10,000.
    """

    n_landmarks: int | None = None
    seed: int = 0

    def extended(self, X: Matrix) -> Self:
        """Add rows to the fit incrementally, by repairing its geodesics.

        Args:
            X: The new points, with as many columns as the training rows.

        Returns:
            A new fitted transformer whose `embedding_` ends with the rows of `X`. This one is
            unchanged.

        Raises:
            ValueError: If the transformer is not fitted, or `X` has another column count.

        Examples:
            >>> points = np.random.default_rng(0).normal(size=(40, 3))
            >>> Isomap().fit(points[:30]).extended(points[30:]).embedding_.shape
            (40, 2)
        """
        check_is_fitted(self)
        new_points = to_csr(self._validate_points(X, reset=False))
        model = copy(self)
        model.__dict__.pop("_index", None)
        model.notes_ = {}
        model.points_ = sparse.vstack([self.points_, new_points], format="csr")
        new_rows = np.arange(self.points_.shape[0], model.points_.shape[0])
        model.point_of_ = np.concatenate([self.point_of_, new_rows])
        with limit_blas_threads(model.points_):
            new_neighbors = model._index.nearest(self.n_neighbors, new_points, new_rows)
            old_neighbors = self._update_neighbors(new_points)
            indices, distances = map(np.vstack, zip(old_neighbors, new_neighbors, strict=True))
            model._merge_duplicates((indices, distances))
            model._repair_geodesics(self)
        model.embedding_ = model.coordinates_[model.point_of_]
        return model

    def _embed_graph(self, n_components: int) -> Floats:
        self.graph_ = connect_graph(self.points_, self._build_graph(), self.notes_)
        self.landmarks_ = choose_landmarks(
            self.points_.shape[0], self.n_landmarks, self._get_seed()
        )
        self.geodesics_ = compute_geodesics(self.graph_, self.landmarks_)
        return self._scale_geodesics()

    def _build_graph(self) -> Sparse:
        return build_neighbor_graph(self.neighbors_)

    def _scale_geodesics(self, previous: Floats | None = None) -> Floats:
        """Return the coordinates. The landmarks' `previous` ones set the initial axes and signs."""
        size, count = self.geodesics_.shape
        self._require_points(count, 2)
        kernel = _to_kernel(self.geodesics_[self.landmarks_] if count < size else self.geodesics_)
        self.scaling_ = Scaling(kernel, self._cap_parameter("n_components", count - 1), previous)
        self._adjust_scaling(kernel)
        if previous is not None and previous.shape == self.scaling_.coordinates.shape:
            agreement = np.einsum("ij,ij->j", previous, self.scaling_.coordinates)
            self.scaling_.scale_axes(np.where(agreement < 0, -1, 1))
        if count == size:
            return np.asarray(self.scaling_.coordinates)
        self.notes_["landmarks"] = count

        def embed_block(block: slice) -> Floats:
            return self.scaling_.project_kernel(_to_kernel(self.geodesics_[block]))

        return np.vstack(map_blocks(embed_block, size, BLOCK_CELLS // count))

    def _adjust_scaling(self, kernel: Floats) -> None:
        """Hook for a subclass to modify `scaling_`, given the centred kernel."""

    def _embed_queries(self, neighbors: Neighbors) -> Floats:
        indices, distances = neighbors
        lengths = np.full((len(indices), len(self.landmarks_)), np.inf, np.float32)
        for neighbor, distance in zip(indices.T, distances.T.astype(np.float32), strict=True):
            np.minimum(lengths, self.geodesics_[neighbor] + distance[:, None], out=lengths)
        return self.scaling_.project_kernel(_to_kernel(lengths))

    def _update_neighbors(self, new_points: Sparse) -> Neighbors:
        """Merge `new_points` into the old points' neighbour lists, reusing old distances."""
        indices, distances = nearest(new_points, self.n_neighbors, self.points_)
        indices = np.hstack([self.neighbors_[0], indices + self.points_.shape[0]])
        distances = np.hstack([self.neighbors_[1], distances])
        order = np.argsort(distances, axis=1, kind="stable")[:, : self.n_neighbors]
        return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)

    def _repair_geodesics(self, old: Self) -> None:
        size = self.points_.shape[0]
        old_size = old.points_.shape[0]
        self.graph_ = connect_graph(self.points_, self._build_graph(), self.notes_)
        count = len(choose_landmarks(size, self.n_landmarks, self._get_seed()))
        retained = choose_landmarks(len(old.landmarks_), count, self._get_seed())
        old_lengths = old.geodesics_[:, retained] if count < len(old.landmarks_) else old.geodesics_
        new_landmarks = np.arange(old_size, size)[: count - len(retained)]
        self.landmarks_ = np.concatenate([old.landmarks_[retained], new_landmarks])
        self.geodesics_ = update_geodesics(old_lengths, old.graph_, self.graph_, self.landmarks_)
        previous = [
            old.coordinates_[old.landmarks_[retained]],
            old._transform_points(self.points_[new_landmarks]),
        ]
        self.coordinates_ = self._scale_geodesics(np.vstack(previous))


@estimator_dataclass
class LandmarkIsomap(Isomap):
    """Isomap with paths from a seeded sample only (de Silva and Tenenbaum 2003)."""

    n_landmarks: int | None = 256


def _to_kernel(lengths: Floats) -> Floats:
    kernel = np.square(lengths)
    kernel *= -0.5
    return np.asarray(kernel)
