"""From ratings to a `Posterior`: build the features, run the Gibbs sampler, average its draws."""

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.atlas.gibbs import Factors, run_sweeps
from tastemap.methods.atlas.item_kernel import ItemFeatures, compute_principal_axes
from tastemap.methods.atlas.posterior import IMPLICIT_SHRINKAGE, Posterior
from tastemap.ratings.table import Ratings

USER_FEATURE_COUNT = 48
# Degrees of freedom of the Gamma priors on each user's and each item's noise precision.
USER_DOF = 16.0
ITEM_DOF = 40.0
# A constant feature this large leaves the intercepts almost free.
INTERCEPT_SCALE = 3.0


@limit_blas_to_one_thread()
def train_posterior(
    ratings: Ratings,
    genres: list[str],
    rank: int,
    curvature: float,
    sweeps: int,
    noise_scale: float,
    seed: int,
) -> Posterior:
    rng = np.random.default_rng(seed)
    kernel = ItemFeatures.from_ratings(ratings, genres, curvature, rng)
    implicit, user_features = _build_user_features(ratings, kernel.features)
    mean = float(ratings.value.mean())
    std = float(ratings.value.std()) if np.ptp(ratings.value) else 1.0
    matrix = ratings.matrix(((ratings.value - mean) / std).astype(np.float32))
    users = Factors(matrix, _add_constant(user_features), rank, USER_DOF)
    items = Factors(
        matrix.T.tocsr(), _add_constant(kernel.features, kernel.side_features), rank, ITEM_DOF
    )
    items.initialize_factors(kernel.features[:, : rank - 1])

    popularity = ratings.item_counts / len(ratings)
    sums = _DrawSums(popularity, rank, user_features.shape[1])
    for noise in run_sweeps(users, items, sweeps, rng):
        sums.add_draw(users, items, noise)

    item_means = sums.item_means / sums.draw_count
    loadings = sums.loadings / sums.draw_count
    item_variance = sums.squares / sums.draw_count - item_means**2 - (loadings**2).sum(axis=1)
    # On these axes, the distance between two users is the RMS difference of their predictions.
    rotation = compute_principal_axes(loadings, popularity, rank)
    factor_std = np.maximum(np.sqrt(popularity @ (loadings @ rotation) ** 2), 1e-3)
    coefficients = sums.coefficients / sums.draw_count @ rotation * factor_std * std
    noise_variance = std**2 * sums.noise / sums.precision
    return Posterior(
        mean=mean,
        std=std,
        noise_std=float(np.sqrt(popularity @ noise_variance)),
        item_means=mean + std * item_means,
        item_factors=(loadings @ rotation / factor_std).astype(np.float32),
        implicit_factors=(implicit @ coefficients).astype(np.float32),
        noise_variance=noise_variance,
        item_variance=std**2 * np.maximum(item_variance, 0),
        prior_variance=(std * factor_std) ** 2,
        implicit_variance=((user_features @ coefficients) ** 2).mean(axis=0),
        noise_scale=noise_scale,
    )


class _DrawSums:
    """Sums over draws, rescaled so that the users' prior has unit variance."""

    def __init__(self, popularity: Floats, rank: int, feature_count: int) -> None:
        self.popularity = popularity[:, None].astype(np.float32)
        self.draw_count = 0
        self.noise = 0.0
        self.item_means, self.squares, self.precision = np.zeros((3, len(popularity)))
        self.loadings = np.zeros((len(popularity), rank), np.float32)
        self.coefficients = np.zeros((feature_count, rank))

    def add_draw(self, users: Factors, items: Factors, noise: float) -> None:
        user_std = np.sqrt(users.variance).astype(np.float32)
        loadings = items.vectors * user_std
        loadings[:, 0] = user_std[0]
        coefficients = (users.rotation @ users.coefficients / user_std).astype(np.float32)
        item_means = items.vectors[:, 0] + loadings @ (INTERCEPT_SCALE * coefficients[0])
        # The factors drift by rotations that change no rating, and would blur a plain average.
        # Orthogonal Procrustes aligns each draw with the sum so far.
        u, _, vt = np.linalg.svd((loadings * self.popularity).T @ self.loadings)
        alignment = u @ vt

        self.draw_count += 1
        self.noise += noise * float(users.counts @ (1 / users.precision)) / users.matrix.nnz
        self.precision += items.precision
        self.item_means += item_means
        self.squares += item_means**2 + np.einsum("ij,ij->i", loadings, loadings)
        self.loadings += loadings @ alignment
        self.coefficients += coefficients[1:] @ alignment


def _build_user_features(ratings: Ratings, features: Floats) -> tuple[Floats, Floats]:
    """Return each item's implicit features, and each user's shrunk mean of those of their items."""
    weights = 1 / (ratings.user_counts + IMPLICIT_SHRINKAGE)
    means = ratings.matrix(weights[ratings.user]) @ features
    axes = compute_principal_axes(means, np.ones(len(means)), USER_FEATURE_COUNT)
    length = np.sqrt(((means @ axes) ** 2).sum(axis=1).mean())
    # If all users rated the same items, the means are rounding error and must not be scaled up.
    axes = axes * 0.7 / max(length, 0.01)
    return features @ axes, means @ axes


def _add_constant(*features: Floats) -> Floats:
    return np.column_stack([np.full(len(features[0]), INTERCEPT_SCALE), *features])
