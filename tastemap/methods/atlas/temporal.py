"""`atlas_time`: a time-varying user bias, as a Gaussian process with exponential kernels."""

from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.atlas.method import Atlas, LinearSettings
from tastemap.methods.atlas.posterior import Posterior
from tastemap.methods.base import Pairs, Queries
from tastemap.ratings.table import Ratings

TIME_SCALES = np.array([20.0, 300.0, 86_400.0, 100 * 86_400.0])
"""The length scale of each kernel, in seconds."""
SEGMENT_LENGTH = 128
"""A longer history is cut into independent segments, so its cost stays linear."""
TRAINING_RATINGS = 30_000
TRAINING_STEPS = 8


@dataclass(frozen=True, eq=False)
class TemporalEffects:
    variances: Floats
    """The variance of each kernel."""
    noise_share: float
    """The fraction of the noise variance that the process leaves unexplained."""

    @classmethod
    def fit(cls, ratings: Ratings, posterior: Posterior, seed: int) -> TemporalEffects:
        """Maximise the marginal likelihood of one segment each from a sample of users."""
        rng = np.random.default_rng(seed)
        users = rng.permutation(len(ratings.users))
        sizes = np.minimum(ratings.user_counts[users], SEGMENT_LENGTH)
        problems = []
        for user in users[np.cumsum(sizes) <= TRAINING_RATINGS]:
            segments = _split_history(ratings, user)
            pairs = segments[rng.integers(len(segments))]
            items = ratings.item[pairs]
            precision, rhs = posterior.compute_prior(items, np.ones(len(pairs)))
            factors = posterior.item_factors[items]
            residuals = ratings.value[pairs] - posterior.item_means[items]
            residuals -= factors @ (rhs / precision)
            noise_kernel = np.diag(posterior.noise_variance[items])
            kernels = np.concatenate([_compute_kernels(ratings.time[pairs]), noise_kernel[None]])
            problems.append((factors / precision @ factors.T, kernels, residuals))

        weights = np.r_[np.full(len(TIME_SCALES), 0.04 * posterior.noise_variance.mean()), 0.8]
        # The time kernels' variances are small relative to the noise, and would converge slowly.
        exponents = np.r_[np.full(len(TIME_SCALES), 2), 1]
        for _ in range(TRAINING_STEPS):
            # At the maximum, each kernel's quadratic form equals its expectation.
            observed, expected = np.full((2, len(weights)), 1e-3 / weights)
            for factor_kernel, kernels, residuals in problems:
                inverse = np.linalg.inv(factor_kernel + np.tensordot(weights, kernels, 1))
                solution = inverse @ residuals
                observed += kernels @ solution @ solution
                expected += np.tensordot(kernels, inverse, 2)
            weights = weights * np.clip(observed / expected, 0.5, 2) ** exponents
            weights[-1] = max(weights[-1], 0.05)
        return cls(weights[:-1], float(weights[-1]))

    def predict_ratings(
        self, posterior: Posterior, histories: Ratings, user: int, item: Ints, time: Floats
    ) -> Floats:
        """Predict one user's ratings at `time`, solving for the factors and the process jointly."""
        segments = _split_history(histories, user)
        rated = histories.item[np.concatenate(segments)]
        diagonal, rhs = posterior.compute_prior(rated, np.ones(len(rated)))
        precision = np.diag(diagonal)
        solutions = []
        for pairs in segments:
            items = histories.item[pairs]
            noise = np.tensordot(self.variances, _compute_kernels(histories.time[pairs]), 1)
            noise += np.diag(self.noise_share * posterior.compute_observation_variance(items))
            factors = posterior.item_factors[items]
            residuals = histories.value[pairs] - posterior.item_means[items]
            solution = np.linalg.solve(noise, np.column_stack([factors, residuals]))
            precision = precision + factors.T @ solution[:, :-1]
            rhs = rhs + factors.T @ solution[:, -1]
            solutions.append(solution)

        user_factors = np.linalg.solve(precision, rhs)
        predicted = posterior.item_means[item] + posterior.item_factors[item] @ user_factors
        segment_starts = histories.time[[pairs[0] for pairs in segments[1:]]]
        segment_indices = np.searchsorted(segment_starts, time, "right")
        for index, (pairs, solution) in enumerate(zip(segments, solutions, strict=True)):
            mask = segment_indices == index
            kernels = _compute_cross_kernels(time[mask], histories.time[pairs])
            covariance = np.tensordot(self.variances, kernels, 1)
            predicted[mask] += covariance @ (solution[:, -1] - solution[:, :-1] @ user_factors)
        return np.asarray(predicted)


class AtlasTime(Atlas):
    """`atlas` plus a time-varying user bias. For an undated pair it equals `atlas`."""

    @classmethod
    def memory(cls, ratings: Ratings, settings: LinearSettings) -> int:
        kernel_bytes = 48 * SEGMENT_LENGTH * min(len(ratings), TRAINING_RATINGS)
        return super().memory(ratings, settings) + kernel_bytes

    def fit(self) -> Floats:
        coordinates = super().fit()
        self.temporal = None
        if self.posterior is not None and self.ratings.has_times:
            with limit_blas_to_one_thread():
                self.temporal = TemporalEffects.fit(self.ratings, self.posterior, self.seed)
        if self.temporal is None:
            self.notes["temporal"] = "none: there are no ratings with times"
        elif split_count := int((self.ratings.user_counts > SEGMENT_LENGTH).sum()):
            self.notes["histories_cut_into_segments"] = split_count
        return coordinates

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        predicted = super().rate(queries, pairs)
        dated = np.flatnonzero(~np.isnan(pairs.time))
        if self.temporal and self.posterior and len(dated):
            for indices in np.split(dated, np.flatnonzero(np.diff(pairs.user[dated])) + 1):
                user = pairs.user[indices[0]]
                predicted[indices] = self.temporal.predict_ratings(
                    self.posterior, queries.ratings, user, pairs.item[indices], pairs.time[indices]
                )
        return predicted


def _split_history(ratings: Ratings, user: int) -> list[Ints]:
    """Return the user's pair indices by time, in equal segments of at most `SEGMENT_LENGTH`."""
    start, stop = ratings.indptr[user : user + 2]
    pairs = start + np.argsort(ratings.time[start:stop], kind="stable")
    return np.array_split(pairs, max(-(-len(pairs) // SEGMENT_LENGTH), 1))


def _compute_cross_kernels(row_times: Floats, column_times: Floats) -> Floats:
    """Return shape (time scales, rows, columns). A NaN time is infinitely far from any other."""
    gaps = np.nan_to_num(np.abs(np.subtract.outer(row_times, column_times)), nan=np.inf)
    # The cap avoids subnormal numbers, which are slow.
    return np.asarray(np.exp(-np.minimum(gaps / TIME_SCALES[:, None, None], 40)))


def _compute_kernels(time: Floats) -> Floats:
    return np.asarray(np.maximum(_compute_cross_kernels(time, time), np.eye(len(time))))
