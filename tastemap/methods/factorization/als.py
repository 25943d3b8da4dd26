"""Biased matrix factorisation by alternating least squares."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.base import Queries
from tastemap.methods.factorization.base import FactorModel, FactorSettings
from tastemap.methods.linalg.ridge import solve_ridge_observed
from tastemap.methods.linalg.svd import refine_svd
from tastemap.methods.rows import normalize_rows
from tastemap.methods.settings import Components, Search
from tastemap.ratings.table import Ratings

BIAS_PENALTY = 3.0


class AlsSettings(FactorSettings):
    n_components: Components = 22
    regularization: Annotated[
        float, Field(ge=0.01, description="Penalty on each vector of factors."), Search(1, 40)
    ] = 8.0
    regularization_per_rating: Annotated[
        float, Field(ge=0, description="What each rating adds to that penalty."), Search(0.005, 0.3)
    ] = 0.05
    n_epochs: Annotated[int, Field(ge=1, description="Passes over users and items.")] = 8


class Als(FactorModel[AlsSettings]):
    """r(u, i) = mean + s (b(u) + b(i) + p(u)·q(i)).

    s is the root mean square of the bias residuals, so one penalty suits every rating scale. A
    user's coordinates are p(u) followed by b(u), from one ridge regression on their rated items.
    """

    Settings = AlsSettings

    def fit(self) -> Floats:
        ratings = self.ratings
        rank = self.limit_setting("n_components", min(ratings.shape))
        residuals = self.biases.compute_residuals(ratings)
        self.residual_scale = compute_residual_scale(residuals, ratings)
        # Starting from the residuals' SVD takes about half the epochs of a random start.
        scaled_residuals = ratings.matrix(residuals / self.residual_scale)
        initial_factors = initialize_factors(scaled_residuals, rank, self.seed)
        self.item_factors = np.column_stack(
            [initial_factors, self.biases.item / self.residual_scale]
        )
        user_items = self._standardize_ratings(ratings)
        item_users = user_items.T.tocsr()
        for _ in range(self.settings.n_epochs):
            user_factors = self._solve_factors(user_items, self.item_factors)
            self.item_factors = self._solve_factors(item_users, user_factors)
        return self._solve_factors(user_items, self.item_factors)

    def _standardize_ratings(self, ratings: Ratings) -> Sparse:
        values = (ratings.value - self.biases.mean) / self.residual_scale
        return ratings.matrix(values.astype(np.float32))

    def _solve_factors(self, matrix: Sparse, column_factors: Floats) -> Floats:
        """Return each row's factors and bias, given the factors and biases of the columns."""
        settings = self.settings
        features = column_factors.copy()
        features[:, -1] = 1
        counts = np.diff(matrix.indptr)[:, None]
        penalties = np.empty((len(counts), features.shape[1]), np.float32)
        penalties[:] = settings.regularization + settings.regularization_per_rating * counts
        penalties[:, -1] = BIAS_PENALTY
        return solve_ridge_observed(matrix, features, column_factors[:, -1], penalties)[0]

    def place(self, histories: Ratings) -> Floats:
        return self._solve_factors(self._standardize_ratings(histories), self.item_factors)

    def compute_user_factors(self, queries: Queries) -> Floats:
        return np.column_stack([queries.coordinates, np.ones(len(queries))])

    def compute_item_factors(self) -> Floats:
        factors = self.residual_scale * self.item_factors.astype(np.float64)
        bias_scale = np.full(len(factors), self.residual_scale)
        return np.column_stack([factors[:, :-1], bias_scale, self.biases.mean + factors[:, -1]])

    def item_coordinates(self) -> Floats:
        return normalize_rows(self.item_factors[:, :-1])

    def absorb(self, before: Self, changed: Ints) -> None:
        """Fold in the changed users, and any new items from them. Existing items are unchanged."""
        old_count = len(self.item_factors)
        user_items = self._standardize_ratings(self.ratings.take_users(changed))
        if old_count < user_items.shape[1]:
            user_factors = self._solve_factors(user_items[:, :old_count], self.item_factors)
            new_factors = self._solve_factors(user_items[:, old_count:].T.tocsr(), user_factors)
            self.item_factors = np.vstack([self.item_factors, new_factors])
        self.set_coordinates(changed, self._solve_factors(user_items, self.item_factors))


def compute_residual_scale(residuals: Floats, ratings: Ratings) -> float:
    """Return the residuals' root mean square, or 1 if they are only rounding error."""
    rms = float(np.sqrt(residuals @ residuals / len(residuals)))
    return rms if rms > 1e-12 * max(map(abs, ratings.scale)) else 1.0


def initialize_factors(matrix: Sparse, rank: int, seed: int) -> Floats:
    """Return an approximation of V √S, as initial factors for the columns of `matrix`."""
    initial_v = np.random.default_rng(seed).standard_normal((matrix.shape[1], rank), np.float32)
    _, s, v = refine_svd(matrix.astype(np.float32), initial_v, iterations=3)
    return np.asarray(v * np.sqrt(s))
