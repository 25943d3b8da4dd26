"""False neighbours: what users have in common with their neighbours, and with random users."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.evaluation.metrics import sum_folds_by_user
from tastemap.evaluation.scoring import GenreFold
from tastemap.evaluation.statistics import Estimate
from tastemap.manifold.scaling import sample_rows
from tastemap.methods.base import Method
from tastemap.methods.biases import Biases
from tastemap.methods.rows import get_training_rows
from tastemap.ratings.corated import count_corated_items
from tastemap.ratings.table import Ratings

NEIGHBORS = 20
MIN_CORATED = 5
"""A pair with fewer co-rated items counts toward the `few` measures."""
MAX_USERS = 2_000
"""Agreement is measured for a seeded sample of this many test users, where there are more."""
AGREEMENTS = "heldout_agreement", "heldout_agreement_few"
"""Over all pairs of neighbours, and over those with few co-rated items in training."""
PRODUCTS = "xy", "xx", "yy"

AgreementSums = tuple[list[str], dict[str, Floats]]
"""One fold's test users, and for each the sums of products that make up the agreements."""


def summarize_overlap(corated_counts: Ints) -> dict[str, Estimate]:
    """Summarise a (user_count, neighbor_count) array of co-rated item counts."""
    measures = {
        "share_no_corated": corated_counts == 0,
        "share_few_corated": corated_counts < MIN_CORATED,
        "mean_corated": corated_counts,
    }
    pairs = np.full(len(corated_counts), corated_counts.shape[1])
    return {
        name: Estimate.from_user_sums(np.divide, values.sum(axis=1), pairs)
        for name, values in measures.items()
    }


def measure_random_overlap(ratings: Ratings, seed: int) -> dict[str, Estimate]:
    size = len(ratings.users)
    return summarize_overlap(
        count_corated_items(ratings, _sample_other_users(np.arange(size), size, seed))
    )


def measure_agreement(fold: GenreFold, method: Method[Any]) -> AgreementSums | None:
    """Measure how well the ratings of a method's neighbours agree with held-out ratings."""

    def find_neighbors(rows: Ints) -> Ints:
        revealed = fold.evaluator.new_user_histories
        queries = method.training_queries if revealed is None else method.fold_in_users(revealed)
        return method.get_neighbor_indices(queries.take(rows), NEIGHBORS)

    return _sum_agreement(fold, find_neighbors)


def measure_random_agreement(fold: GenreFold, seed: int) -> AgreementSums | None:
    return _sum_agreement(fold, lambda rows: _sample_other_users(rows, len(fold.train.users), seed))


def estimate_correlations(folds: Iterable[AgreementSums | None]) -> dict[str, Estimate]:
    """Correlate users' held-out residuals with their neighbours' training residuals.

    The correlation is uncentred, since residuals have a mean of zero.
    """
    if not (measured := [fold for fold in folds if fold]):
        return {}
    sums = sum_folds_by_user(measured)
    estimates = {}
    for name in AGREEMENTS:
        xy, xx, yy = (sums[f"{name} {product}"] for product in PRODUCTS)
        estimates[name] = Estimate.from_user_sums(
            _compute_correlation, xy[yy > 0], xx[yy > 0], yy[yy > 0]
        )
    return estimates


def _compute_correlation(xy: Floats, xx: Floats, yy: Floats) -> Floats:
    return np.asarray(xy / np.sqrt(xx * yy))


def _sample_other_users(rows: Ints, size: int, seed: int) -> Ints:
    shape = len(rows), min(NEIGHBORS, size - 1)
    return (rows[:, None] + np.random.default_rng(seed).integers(1, max(size, 2), shape)) % size


def _sum_agreement(fold: GenreFold, find_neighbors: Callable[[Ints], Ints]) -> AgreementSums | None:
    """`find_neighbors` takes rows of the training users or, in a user split, of test users."""
    train = fold.train
    revealed = fold.evaluator.new_user_histories
    if train.feedback == "clicks":  # they have no residuals to agree on
        return None
    histories = train if revealed is None else revealed.reindex_items(train.items)
    rows, test, test_residuals = train.get_cached(
        "held-out residuals", lambda: _compute_test_residuals(fold, histories)
    )
    if not len(test) or len(train.users) < 2:
        return None
    neighbors = find_neighbors(rows)
    cells = neighbors[test.user].ravel(), np.repeat(test.item, neighbors.shape[1])
    neighbor_residuals = get_training_rows(train, "residual")[cells].reshape(len(test), -1)
    rating, position = np.nonzero(
        neighbor_residuals
    )  # a zero is an item that the neighbour did not rate
    x = test_residuals[rating]
    y = neighbor_residuals[rating, position].astype(float)
    user = test.user[rating]

    all_users = train if revealed is None else train.merge(histories)
    rows = rows + len(all_users.users) - len(histories.users)
    neighbor_rows = np.zeros((len(all_users.users), neighbors.shape[1]), dtype=np.int32)
    neighbor_rows[rows] = neighbors
    has_few_corated = (
        count_corated_items(all_users, neighbor_rows)[rows[user], position] < MIN_CORATED
    )
    return list(test.users), {
        f"{name} {label}": np.bincount(user, product * weight, len(rows))
        for name, weight in zip(AGREEMENTS, (1, has_few_corated), strict=True)
        for label, product in zip(PRODUCTS, (x * y, x * x, y * y), strict=True)
    }


def _compute_test_residuals(fold: GenreFold, histories: Ratings) -> tuple[Ints, Ratings, Floats]:
    """Return test users' rows in `histories`, their ratings of known items, and the residuals."""
    rows = histories.users.get_rows(fold.evaluator.test.users)
    known_users = np.flatnonzero(rows >= 0)
    known_users = known_users[sample_rows(len(known_users), MAX_USERS, fold.evaluator.seed)]
    rows = rows[known_users]
    test = fold.evaluator.test.take_users(known_users).reindex_items(fold.train.items)
    biases = Biases.from_ratings(fold.train)
    expected = (
        biases.mean
        + biases.item[test.item]
        + biases.compute_user_biases(histories)[rows][test.user]
    )
    return rows, test, test.value - expected
