"""Popularity statistics that no single user or mistyped date can dominate."""

from typing import NamedTuple

import numpy as np

from tastemap._utils.arrays import Bools, Floats
from tastemap.ratings.table import Ratings

MIN_EVENT_LIMIT = 50
MAX_EVENT_FRACTION = 0.005
"""A user with at most that many events, or this fraction of all events, always has weight 1."""
MIN_POPULAR_COUNT = 10
MAX_POPULAR_COUNT = 50
"""The top tenth of the items is called popular, within these bounds."""


class Influence(NamedTuple):
    user_weights: Floats
    """1 for each user, except for those whose event count is an outlier."""
    event_times: Floats
    """The times of `ratings.events` that define "now" and the periods; NaN for the others."""


def compute_influence(ratings: Ratings) -> Influence:
    """Down-weight users with outlying event counts, such as bots, and mask stray dates."""
    events = ratings.events
    user = ratings.user[events.pair]
    counts = np.bincount(user, minlength=len(ratings.users))
    high_count = 2 * np.quantile(counts[counts > 0], 0.99, method="lower") if len(user) else 1
    limit = max(
        MIN_EVENT_LIMIT, high_count, MAX_EVENT_FRACTION * np.minimum(counts, high_count).sum()
    )
    # Squared, so that a user's total weight falls as their event count grows.
    user_weights = (limit / np.maximum(counts, limit)) ** 2
    times = ratings.mask_stray_times(events.time)
    if (counts > limit).any():
        is_sampled = np.random.default_rng(0).random(len(user), np.float32) < user_weights[user]
        sampled_times = np.where(is_sampled, times, np.nan)
        times = times if np.isnan(sampled_times).all() else sampled_times
    return Influence(user_weights, times)


def compute_first_times(ratings: Ratings) -> Floats:
    """Return the time of each item's first event: -inf if one is undated, ignoring stray dates."""
    events = ratings.events
    event_times = np.where(np.isnan(events.time), -np.inf, ratings.mask_stray_times(events.time))
    first_times = np.full(len(ratings.items), np.nan)
    np.fmin.at(first_times, ratings.item[events.pair], event_times)
    return first_times


def find_popular_items(counts: Floats) -> Bools:
    """Return a mask of the items that a reason may call popular."""
    top_count = np.clip(len(counts) // 10, MIN_POPULAR_COUNT, MAX_POPULAR_COUNT)
    threshold = np.sort(counts)[-min(top_count, len(counts))]
    # A tie that extends beyond the top items must not make a long tail popular.
    is_tied_tail = np.count_nonzero(counts >= threshold) > 2 * top_count
    return np.asarray((counts > threshold if is_tied_tail else counts >= threshold) & (counts > 0))
