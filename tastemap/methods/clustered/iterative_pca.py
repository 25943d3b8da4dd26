"""PCA with iterative imputation, which needs no gauge set (after Kim and Yum 2005)."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.base import Pairs, Queries
from tastemap.methods.clustered.base import Clustered, ClusteredSettings, Clustering
from tastemap.methods.factorization.base import multiply_pairs
from tastemap.methods.linalg.svd import (
    SparsePlusLowRank,
    measure_orthogonality_loss,
    pad_rows,
    refine_svd,
)
from tastemap.methods.rows import build_user_rows, get_training_rows, normalize_rows
from tastemap.methods.settings import Components, Search
from tastemap.ratings.table import Ratings

VALIDATION_FRACTION = 0.1
EARLY_STOPPING_ROUNDS = 2
TOLERANCE = 1e-4
"""The smallest relative decrease of the validation error that counts as an improvement."""


class IterativePcaSettings(ClusteredSettings):
    n_components: Components = 6
    clustering: Clustering = "kmeans"
    n_clusters: Annotated[int, Field(ge=1, description="Clusters for k-means."), Search(2, 100)] = (
        16
    )
    max_refills: Annotated[int, Field(ge=1, description="Maximum rounds of imputation.")] = 30
    rebuild: Annotated[
        bool, Field(description="Predict from the imputed matrix, not from cluster means.")
    ] = False


class IterativePca(Clustered[IterativePcaSettings]):
    """Repeatedly imputes the missing residuals from their rank-k SVD, then clusters the scores U S.

    Clicks have no missing values, so their unit rows are projected once.
    """

    Settings = IterativePcaSettings

    @limit_blas_to_one_thread()
    def fit_projection(self) -> None:
        ratings = self.ratings
        user_count, item_count = ratings.shape
        rank = self.limit_setting("n_components", min(ratings.shape))
        rng = np.random.default_rng(self.seed)
        if ratings.feedback == "clicks":
            initial_v = rng.standard_normal((item_count, rank))
            self.basis = refine_svd(get_training_rows(ratings), initial_v, iterations=10)[2]
            return
        residuals = self.compute_residuals(ratings)
        validation_mask = rng.random(len(ratings)) < VALIDATION_FRACTION
        validation_pairs = ratings.user[validation_mask], ratings.item[validation_mask]
        targets = residuals[validation_mask]
        train_mask = ~validation_mask
        indptr = np.append(0, np.cumsum(train_mask)).astype(np.int32)[ratings.indptr]
        train = csr_array((residuals[train_mask], ratings.item[train_mask], indptr), ratings.shape)

        initial_v = refine_svd(train, rng.standard_normal((item_count, rank)), iterations=3)[2]
        rounds = _iterate_imputation(train, np.zeros((user_count, rank)), initial_v)
        best_error = np.inf
        for iteration, factors in enumerate(islice(rounds, self.settings.max_refills), 1):
            error = np.square(multiply_pairs(*factors, *validation_pairs) - targets).sum()
            if error < best_error * (1 - TOLERANCE):
                best_error = error
                best_factors = factors
                self.n_iterations = iteration
            elif iteration >= self.n_iterations + EARLY_STOPPING_ROUNDS:
                break
        self.notes["refills"] = self.n_iterations
        # A last round includes the validation ratings.
        self.basis = next(_iterate_imputation(ratings.matrix(residuals), *best_factors))[1]

    def place(self, histories: Ratings) -> Floats:
        """Run as many rounds of imputation as the fit did, with V fixed."""
        if self.ratings.feedback == "clicks":
            return np.asarray(build_user_rows(histories, self.biases) @ self.basis)
        residuals = self.compute_residuals(histories)
        scores = histories.matrix(residuals) @ self.basis
        for _ in range(self.n_iterations - 1):
            reconstruction = multiply_pairs(scores, self.basis, histories.user, histories.item)
            scores += histories.matrix(residuals - reconstruction) @ self.basis
        return np.asarray(scores)

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        if not self.settings.rebuild:
            return super().rate(queries, pairs)
        reconstruction = multiply_pairs(queries.coordinates, self.basis, pairs.user, pairs.item)
        return np.asarray(self.compute_baseline(queries, pairs) + reconstruction)

    def item_coordinates(self) -> Floats:
        return normalize_rows(self.basis)

    def compute_orthogonality_loss(self) -> float:
        return measure_orthogonality_loss(self.basis)

    def absorb(self, before: Self, changed: Ints) -> None:
        self.basis = pad_rows(self.basis, len(self.ratings.items))
        super().absorb(before, changed)


def _iterate_imputation(
    observed: Sparse, scores: Floats, basis: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield U S and V after each round.

    The imputed values change little in a round, so one step of subspace iteration is enough.
    """
    users = np.repeat(np.arange(observed.shape[0], dtype=np.int32), np.diff(observed.indptr))
    errors = observed.copy()
    while True:
        errors.data = observed.data - multiply_pairs(scores, basis, users, observed.indices)
        u, s, basis = refine_svd(SparsePlusLowRank(errors, scores, basis), basis)
        scores = u * s
        yield scores, basis
