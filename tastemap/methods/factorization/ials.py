"""Implicit ALS: weighted least squares over all entries (Hu, Koren and Volinsky 2008)."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.base import Queries
from tastemap.methods.linalg.conjugate_gradient import diagonalize_gram, solve_rows
from tastemap.methods.linalg.svd import pad_rows
from tastemap.methods.ranking_method import (
    AutoComponents,
    RankingMethod,
    RankingSettings,
    choose_rank,
)
from tastemap.methods.rows import normalize_rows
from tastemap.methods.settings import Search
from tastemap.ratings.table import Ratings

CG_ITERATIONS_PER_EPOCH = 2
"""The fixed factors change in the next half-epoch, so an exact solve would be wasted."""
CG_ITERATIONS_TO_CONVERGE = 50


class IalsSettings(RankingSettings):
    n_components: AutoComponents = None
    confidence: Annotated[
        float,
        Field(gt=0, description="Alpha, times the square root of the matrix's density."),
        Search(0.2, 5),
    ] = 1.0
    regularization: Annotated[
        float,
        Field(ge=0.01, description="The penalty, relative to alpha and the ratings per row."),
        Search(2, 20),
    ] = 7.0
    n_epochs: Annotated[int, Field(ge=1, description="Passes over the users and the items.")] = 6


class Ials(RankingMethod[IalsSettings]):
    """score(u, i) = p(u)·q(i), minimising Σ (1 + alpha |x|) ([x > 0] - p·q)² + λ (|P|² + |Q|²)."""

    Settings = IalsSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: IalsSettings) -> int:
        rank = choose_rank(ratings, settings.n_components)
        return super().memory(ratings, settings) + 8 * rank * (sum(ratings.shape) + 2 * rank)

    @limit_blas_to_one_thread()
    def fit(self) -> Floats:
        ratings = self.ratings
        settings = self.settings
        user_count, item_count = ratings.shape
        rank = choose_rank(ratings, settings.n_components)
        ratings_per_row = len(ratings) / (user_count * item_count) ** 0.5
        self.alpha = settings.confidence / ratings.density**0.5
        self.penalty = settings.regularization * self.alpha**0.5 * ratings_per_row**0.25
        self.notes |= {"n_components": rank, "alpha": self.alpha, "penalty": self.penalty}

        user_items = self._build_confidence_matrix(ratings)
        item_users = user_items.T.tocsr()
        users = np.zeros((user_count, rank), np.float32)
        items = np.random.default_rng(self.seed).standard_normal((item_count, rank), np.float32)
        items *= 0.1 / rank**0.5
        for _ in range(settings.n_epochs):
            for matrix, fixed, free in (user_items, items, users), (item_users, users, items):
                diagonal = diagonalize_gram(fixed, free) + self.penalty
                solve_rows(matrix, fixed, diagonal, free, CG_ITERATIONS_PER_EPOCH)
        self.item_factors = items
        self.diagonal = diagonalize_gram(items, users) + self.penalty
        return solve_rows(user_items, items, self.diagonal, users, CG_ITERATIONS_TO_CONVERGE)

    def place(self, histories: Ratings) -> Floats:
        user_items = self._build_confidence_matrix(histories)
        return _fold_in_rows(user_items, self.item_factors, self.diagonal)

    def compute_scores(self, queries: Queries) -> Floats:
        return np.asarray(queries.coordinates @ self._item_factors_transposed)

    def compute_item_weights(self, history: Ints, history_weights: Floats, items: Ints) -> Floats:
        """Return q(j)' A⁻¹ q(i), scaled by confidence, where A is this user's system matrix."""
        history_factors = self.item_factors[history]
        target_factors = self.item_factors[items]
        confidence = self.alpha * np.abs(history_weights)
        if len(history) < len(self.diagonal):  # The Woodbury identity gives a smaller system.
            preconditioned = history_factors / self.diagonal
            system = preconditioned @ history_factors.T * confidence
            system[np.diag_indices(len(history))] += 1
            weights = np.linalg.solve(system, preconditioned @ target_factors.T).T
        else:
            system = np.diag(self.diagonal) + history_factors.T * confidence @ history_factors
            weights = np.linalg.solve(system, target_factors.T).T @ history_factors.T
        divisors = np.where(history_weights > 0, history_weights, np.inf)
        return np.asarray(weights * (1 + confidence) / divisors)

    def item_coordinates(self) -> Floats:
        return normalize_rows(self.item_factors)

    @limit_blas_to_one_thread()
    def absorb(self, before: Self, changed: Ints) -> None:
        """Fold in the changed users, then new items, then the users again."""
        old_count = len(before.ratings.items)
        self.item_factors = pad_rows(self.item_factors, len(self.ratings.items))
        super().absorb(before, changed)
        if len(self.ratings.items) > old_count:
            item_users = self._build_confidence_matrix(self.ratings)[:, old_count:].T.tocsr()
            # Both arrays are copies by now, so they can be rotated in place.
            users = self.coordinates
            items = self.item_factors
            diagonal = diagonalize_gram(users, items) + self.penalty
            items[old_count:] = _fold_in_rows(item_users, users, diagonal)
            self.diagonal = diagonalize_gram(items, users) + self.penalty
            super().absorb(before, changed)

    @cached_property
    def _item_factors_transposed(self) -> Floats:
        return np.ascontiguousarray(self.item_factors.T)

    def _build_confidence_matrix(self, ratings: Ratings) -> Sparse:
        return self.build_query_matrix(ratings) * np.float32(self.alpha)


def _fold_in_rows(matrix: Sparse, fixed: Floats, diagonal: Floats) -> Floats:
    factors = np.zeros((matrix.shape[0], fixed.shape[1]), np.float32)
    return solve_rows(matrix, fixed, diagonal, factors, CG_ITERATIONS_TO_CONVERGE)
