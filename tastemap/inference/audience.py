"""Audiences: the users who are most likely to take an item next."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse, Texts
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.inference.repeats import UNPURCHASED, Repeats, set_repeats
from tastemap.inference.top_k import compute_masked_scores
from tastemap.inference.users import UserLookup
from tastemap.methods.base import Queries
from tastemap.ratings.grouping import mark_group_starts
from tastemap.ratings.table import Ratings

HALF_LIVES = (1, 1 / 4, 1 / 16, 1 / 64)
"""The candidate half-lives of a user's activity, as fractions of the log's time span."""
VALIDATION_FRACTION = 0.05
HALF_LIFE_TOLERANCE = 0.05
"""The longest half-life is used whose validation gain is within this fraction of the best."""
RANK_WEIGHT = 0.25
RANK_OFFSET = 10
MAX_CANDIDATE_COUNT = 5_000
MAX_SCORE_COUNT = 50_000_000
"""Bounds on the users and on the (user, item) scores that the method computes for one item."""


def rank_users(
    users: UserLookup, item: int, n: int, repeats: Repeats, excluded: Sparse | None
) -> tuple[Texts, Floats]:
    """Return the ids and scores of at least the top `n` users, if as many qualify, best first.

    score(u) = P(u's next item is `item`) · u's activity.
    """
    method = users.method
    item_count = len(method.rankable_items)
    candidate_count = max(min(MAX_CANDIDATE_COUNT, MAX_SCORE_COUNT // item_count), 2 * n)

    def estimate_block(queries: Queries, rows: slice) -> Floats:
        batch = set_repeats(queries.take(rows), repeats)
        scores = compute_masked_scores(method, batch, excluded, True, repeats == UNPURCHASED)
        return _estimate_probabilities(scores, item)

    id_parts: list[Texts] = [np.empty(0, object)]
    score_parts = [np.empty(0)]
    for ratings, rows, activity in _select_candidates(users, item, repeats, candidate_count):
        estimate = partial(estimate_block, users.build_queries(ratings, rows))
        probabilities = map_blocks(estimate, len(rows), BLOCK_CELLS // item_count)
        id_parts.append(ratings.users.ids[rows])
        score_parts.append(activity * np.concatenate(probabilities))
    scores = np.concatenate(score_parts)
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    return np.concatenate(id_parts)[order], scores[order]


def _estimate_probabilities(scores: Floats, item: int) -> Floats:
    """Mix the item's fraction of each row's positive scores with a power law of its rank.

    The fraction is exact for scores that are probabilities. The rank serves scores that are
    negative or nearly constant, such as predicted ratings.
    """
    item_scores = scores[:, item]
    totals = scores.sum(axis=1, where=scores > 0, dtype=np.float64)
    fractions = np.divide(item_scores, totals, out=np.zeros(len(scores)), where=item_scores > 0)
    ranks = np.count_nonzero(scores >= item_scores[:, None], axis=1)
    by_rank = 1 / (ranks + RANK_OFFSET) / np.log1p(scores.shape[1] / RANK_OFFSET)
    return np.where(item_scores > -np.inf, fractions + RANK_WEIGHT * (by_rank - fractions), 0)


def _get_activity(ratings: Ratings, train: Ratings, repeats: bool) -> Floats:
    """Count each user's events, decayed by age. The time scale is that of `train`."""
    half_life = train.get_cached(
        ("audience_half_life", repeats),
        lambda: _select_half_life(*_compute_ages(train, train, repeats), train.guests),
    )

    def sum_events() -> Floats:
        user, ages = _compute_ages(ratings, train, repeats)
        return np.bincount(user, np.exp2(ages / -half_life), len(ratings.users))

    return ratings.get_cached(("audience_activity", repeats, half_life), sum_events)


def _compute_ages(ratings: Ratings, train: Ratings, repeats: bool) -> tuple[Ints, Floats]:
    """Return the user and age of each pair's first event, or with `repeats` of every event."""
    events = ratings.events
    start, end = train.time_span
    ages = np.zeros(len(events))
    if end > start:
        ages = np.nan_to_num((end - ratings.mask_stray_times(events.time)) / (end - start), nan=1)
    if repeats:
        return ratings.user[events.pair], ages
    return ratings.user, np.maximum.reduceat(ages, np.flatnonzero(mark_group_starts(events.pair)))


def _select_half_life(user: Ints, ages: Floats, is_guest: Bools) -> float:
    """Choose by how active the top twentieth of users then were in the log's last period."""
    is_later = ages < VALIDATION_FRACTION
    # The root keeps a few very active users from deciding.
    later_activity = np.sqrt(np.bincount(user, is_later, len(is_guest)))
    gains = np.empty(len(HALF_LIVES))
    for index, half_life in enumerate(HALF_LIVES):
        activity = np.bincount(user, np.exp2(ages / -half_life) * ~is_later, len(is_guest))
        count = np.count_nonzero(~is_guest) // 20 + 1
        gains[index] = later_activity[np.argpartition(activity * ~is_guest, -count)[-count:]].sum()
    return HALF_LIVES[np.argmax(gains >= (1 - HALF_LIFE_TOLERANCE) * gains.max())]


def _select_candidates(
    users: UserLookup, item: int, repeats: Repeats, count: int
) -> Iterator[tuple[Ratings, Ints, Floats]]:
    """Select at most `count` eligible users, by activity times co-occurrence.

    Yields each partition that has any, with their ascending rows and their activity.
    """
    train = users.method.ratings
    item_users = train.user[train.item == item]
    shared_counts = train.take_users(item_users).item_counts
    # P(item | each other item), shrunk towards the item's popularity.
    prior = (len(item_users) + 1) / len(train.users)
    conditional = np.append((shared_counts + prior) / (train.item_counts + 1), prior)
    partitions = []
    for (ratings, _), rows in users.iter_partitions():
        if not len(ratings):
            continue
        activity = _get_activity(ratings, train, bool(repeats))
        is_eligible = activity > 0
        if repeats is not True:
            (column,) = ratings.items.get_rows(users.method.rankable_items.ids[[item]])
            pairs = np.flatnonzero(ratings.item == column)
            is_eligible[ratings.user[pairs[ratings.purchased[pairs] | (not repeats)]]] = False
        rows = rows[is_eligible[rows]]
        totals = (
            ratings.matrix(np.ones(len(ratings))) @ conditional[train.items.get_rows(ratings.items)]
        )
        priorities = totals[rows] / ratings.user_counts[rows] * activity[rows]
        top = np.argsort(-priorities, kind="stable")[:count]
        partitions.append((ratings, rows[top], activity, priorities[top]))
    all_priorities = np.concatenate([priorities for *_, priorities in partitions])
    is_selected = np.argsort(np.argsort(-all_priorities, kind="stable")) < count
    for ratings, rows, activity, _ in partitions:
        mask, is_selected = np.split(is_selected, [len(rows)])
        if len(selected := np.sort(rows[mask])):
            yield ratings, selected, activity[selected]
