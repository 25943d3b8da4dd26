"""An adapter from any scikit-learn transformer to an embedding method."""

from collections.abc import Iterator
from functools import cached_property
from math import isfinite, prod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import create_model

from tastemap._utils.arrays import Floats
from tastemap.errors import CannotFit, TastemapError
from tastemap.methods.base import Method
from tastemap.methods.knn.user_knn import UserKnn, UserKnnSettings
from tastemap.methods.rows import build_unit_rows, build_user_rows
from tastemap.methods.settings import Components, Neighbors, RowSetting
from tastemap.plugins.references import MAIN_MODULE
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.manifold.neighbors import NeighborIndex

DEFAULT_COMPONENTS = 14
"""The built-in embeddings' default, for a transformer that would otherwise keep every dimension."""
INTERPOLATION_NEIGHBORS = 10
MAX_DENSE_CELLS = 20_000_000
"""Rows are dense up to this size, as some transformers change their algorithm for sparse input."""
EXCLUDED_PARAMETERS = {"memory", "random_state", "n_jobs", "verbose", "copy"}
"""These do not become settings. `memory` is a directory of pickles, so no file may set it."""


def is_transformer(value: object) -> bool:
    return hasattr(value, "fit_transform") and hasattr(value, "get_params")


def from_transformer(transformer: Any, name: str | None = None) -> type[Method[Any]]:
    """Create a method that embeds the users' rows with a transformer, and runs user kNN on them.

    The transformer's scalar parameters become the method's settings.

    Args:
        transformer: A scikit-learn transformer or pipeline, or a transformer class. It is cloned,
            and never modified.
        name: The method's name. By default it is derived from the transformer's class or, for a
            pipeline, from the class of its last step.

    Returns:
        A subclass of `Method`, to pass to `fit`, `study` or `check_method`.

    Raises:
        TastemapError: If `transformer` lacks `fit_transform` or `get_params`, or cannot be cloned.

    Examples:
        >>> import tastemap
        >>> from sklearn.decomposition import TruncatedSVD
        >>> method = tastemap.from_transformer(TruncatedSVD(3), name="svd_3")
        >>> tastemap.fit(method, "demo:2000").embedding.shape[1]
        3
    """
    from sklearn.base import clone

    if not is_transformer(transformer):
        raise TastemapError(f"{transformer!r} needs `fit_transform` and `get_params`.")
    try:
        template = transformer() if isinstance(transformer, type) else clone(transformer)
    except (RuntimeError, TypeError) as error:
        raise TastemapError(f"Cannot create an unfitted {transformer!r}: {error}") from None
    steps = [step for _, step in getattr(template, "steps", [("", template)])]
    class_name = type(steps[-1]).__name__
    non_negative = any(_has_input_tag(step, "positive_only") for step in steps)
    fields: dict[str, Any] = {} if non_negative else {"row": (RowSetting, "unit")}
    fields |= _iter_setting_fields(template)
    namespace = {
        "__module__": MAIN_MODULE,
        "__doc__": f"User kNN on the coordinates from {class_name}.",
        "template": template,
        "non_negative": non_negative,
        "accepts_sparse": _has_input_tag(template, "sparse"),
        "Settings": create_model(
            "Settings", __base__=UserKnnSettings, __module__=MAIN_MODULE, **fields
        ),
    }
    return type(name or class_name, (TransformerEmbedding,), namespace)


