"""Item-based nearest neighbours (Sarwar and others 2001), with a shrunk cosine."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.base import Queries
from tastemap.methods.linalg.item_products import (
    gather_submatrix,
    multiply_dense,
    multiply_top_k,
    replace_rows,
    scale_matrix,
)
from tastemap.methods.ranking_method import RankingMethod, RankingSettings
from tastemap.methods.settings import Search
from tastemap.ratings.table import Ratings


class ItemKnnSettings(RankingSettings):
    n_neighbors: Annotated[
        int, Field(ge=1, description="Similar items kept for each item."), Search(10, 500)
    ] = 100
    shrinkage: Annotated[
        float, Field(ge=0, description="Added to the cosine's denominator."), Search(1, 500)
    ] = 20.0


class ItemKnn(RankingMethod[ItemKnnSettings]):
    """score(u, j) = Σ x(u, i) sim(i, j), over the user's items i that are among j's nearest.

    sim(i, j) = X(i)·X(j) / (|X(i)| |X(j)| + shrinkage).
    """

    Settings = ItemKnnSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: ItemKnnSettings) -> int:
        item_count = len(ratings.items)
        neighbor_bytes = 24 * item_count * min(settings.n_neighbors, item_count)
        return super().memory(ratings, settings) + neighbor_bytes

    def fit(self) -> Floats:
        self.neighbors = self._compute_similarities(np.arange(len(self.ratings.items)))
        return self.place(self.ratings)

    def compute_scores(self, queries: Queries) -> Floats:
        return multiply_dense(self.build_query_matrix(queries.ratings), self._neighbors_transposed)

    def compute_item_weights(self, history: Ints, history_weights: Floats, items: Ints) -> Floats:
        return gather_submatrix(self.neighbors, items, history)

    def compute_item_similarity(self, rows: Ints) -> Floats:
        similarity = self.neighbors[rows].toarray()
        return np.where(similarity > 0, similarity, -np.inf)

    def absorb(self, before: Self, changed: Ints) -> None:
        """Recompute the neighbours of the changed users' items."""
        items = self.find_changed_items(before, changed)
        self.neighbors = replace_rows(self.neighbors, items, self._compute_similarities(items))
        super().absorb(before, changed)

    @cached_property
    def _neighbors_transposed(self) -> Sparse:
        return self.neighbors.T.tocsr()

    def _compute_similarities(self, items: Ints) -> Sparse:
        user_items = self.build_training_matrix(self.ratings)
        inverse_norms = np.maximum(user_items.power(2).sum(axis=0), 1e-12) ** -0.5
        user_items = scale_matrix(user_items, column_scales=inverse_norms)
        shrinkage = np.append(self.settings.shrinkage * inverse_norms[items], inverse_norms)
        # An item is also its own neighbour, which matters when lists may contain repeats.
        k = self.settings.n_neighbors + 1
        return multiply_top_k(user_items.T.tocsr()[items], user_items, k, shrinkage)
