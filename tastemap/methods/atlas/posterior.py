"""The fitted item parameters, and the Gaussian posterior of a user's factors given a history."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import split_blocks
from tastemap.ratings.table import Ratings

IMPLICIT_SHRINKAGE = 10.0
"""With this many items in a history, its implicit term is shrunk halfway to zero."""
NOISE_SHRINKAGE = 10.0
"""With this many ratings, a user's noise variance is shrunk halfway to the prior."""
PAIRS_PER_BLOCK = 16_384
RATINGS_PER_BATCH = 8_192


@dataclass(frozen=True, eq=False)
class Posterior:
    """r(u, i) = item_means(i) + p(u)·item_factors(i) + noise, in the units of the ratings."""

    mean: float
    std: float
    """The ratings' standard deviation, or 1 if it is zero."""
    noise_std: float
    """The noise's standard deviation over all the ratings."""
    item_means: Floats
    item_factors: Floats
    implicit_factors: Floats
    """What having rated each item adds to a user's prior mean, as in SVD++."""
    noise_variance: Floats
    """The noise variance of each item's ratings."""
    item_variance: Floats
    """The predictive variance due to uncertainty in each item's mean and factors."""
    prior_variance: Floats
    """The variance of each user factor around its prior mean."""
    implicit_variance: Floats
    """The variance of the prior mean across users."""
    noise_scale: float

    def fold_in_users(self, histories: Ratings) -> Floats:
        """Return each user's posterior mean."""
        user_factors = np.empty((len(histories.users), len(self.prior_variance)))
        for rows, _, _, precision, rhs in self._build_systems(histories):
            user_factors[rows] = np.linalg.solve(precision, rhs[..., None])[..., 0]
        return user_factors

    def predict_ratings(self, user_factors: Floats, user: Ints, item: Ints) -> Floats:
        predicted = self.item_means[item]
        for block in split_blocks(len(item), PAIRS_PER_BLOCK):
            predicted[block] += np.vecdot(user_factors[user[block]], self.item_factors[item[block]])
        return predicted

    def predict_std(
        self, histories: Ratings, user_factors: Floats, user: Ints, item: Ints
    ) -> Floats:
        """Return the predictive standard deviation of each pair. `user` must be sorted."""
        indptr = np.searchsorted(user, np.arange(len(user_factors) + 1))
        variances = np.empty(len(item))
        for rows, indices, mask, precision, _ in self._build_systems(histories):
            covariances = np.linalg.inv(precision)
            rated = histories.item[indices]
            residuals = histories.value[indices] - self.item_means[rated]
            residuals -= np.matvec(self.item_factors[rated], user_factors[rows])
            squared_errors = residuals**2 + self._compute_factor_variance(rated, covariances)
            error_sums = np.vecdot(squared_errors / self.noise_variance[rated], mask)
            noise_ratios = (error_sums + NOISE_SHRINKAGE) / (mask.sum(axis=1) + NOISE_SHRINKAGE)
            for row, covariance, noise_ratio in zip(rows, covariances, noise_ratios, strict=True):
                pairs = slice(indptr[row], indptr[row + 1])
                variances[pairs] = self._compute_factor_variance(item[pairs], covariance)
                variances[pairs] += noise_ratio * self.noise_variance[item[pairs]]
        return np.asarray(np.sqrt(variances + self.item_variance[item]))

    def compute_prior(self, items: Ints, mask: Floats) -> tuple[Floats, Floats]:
        """Return a user prior's natural parameters: diagonal precision, precision times mean."""
        shrunk_count = mask.sum(axis=-1, keepdims=True) + IMPLICIT_SHRINKAGE
        precision = 1 / (
            self.prior_variance + self.implicit_variance * (IMPLICIT_SHRINKAGE / shrunk_count)
        )
        return precision, precision * np.vecmat(mask, self.implicit_factors[items]) / shrunk_count

    def compute_observation_variance(self, items: Ints) -> Floats:
        """Return the likelihood variance of a rating of each item."""
        return np.asarray(self.noise_scale * self.noise_variance[items] + self.item_variance[items])

    def _build_systems(
        self, histories: Ratings
    ) -> Iterator[tuple[Ints, Ints, Floats, Floats, Floats]]:
        """Yield each batch of `pad_rows`, with its users' precision and precision times mean."""
        for rows, indices, mask in pad_rows(histories.indptr):
            items = histories.item[indices]
            residuals = histories.value[indices] - self.item_means[items]
            precision, rhs = build_normal_equations(
                self.item_factors[items], mask / self.compute_observation_variance(items), residuals
            )
            prior_precision, prior_rhs = self.compute_prior(items, mask)
            np.einsum("nii->ni", precision)[:] += prior_precision
            yield rows, indices, mask, precision, rhs + prior_rhs

    def _compute_factor_variance(self, items: Ints, covariance: Floats) -> Floats:
        item_factors = self.item_factors[items].astype(np.float64)
        return np.asarray(np.vecdot(item_factors @ covariance, item_factors))


def pad_rows(indptr: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Batch CSR rows of similar length. Yields the rows, their entry indices and a 0/1 mask."""
    if len(indptr) == 2:  # for a single row, grouping would take longer than solving
        indices = np.arange(indptr[0], indptr[1])[None]
        yield np.zeros(1, dtype=np.intp), indices, np.ones(indices.shape, np.float32)
        return
    counts = np.diff(indptr)
    granularity = 2 ** np.maximum(np.frexp(counts)[1] - 2, 0)
    widths = -(-counts // granularity) * granularity
    for width in np.unique(widths):
        same_width = np.flatnonzero(widths == width)
        offsets = np.arange(width)
        for block in split_blocks(len(same_width), RATINGS_PER_BATCH // max(width, 32)):
            rows = same_width[block]
            mask = offsets < counts[rows, None]
            yield rows, indptr[rows, None] + offsets * mask, mask.astype(np.float32)


def build_normal_equations(
    design: Floats, weights: Floats, targets: Floats
) -> tuple[Floats, Floats]:
    """Return D'WD and D'Wt for a stack of weighted least-squares problems."""
    design = design.astype(np.float64, copy=False)
    weighted = (design * weights[..., None]).mT
    return weighted @ design, np.matvec(weighted, targets)
