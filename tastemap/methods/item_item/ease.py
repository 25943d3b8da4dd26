"""EASE: a linear autoencoder with a zero diagonal (Steck 2019). It only ranks."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from scipy.sparse import eye_array

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.base import Queries
from tastemap.methods.item_item.ease_blocks import WEIGHTS_PER_ITEM, BlockSolution
from tastemap.methods.item_item.ease_exact import DualSolution, PrimalSolution
from tastemap.methods.linalg.item_products import scale_matrix
from tastemap.methods.ranking_method import RankingMethod, RankingSettings
from tastemap.methods.settings import Search
from tastemap.ratings.table import Ratings


class EaseSettings(RankingSettings):
    regularization: Annotated[
        float,
        Field(ge=0.01, description="The penalty, over the square root of the number of ratings."),
        Search(0.03, 3),
    ] = 0.12
    dropout: Annotated[
        float,
        Field(ge=0, lt=1, description="Adds a penalty that grows with an item's ratings."),
        Search(0.1, 0.9),
    ] = 0.6
    user_damping: Annotated[
        float, Field(ge=0, le=1, description="A user's weight is their degree to minus this power.")
    ] = 0.3
    item_damping: Annotated[
        float, Field(ge=0, le=1, description="How strongly popular items' scores are reduced.")
    ] = 0.2
    max_size: Annotated[
        int, Field(ge=1, description="The dimension of the largest matrix to invert.")
    ] = 4000


class Ease(RankingMethod[EaseSettings]):
    """score(u, ·) = x(u) B, where B minimises |X - X B|² + Σ λ(i) |B(i, ·)|² with a zero diagonal.

    λ(i) = penalty + |X(i)|² dropout / (1 - dropout). Scaling the columns of X makes λ uniform.
    The rows of X are weighted first, and B(i, j) is then multiplied by (λ(i) / λ(j))^item_damping.
    """

    Settings = EaseSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: EaseSettings) -> int:
        gram_size = min(ratings.shape)
        if gram_size > settings.max_size:
            return super().memory(ratings, settings) + 64 * WEIGHTS_PER_ITEM * len(ratings.items)
        return super().memory(ratings, settings) + 12 * gram_size**2

    @limit_blas_to_one_thread()
    def fit(self) -> Floats:
        ratings = self.ratings
        settings = self.settings
        user_count, item_count = ratings.shape
        user_items = self._build_weighted_matrix(ratings)
        mean_weight = np.mean(ratings.user_counts[ratings.user] ** -settings.user_damping)
        self.penalty = float(settings.regularization * len(ratings) ** 0.5 * mean_weight)
        self.item_scales = self._compute_item_scales(user_items)
        user_items = scale_matrix(user_items, column_scales=self.item_scales)
        self.solution: PrimalSolution | DualSolution | BlockSolution
        if min(user_count, item_count) > settings.max_size:
            self.solution = BlockSolution.fit(user_items, self.penalty, settings.max_size)
            self.notes["approximate"] = "solved in blocks"
        elif user_count < item_count:
            self.solution = DualSolution.fit(user_items, self.penalty)
        else:
            self.solution = PrimalSolution.fit(user_items, self.penalty)
        return self.place(ratings)

    def compute_scores(self, queries: Queries) -> Floats:
        return self._multiply_weights(self.build_query_matrix(queries.ratings))

    def compute_item_weights(self, history: Ints, history_weights: Floats, items: Ints) -> Floats:
        weights = self.solution.compute_item_weights(history, items)
        return np.asarray(weights * self._damped_scales[history] / self._damped_scales[items, None])

    @limit_blas_to_one_thread()
    def compute_item_similarity(self, rows: Ints) -> Floats:
        """Return those rows of B: each item's contribution to the scores of the others."""
        similarity = self._multiply_weights(eye_array(len(self.item_scales), format="csr")[rows])
        return np.where(similarity != 0, similarity, -np.inf)

    @limit_blas_to_one_thread()
    def absorb(self, before: Self, changed: Ints) -> None:
        """Update an inverse exactly, or solve the affected blocks again. The penalties are kept."""
        user_count, item_count = self.ratings.shape
        max_size = self.settings.max_size
        user_items = self._build_weighted_matrix(self.ratings)
        new_scales = self._compute_item_scales(user_items)[len(self.item_scales) :]
        self.item_scales = np.append(self.item_scales, new_scales)
        user_items = scale_matrix(user_items, column_scales=self.item_scales)
        if isinstance(self.solution, BlockSolution):
            items = self.find_changed_items(before, changed)
            self.solution = self.solution.solve_items(user_items, items, self.penalty, max_size)
        elif isinstance(self.solution, PrimalSolution) and item_count <= max_size:
            existing_users = changed[changed < len(before.coordinates)]
            old_rows = self._build_weighted_matrix(before.ratings.take_users(existing_users))
            old_rows.resize(old_rows.shape[0], item_count)
            old_rows = scale_matrix(old_rows, column_scales=self.item_scales)
            self.solution = self.solution.replace_users(old_rows, user_items[changed], self.penalty)
        elif isinstance(self.solution, DualSolution) and user_count <= max_size:
            self.solution = self.solution.replace_users(user_items, changed, self.penalty)
        else:
            self.notes["refitted_at_users"] = user_count
            self.fit()
        super().absorb(before, changed)

    def _multiply_weights(self, histories: Sparse) -> Floats:
        scaled_histories = scale_matrix(histories, column_scales=self._damped_scales)
        scores = self.solution.compute_scores(scaled_histories)
        scores /= self._damped_scales
        return scores

    def _build_weighted_matrix(self, ratings: Ratings) -> Sparse:
        user_scales = np.maximum(ratings.user_counts, 1) ** (-self.settings.user_damping / 2)
        return scale_matrix(self.build_training_matrix(ratings), user_scales)

    def _compute_item_scales(self, user_items: Sparse) -> Floats:
        """Return √(penalty / λ(i))."""
        odds = self.settings.dropout / (1 - self.settings.dropout)
        return np.asarray((1 + odds * user_items.power(2).sum(axis=0) / self.penalty) ** -0.5)

    @cached_property
    def _damped_scales(self) -> Floats:
        return np.asarray(self.item_scales ** (1 - 2 * self.settings.item_damping))
