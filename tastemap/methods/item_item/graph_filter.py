"""A low-pass filter on the item graph, after GF-CF (Shen and others 2021)."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.base import Queries
from tastemap.methods.linalg.item_products import (
    gather_submatrix,
    multiply_dense,
    multiply_top_k,
    replace_rows,
    scale_matrix,
    subtract_product,
)
from tastemap.methods.linalg.item_svd import compute_item_svd, normalize_by_degree
from tastemap.methods.ranking_method import (
    AutoComponents,
    RankingMethod,
    RankingSettings,
    choose_rank,
)
from tastemap.methods.rows import normalize_rows
from tastemap.methods.settings import Search
from tastemap.ratings.table import Ratings

USER_EXPONENT = 0.3
ITEM_DAMPING = 5.0
"""Added to the item degrees, so that a few isolated events do not form an eigenvector."""
RESPONSE_EXPONENT = 0.25
"""Applied to the leading eigenvalues: 0 gives an ideal low-pass filter, and 1 gives P itself."""


class GraphFilterSettings(RankingSettings):
    n_components: AutoComponents = None
    n_neighbors: Annotated[int, Field(ge=1, description="Edges kept for each item.")] = 300
    gain: Annotated[
        float,
        Field(gt=0, description="Amplification of the smallest eigenvalue kept."),
        Search(0.8, 4),
    ] = 1.6
    popularity: Annotated[
        float,
        Field(ge=0, le=1, description="The exponent b of the item degrees."),
        Search(0.1, 0.6),
    ] = 0.3


class GraphFilter(RankingMethod[GraphFilterSettings]):
    """score(u, ·) = x(u) D^-b [P + V diag(h(μ) - μ) V'] D^b.

    P = N'N, where N is X normalised by its degrees, and D holds the item degrees. The k leading
    eigenvalues μ, with eigenvectors V, become h(μ) = gain μ_k (μ / μ_k)^0.25. The others are
    unchanged.
    """

    Settings = GraphFilterSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: GraphFilterSettings) -> int:
        item_count = len(ratings.items)
        edge_bytes = 16 * item_count * min(settings.n_neighbors, item_count)
        eigenvector_bytes = 24 * item_count * choose_rank(ratings, settings.n_components)
        return super().memory(ratings, settings) + edge_bytes + eigenvector_bytes

    def fit(self) -> Floats:
        rank = choose_rank(self.ratings, self.settings.n_components)
        self.notes["n_components"] = rank
        normalized = self._normalize_matrix()
        singular_values, vectors = compute_item_svd(
            normalized, rank, oversampling=16, iterations=3, seed=self.seed
        )
        # Vectors beyond the numerical rank are arbitrary, and must not be amplified.
        rank = max(int((singular_values > 1e-2 * singular_values[0]).sum()), 1)
        self.eigenvalues = np.maximum(singular_values[:rank] ** 2, 1e-12).astype(np.float32)
        self.eigenvectors = np.ascontiguousarray(vectors[:, :rank])
        self.residual = self._compute_residual_rows(normalized, np.arange(len(self.ratings.items)))
        return self.place(self.ratings)

    def compute_scores(self, queries: Queries) -> Floats:
        user_items = self.build_query_matrix(queries.ratings)
        signal = scale_matrix(user_items, column_scales=1 / self._item_scales)
        low_pass = signal @ self.eigenvectors @ self._filtered_eigenvectors
        scores = multiply_dense(signal, self.residual, out=low_pass)
        scores *= self._item_scales
        return scores

    def compute_item_weights(self, history: Ints, history_weights: Floats, items: Ints) -> Floats:
        low_pass = self.eigenvectors[items] * self._response @ self.eigenvectors[history].T
        weights = gather_submatrix(self.residual, history, items).T + low_pass
        return np.asarray(weights * self._item_scales[items, None] / self._item_scales[history])

    def item_coordinates(self) -> Floats:
        return normalize_rows(self.eigenvectors * self.eigenvalues**0.5)

    @limit_blas_to_one_thread()
    def absorb(self, before: Self, changed: Ints) -> None:
        """Recompute the edges of the changed users' items, and fold new items into V."""
        items = self.find_changed_items(before, changed)
        old_count = len(self.eigenvectors)
        normalized = self._normalize_matrix()
        new_vectors = normalized[:, old_count:].T @ normalized[:, :old_count] @ self.eigenvectors
        self.eigenvectors = np.concatenate([self.eigenvectors, new_vectors / self.eigenvalues])
        new_rows = self._compute_residual_rows(normalized, items)
        self.residual = replace_rows(self.residual, items, new_rows)
        super().absorb(before, changed)

    def _normalize_matrix(self) -> Sparse:
        """Update `self.degrees` from the current ratings, and return N."""
        user_items = self.build_training_matrix(self.ratings)
        self.degrees = user_items.sum(axis=0) + np.float32(ITEM_DAMPING)
        user_degrees = np.maximum(user_items.sum(axis=1), 1)
        return normalize_by_degree(user_items, user_degrees, self.degrees, USER_EXPONENT)

    def _compute_residual_rows(self, normalized: Sparse, items: Ints) -> Sparse:
        """Return the rows `items` of P - V diag(μ) V', on each item's strongest edges only."""
        edges = multiply_top_k(normalized.T.tocsr()[items], normalized, self.settings.n_neighbors)
        subtract_product(edges, self.eigenvectors[items] * self.eigenvalues, self.eigenvectors)
        return edges

    @cached_property
    def _item_scales(self) -> Floats:
        """The diagonal of D^b."""
        return np.asarray(self.degrees**self.settings.popularity)

    @cached_property
    def _response(self) -> Floats:
        """The frequency response h(μ)."""
        smallest = self.eigenvalues[-1]
        relative_response = (self.eigenvalues / smallest) ** RESPONSE_EXPONENT
        return np.asarray(self.settings.gain * smallest * relative_response)

    @cached_property
    def _filtered_eigenvectors(self) -> Floats:
        """diag(h(μ)) V'."""
        return np.ascontiguousarray((self.eigenvectors * self._response).T)
