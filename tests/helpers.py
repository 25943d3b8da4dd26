"""Builders of small test data that several test packages share."""

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.methods.base import Pairs
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings


def parametrize_methods(names):
    """Return pytest parameters that keep each method on one worker, and mark the slow ones."""
    parameters = []
    for name in names:
        marks = [pytest.mark.xdist_group(name)]
        if name.startswith(("atlas", "umap")):
            marks.append(pytest.mark.slow)
        if name == "umap":
            marks.append(pytest.mark.extended)
        parameters.append(pytest.param(name, marks=marks))
    return parameters


def make_ratings_frame(rows):
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])


def matrix_to_ratings(matrix, first_user=0):
    """Return the entries that are not NaN, with ids that sort in row and column order."""
    user, item = np.nonzero(~np.isnan(matrix))
    users = Vocabulary.from_ids(f"u{first_user + row:04}" for row in range(len(matrix)))
    items = Vocabulary.from_ids(f"i{column:04}" for column in range(matrix.shape[1]))
    return Ratings.from_rows(users, items, user, item, matrix[user, item]).take(slice(None))


def make_star_matrix(users=120, items=70, density=0.4, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(users, 3)) @ rng.normal(size=(3, items)) / 2
    full = np.clip(np.round(3.3 + signal + rng.normal(0, 0.4, signal.shape)), 1, 5)
    return np.where(rng.random(full.shape) < density, full, np.nan)


def make_growing_ratings(users=120, items=70):
    """Return the full matrix, initial ratings, and an update that adds users and items."""
    full = make_star_matrix(users, items)
    early = full.copy()
    early[users - 20 :] = early[:, items - 5 :] = early[:10, 30:] = np.nan
    full[30 : users - 20, items - 5 :] = np.nan
    return (
        full,
        matrix_to_ratings(early),
        matrix_to_ratings(np.where(np.isnan(early), full, np.nan)),
    )


def predict_all_ratings(method):
    user, item = np.indices(method.ratings.shape).reshape(2, -1)
    predicted = method.rate(method.training_queries, Pairs(user, item, np.full(len(user), np.nan)))
    return predicted.reshape(method.ratings.shape)


def measure_held_out_rmse(name, full, train_fraction=0.5, **settings):
    train_mask = np.random.default_rng(1).random(full.shape) < train_fraction
    method = tastemap.fit(
        name, matrix_to_ratings(np.where(train_mask, full, np.nan)), **settings
    ).method
    return np.sqrt(np.mean((predict_all_ratings(method) - full)[~train_mask] ** 2))


def fill_and_center(matrix, item_means):
    return np.where(np.isnan(matrix), item_means, matrix) - np.nanmean(matrix, axis=1)[:, None]


def truncate_rank(matrix, k):
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    return u[:, :k] * s[:k] @ vt[:k]


def make_low_rank_matrix(rank=3, users=200, items=80):
    rng = np.random.default_rng(0)
    return rng.normal(size=(users, rank)) @ rng.normal(size=(rank, items))


def compute_ranking_weights(matrix):
    """Return the training matrix and the query matrix of a `RankingMethod`."""
    x = np.where(np.isnan(matrix), 0, np.where(matrix >= 4, 1, 0.4))
    return x, np.where(matrix < 3, -0.1, x)


def make_community_matrix(users=400, items=200, count=8):
    """Return ratings in which each user rates half of one community's items, and few others."""
    rng = np.random.default_rng(0)
    in_community = np.arange(users)[:, None] % count == np.arange(items) % count
    rated = rng.random(in_community.shape) < np.where(in_community, 0.5, 0.003)
    return np.where(
        rated, np.where(in_community, 5, rng.integers(1, 6, in_community.shape)), np.nan
    )
