"""Base classes of the transformers: scikit-learn's protocol, size capping and fit notes."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from tastemap._utils.arrays import Floats, Matrix, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import map_blocks
from tastemap.errors import CannotFit, TastemapError
from tastemap.manifold.distances import to_csr
from tastemap.manifold.graph import is_coincident, merge_duplicates
from tastemap.manifold.neighbors import NeighborIndex, Neighbors

type Notes = dict[str, int | float | str]

MAX_SINGLE_THREAD_POINTS = 1_500
"""Up to this point count, BLAS threads cost more than they save."""

estimator_dataclass = dataclass(eq=False, repr=False)
"""Generates the constructor from the fields, and keeps scikit-learn's repr and equality."""


def limit_blas_threads(points: Matrix) -> AbstractContextManager[Any]:
    return (
        limit_blas_to_one_thread() if points.shape[0] <= MAX_SINGLE_THREAD_POINTS else nullcontext()
    )


@estimator_dataclass
class Seeded:
    """Adds scikit-learn's `random_state`, which overrides a transformer's `seed`."""

    random_state: int | np.random.RandomState | None = field(default=None, kw_only=True)

    def _get_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31 - 1))
        return int(getattr(self, "seed", 0) if self.random_state is None else self.random_state)


class Embedder(Seeded, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Base class of the transformers.

    Attributes:
        embedding_: The coordinates of the training rows.
        notes_: The settings that the fit capped, its repairs, and any sign of a poor result.
    """

    n_components: int
    embedding_: Floats
    notes_: Notes

    def fit(self, X: Matrix, y: object = None, neighbors: Neighbors | None = None) -> Self:
        """Embed the rows of `X`.

        Args:
            X: The points, dense or CSR, with one row per point.
            y: Ignored.
            neighbors: The result of `nearest(X, k)` with `k >= n_neighbors`, to skip the search.

        Returns:
            This transformer.

        Raises:
            TastemapError: If a parameter or the shape of `neighbors` is invalid.
            CannotFit: If `X` has too few distinct rows.

        Examples:
            >>> from tastemap.manifold import PCA
            >>> PCA(n_components=2).fit(np.eye(5)).embedding_.shape
            (5, 2)
        """
        self._check_parameters()
        points = to_csr(self._validate_points(X, reset=True))
        self.notes_ = {}
        with limit_blas_threads(points):
            self.embedding_ = self._fit_points(points, neighbors)
        return self

    def fit_transform(
        self, X: Matrix, y: object = None, neighbors: Neighbors | None = None
    ) -> Floats:
        """Embed the rows of `X`, as `fit` does.

        Args:
            X: The points, dense or CSR, with one row per point.
            y: Ignored.
            neighbors: The result of `nearest(X, k)` with `k >= n_neighbors`, to skip the search.

        Returns:
            A copy of `embedding_`.

        Examples:
            >>> from tastemap.manifold import PCA
            >>> PCA(n_components=2).fit_transform(np.eye(5)).shape
            (5, 2)
        """
        return self.fit(X, neighbors=neighbors).embedding_.copy()

    def transform(self, X: Matrix) -> Floats:
        """Embed new rows, each independently of the others, without changing the fit.

        Args:
            X: The new points, with as many columns as the training rows.

        Returns:
            One row of coordinates per row of `X`.

        Raises:
            ValueError: If the transformer is not fitted, or `X` has another column count.

        Examples:
            >>> from tastemap.manifold import PCA
            >>> PCA(n_components=2).fit(np.eye(5)).transform(np.ones((3, 5))).shape
            (3, 2)
        """
        check_is_fitted(self)
        return self._transform_points(self._validate_points(X, reset=False))

    def _fit_points(self, points: Sparse, neighbors: Neighbors | None) -> Floats:
        raise NotImplementedError

    def _transform_points(self, points: Matrix) -> Floats:
        raise NotImplementedError

    def _validate_points(self, X: Matrix, reset: bool) -> Matrix:
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=np.float64,
            ensure_min_samples=int(reset),
        )

    def _check_parameters(self) -> None:
        for name, value in self.get_params(deep=False).items():
            if value is None and getattr(type(self), name) is None:
                continue
            if name == "random_state" and isinstance(value, np.random.RandomState):
                continue
            minimum = int(name.startswith("n_"))
            is_integer = minimum or name in ("seed", "random_state", "max_loop")
            has_valid_type = isinstance(value, Integral if is_integer else Real)
            if not (has_valid_type and minimum <= value < np.inf):
                kind = "an integer" if is_integer else "a number"
                raise TastemapError(f"{name} must be {kind} >= {minimum}; got {value!r}.")

    def _cap_parameter(self, setting: str, limit: int) -> int:
        """Return the parameter capped at `limit`, and record a lowered value in `notes_`."""
        value = int(getattr(self, setting))
        if value > limit:
            self.notes_[setting] = limit
        return min(value, limit)

    def _require_points(self, count: int, minimum: int) -> None:
        if count < minimum:
            name = type(self).__name__
            raise CannotFit(f"{name} needs {minimum} distinct points; it has {count} sample(s).")

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@estimator_dataclass
class GraphEmbedder(Embedder):
    """Base class of the transformers that embed a neighbour graph.

    `points_` holds the distinct rows and `neighbors_` their graph; row i is point `point_of_[i]`.
    A subclass implements `_embed_graph`, and may override the out-of-sample rule, `_embed_queries`.
    """

    n_neighbors: int = 10
    n_components: int = 2

    def _fit_points(self, points: Sparse, neighbors: Neighbors | None) -> Floats:
        self.__dict__.pop("_index", None)
        self.points_ = points
        size = points.shape[0]
        k = min(self.n_neighbors, size - 1)
        if neighbors is None:
            neighbors = self._index.nearest(k)
            self.notes_ |= self._index.notes
        elif len(neighbors[0]) != size or neighbors[0].shape[1] < k:
            shape = neighbors[0].shape
            raise TastemapError(f"neighbors must have {size} rows of {k} or more; got {shape}.")
        self.point_of_ = np.arange(size)
        self._merge_duplicates(neighbors)
        self.coordinates_ = self._embed_graph(
            self._cap_parameter("n_components", self.points_.shape[0] - 1)
        )
        return self.coordinates_[self.point_of_]

    def _merge_duplicates(self, neighbors: Neighbors) -> None:
        points, self.neighbors_, point_ids = merge_duplicates(
            self.points_, neighbors, self.n_neighbors
        )
        self.point_of_ = point_ids[self.point_of_]
        if points is not self.points_:
            self.points_ = points
            if self.__dict__.pop("_index", None):
                self._index = NeighborIndex(points)
        if duplicate_count := len(self.point_of_) - points.shape[0]:
            self.notes_["duplicates"] = duplicate_count
        self._require_points(points.shape[0], 3)
        self._cap_parameter("n_neighbors", points.shape[0] - 1)

    @limit_blas_to_one_thread()
    def _transform_points(self, points: Matrix) -> Floats:
        indices, distances = self._index.nearest(self.neighbors_[0].shape[1], points)
        coordinates = self.coordinates_[indices[:, 0]]
        new_rows = np.flatnonzero(~is_coincident(points, distances[:, 0]))

        def embed_block(block: slice) -> None:
            rows = new_rows[block]
            coordinates[rows] = self._embed_queries((indices[rows], distances[rows]))

        map_blocks(embed_block, len(new_rows), 256)
        return coordinates

    def _embed_graph(self, n_components: int) -> Floats:
        raise NotImplementedError

    def _embed_queries(self, neighbors: Neighbors) -> Floats:
        indices, distances = neighbors
        return self._average_coordinates(indices, (distances[:, :1] / distances) ** 2)

    def _average_coordinates(self, indices: Floats, weights: Floats) -> Floats:
        normalized = weights / weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("qk,qkc->qc", normalized, self.coordinates_[indices]))

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.points_)
