"""The SVD of the mean-imputed matrix (Sarwar, Karypis, Konstan and Riedl 2000), and fold-in."""

from functools import cached_property
from typing import Self

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.base import Queries
from tastemap.methods.factorization.base import FactorModel, FactorSettings
from tastemap.methods.linalg.svd import (
    SparsePlusLowRank,
    SvdFactors,
    compute_truncated_svd,
    measure_orthogonality_loss,
    pad_rows,
    refine_svd,
)
from tastemap.methods.rows import normalize_rows
from tastemap.methods.settings import Components
from tastemap.ratings.table import Ratings


class SvdSettings(FactorSettings):
    n_components: Components = 14


class Svd(FactorModel[SvdSettings]):
    """r(u, i) = mean(u) + (U S V')[u, i].

    U S V' is the best rank-k fit to the ratings, imputed with item means and centred on user means.
    A user's coordinates are their row of U. For clicks, all the means are 0, which makes this
    PureSVD (Cremonesi, Koren and Turrin 2010).
    """

    Settings = SvdSettings

    def fit(self) -> Floats:
        self.item_means = _compute_item_means(self.ratings)
        operator = self.build_imputed_matrix(self.ratings).to_operator()
        return self.set_factors(
            compute_truncated_svd(operator, self.settings.n_components, self.seed)
        )

    def set_factors(self, factors: SvdFactors) -> Floats:
        """Store S and V, truncated to the numerical rank, and return U."""
        u, s, v = factors
        rounding_error = 1e-12 * np.sqrt(len(u) * len(v)) * np.abs(self.item_means).max()
        rank = int((s > max(rounding_error, 1e-7 * s.max(initial=0))).sum())
        self.notes.pop("n_components", None)
        self.limit_setting("n_components", rank)
        self.singular_values = s[:rank]
        self.basis = np.ascontiguousarray(v[:, :rank])
        return np.ascontiguousarray(u[:, :rank])

    def build_imputed_matrix(self, ratings: Ratings) -> SparsePlusLowRank:
        observed = ratings.matrix(ratings.value - self.item_means[ratings.item])
        return SparsePlusLowRank(observed, *self.build_imputation_factors(ratings))

    def build_imputation_factors(self, ratings: Ratings) -> tuple[Floats, Floats]:
        """Return user and item factors whose product is item mean - user mean."""
        users = np.column_stack([np.ones(len(ratings.users)), -self.compute_user_means(ratings)])
        items = np.column_stack([self.item_means, np.ones(len(self.item_means))])
        return users, items

    def compute_user_means(self, ratings: Ratings) -> Floats:
        if self.ratings.feedback == "clicks":
            return np.zeros(len(ratings.users))
        means = ratings.matrix().sum(axis=1) / np.maximum(ratings.user_counts, 1)
        return np.where(ratings.user_counts, means, self.biases.mean)

    @cached_property
    def _projection(self) -> Floats:
        return _compute_projection(self.basis, self.singular_values)

    def place(self, histories: Ratings) -> Floats:
        return self.build_imputed_matrix(histories) @ self._projection

    def compute_user_factors(self, queries: Queries) -> Floats:
        return np.column_stack([queries.coordinates, self.compute_user_means(queries.ratings)])

    def compute_item_factors(self) -> Floats:
        return np.column_stack([self.basis * self.singular_values, np.ones(len(self.basis))])

    def item_coordinates(self) -> Floats:
        if not len(self.singular_values):
            return super().item_coordinates()
        return normalize_rows(self.basis)

    def compute_orthogonality_loss(self) -> float:
        return measure_orthogonality_loss(self.coordinates, self.basis)

    def absorb(self, before: Self, changed: Ints) -> None:
        """Recompute the means, and run two steps of subspace iteration from the old V."""
        self.item_means = _compute_item_means(self.ratings)
        item_count = len(self.item_means)
        rank = min(self.settings.n_components, *self.ratings.shape)
        rng = np.random.default_rng(self.seed)
        extra_columns = rng.standard_normal((item_count, rank - len(self.singular_values)))
        initial_v = np.hstack([pad_rows(self.basis, item_count), extra_columns])
        factors = refine_svd(self.build_imputed_matrix(self.ratings), initial_v, iterations=2)
        self.coordinates = self.set_factors(factors)

    def extend_means(self, histories: Ratings) -> None:
        """Append the means of the items that only `histories` have rated."""
        new_means = _compute_item_means(histories)[len(self.item_means) :]
        self.item_means = np.append(self.item_means, new_means)


class SvdFoldIn(Svd):
    """`Svd` with fold-in updates (Sarwar, Karypis, Konstan and Riedl 2002).

    A new row r gets r V / S, and a new column c gets c U / S. S and the old rows of V are fixed.
    """

    @limit_blas_to_one_thread()
    def absorb(self, before: Self, changed: Ints) -> None:
        histories = self.ratings.take_users(changed)
        old_count = len(self.basis)
        self.extend_means(histories)
        rows = self.build_imputed_matrix(histories)
        self.set_coordinates(changed, rows @ pad_rows(before._projection, len(self.item_means)))
        if old_count < len(self.item_means):
            projection = _compute_projection(self.coordinates, self.singular_values)
            users, items = self.build_imputation_factors(self.ratings)
            columns = items @ (users.T @ projection) + rows.sparse.T @ projection[changed]
            self.basis = np.vstack([self.basis, columns[old_count:]])


def _compute_item_means(ratings: Ratings) -> Floats:
    if ratings.feedback == "clicks":
        return np.zeros(len(ratings.items))
    totals = np.bincount(ratings.item, ratings.value, len(ratings.items))
    return np.asarray(totals / np.maximum(ratings.item_counts, 1))


def _compute_projection(basis: Floats, singular_values: Floats) -> Floats:
    """Return V / S, or its least-squares equivalent if fold-in has made V non-orthonormal."""
    return np.asarray(basis @ np.linalg.pinv(basis.T @ basis, hermitian=True) / singular_values)