class TransformerEmbedding(UserKnn[Any]):
    template: ClassVar[Any]
    non_negative: ClassVar[bool]
    accepts_sparse: ClassVar[bool]

    @classmethod
    def memory(cls, ratings: Ratings, settings: Any) -> int:
        dense_bytes = 0 if cls._is_sparse(ratings) else 16 * prod(ratings.shape)
        return super().memory(ratings, settings) + dense_bytes

    @classmethod
    def _is_sparse(cls, ratings: Ratings) -> bool:
        return cls.accepts_sparse and prod(ratings.shape) > MAX_DENSE_CELLS

    def fit(self) -> Floats:
        from sklearn.base import clone

        self.training_ratings = self.ratings
        self.transformer = clone(self.template)
        parameters = self.transformer.get_params()
        seeds = {
            name: self.seed
            for name, value in parameters.items()
            if name.endswith("random_state") and value is None
        }
        overrides = {name: value for name, value in self.settings if name in parameters}
        self.transformer.set_params(**seeds | overrides)
        try:
            self.embedding = _to_dense(
                self.transformer.fit_transform(self.build_rows(self.ratings))
            )
        except ValueError as error:  # scikit-learn raises this for unsuitable data.
            raise CannotFit(str(error)) from error
        self.notes["rows"] = "sparse" if self._is_sparse(self.ratings) else "dense"
        if not hasattr(self.transformer, "transform"):
            self.notes["placing"] = f"among the {INTERPOLATION_NEIGHBORS} nearest rows"
        return self.embedding

    def build_rows(self, histories: Ratings) -> Any:
        """Return the transformer's input, without the items that were added after the fit."""
        if self.non_negative:
            shift = min(self.ratings.scale[0], 0) if self.ratings.feedback == "ratings" else 0
            rows = build_unit_rows(histories, np.maximum(histories.value - shift, 0))
        else:
            rows = build_user_rows(histories, self.biases, self.settings.row)
        rows = rows[:, : len(self.training_ratings.items)].astype(np.float64)
        rows.indices = rows.indices.astype(np.int32)
        rows.indptr = rows.indptr.astype(np.int32)
        return rows if self._is_sparse(self.training_ratings) else rows.toarray()

    def place(self, histories: Ratings) -> Floats:
        """Transform each history. An all-zero row gets the mean of the embedding."""
        coordinates = np.tile(self.embedding.mean(axis=0), (len(histories.users), 1))
        rows = self.build_rows(histories)
        nonzero_rows = np.flatnonzero(abs(rows).sum(axis=1))
        if len(nonzero_rows):
            coordinates[nonzero_rows] = self._transform_rows(rows[nonzero_rows])
        return coordinates

    def _transform_rows(self, rows: Any) -> Floats:
        """Without a `transform`, as in t-SNE, interpolate among the nearest training rows."""
        if hasattr(self.transformer, "transform"):
            return _to_dense(self.transformer.transform(rows))
        neighbors, distances = self._row_index.nearest(INTERPOLATION_NEIGHBORS, rows)
        weights = 1 / np.maximum(distances, 1e-9)
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("uk,ukd->ud", weights, self.embedding[neighbors]))

    @cached_property
    def _row_index(self) -> NeighborIndex:
        from tastemap.manifold.neighbors import NeighborIndex

        return NeighborIndex(self.build_rows(self.training_ratings))


def _iter_setting_fields(template: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the pydantic (type, default) of each parameter that becomes a setting."""
    for name, value in template.get_params(deep=False).items():
        value = value.item() if isinstance(value, np.generic) else value
        if name == "n_components" and value in (None, "auto"):
            value = DEFAULT_COMPONENTS
        if name in ("n_components", "n_neighbors") and isinstance(value, int):
            yield name, (Components if name == "n_components" else Neighbors, value)
        elif name not in EXCLUDED_PARAMETERS and not name.startswith("_") and _is_scalar(value):
            yield name, (bool | int | float | str | None, value)


def _is_scalar(value: object) -> bool:
    return isfinite(value) if isinstance(value, float) else isinstance(value, int | str | None)


def _has_input_tag(estimator: Any, tag: str) -> bool:
    from sklearn.utils import get_tags

    return hasattr(estimator, "__sklearn_tags__") and getattr(get_tags(estimator).input_tags, tag)


def _to_dense(points: Any) -> Floats:
    return np.asarray(points.toarray() if hasattr(points, "toarray") else points, np.float64)
