"""Training examples for the reranker, from inner splits of the training data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks, split_blocks
from tastemap.methods.atlas.lists.activity import PERIOD_COUNT
from tastemap.methods.atlas.lists.next_events import EventSequence
from tastemap.methods.atlas.lists.reranker import EXCLUDED, Examples, Reranker, TrainingData
from tastemap.methods.atlas.lists.signals import Candidates, Signals
from tastemap.methods.popularity import compute_influence
from tastemap.ratings.table import Ratings

MAX_EXAMPLES = 12_000
MAX_NEXT_EXAMPLES = 6_000
MAX_QUERIES_PER_EXAMPLE = 4
"""A query is an example only if one of its targets is among its candidates."""
MIN_REPEAT_FRACTION = 0.02
"""With fewer repeated events, the next event is never learnt with repeats."""
MAX_WINDOWS = 6
MAX_PAIRS = 2_000_000
MAX_PAIRS_PER_ITEM = 100
"""The users are sampled only if the data exceeds both of these limits."""
MIN_RETURNING_USERS = 100
"""Time splits need this many users with events both before and in a window, over all windows."""
EXTRA_SPLIT_BELOW = 1_000
"""With fewer returning users, a split that holds out whole users is added to the time splits."""
SECOND_SPLIT_BELOW = 2_500
"""With fewer users, there are two random splits."""
TEST_FRACTION = 0.2
COLD_USER_FRACTION = 0.1
"""The fraction of users that a random split holds out whole, to simulate new users."""
MAX_COLD_EVENTS = 20
"""The longest history of a simulated new user."""


class Split(NamedTuple):
    """Masks over the events."""

    train: Bools
    test: Bools


def sample_users(ratings: Ratings, rng: np.random.Generator) -> Ratings:
    """Sample whole histories from a large log, which bounds the cost of each inner fit."""
    max_pairs = max(MAX_PAIRS, MAX_PAIRS_PER_ITEM * len(ratings.items))
    if len(ratings) <= max_pairs:
        return ratings
    return ratings.take((rng.random(len(ratings.users)) < max_pairs / len(ratings))[ratings.user])


def make_time_splits(ratings: Ratings, rng: np.random.Generator) -> list[Split]:
    """Test on each of the latest periods. Returns no split if too few users return."""
    time = ratings.events.time
    user = ratings.user[ratings.events.pair]
    # Each window costs a fit, and in a large log two windows hold enough users.
    window_count = min(max(2_000_000 // len(ratings), 2), MAX_WINDOWS)
    levels = 1 - np.arange(window_count + 1) / PERIOD_COUNT
    edges = np.unique(
        np.nanquantile(compute_influence(ratings).event_times, levels, method="lower")
    )
    splits = [
        Split(~(time > start), (time > start) & (time <= end)) for start, end in pairwise(edges)
    ]
    returning_count = 0
    for split in splits:
        train_counts = np.bincount(user[split.train], minlength=len(ratings.users))
        test_counts = np.bincount(user[split.test], minlength=len(ratings.users))
        returning_count += int(np.count_nonzero(train_counts * test_counts))
    if returning_count < MIN_RETURNING_USERS:
        return []
    if returning_count < EXTRA_SPLIT_BELOW:
        # Such windows also have few new users, so a third of all users simulate more.
        test_mask = rng.integers(3, size=len(ratings.users))[user] == 0
        splits.append(Split(~test_mask, test_mask))
    return splits


def make_random_splits(ratings: Ratings, rng: np.random.Generator) -> list[Split]:
    user_count = len(ratings.users)
    pair = ratings.events.pair
    # Without repeats, a pair with a training event cannot be recommended, so pairs are not split.
    sampling_unit = np.arange(len(pair)) if ratings.repeats else pair
    splits = []
    for _ in range(2 if user_count < SECOND_SPLIT_BELOW else 1):
        is_sampled = rng.permutation(user_count) < MAX_EXAMPLES
        is_cold = rng.random(user_count) < COLD_USER_FRACTION
        test_fractions = is_sampled * np.where(is_cold, 1, TEST_FRACTION)
        test_mask = rng.random(len(pair))[sampling_unit] < test_fractions[ratings.user[pair]]
        splits.append(Split(~test_mask, test_mask))
    return splits


def collect_examples(
    ratings: Ratings,
    splits: list[Split],
    fit_signals: Callable[[Ratings], Signals],
    has_order: bool,
    rng: np.random.Generator,
) -> TrainingData:
    """Fit once on each split, and draw the examples of both rankers from that fit."""
    window_batches = []
    next_batches = []
    sequence = EventSequence(ratings, rng.spawn(1)[0]) if has_order else None
    for split in splits:
        if split.train.any() and split.test.any():
            signals = fit_signals(ratings.take_events(split.train))
            count = MAX_EXAMPLES // len(splits)
            window_batches += _build_window_batches(ratings, split, signals, count, rng)
            if sequence:
                count = MAX_NEXT_EXAMPLES // len(splits)
                next_batches += _build_next_batches(sequence, split, signals, count)
    return TrainingData(_concatenate_batches(window_batches), _concatenate_batches(next_batches))


def _concatenate_batches(batches: list[Examples]) -> Examples | None:
    """Return None if no user has a held-out like among their candidates."""
    # An inner fit on very few items has fewer candidates.
    width = max((batch.targets.shape[1] for batch in batches), default=0)
    batches = [batch for batch in batches if len(batch.targets) and batch.targets.shape[1] == width]
    if not batches:
        return None
    return Examples(
        np.concatenate([batch.features for batch in batches]),
        np.concatenate([batch.log_weights for batch in batches]),
        np.concatenate([batch.targets for batch in batches]),
    )


def _build_window_batches(
    ratings: Ratings, split: Split, signals: Signals, max_users: int, rng: np.random.Generator
) -> list[Examples]:
    """Each user's targets are all their held-out likes."""
    events = ratings.events
    user = ratings.user[events.pair]
    is_returning = np.bincount(user[split.train], minlength=len(ratings.users)) > 0
    cold_mask = _select_first_events(user, events.time, split.test & ~is_returning[user], rng)
    target_mask = split.test & ~cold_mask & ratings.liked[events.pair]
    is_sampled = np.zeros(len(ratings.users), bool)
    is_sampled[rng.permutation(np.unique(user[target_mask]))[:max_users]] = True
    if not is_sampled.any():
        return []

    items = signals.ratings.items
    history_mask = (split.train | cold_mask) & is_sampled[user]
    histories = _clear_times(ratings, cold_mask).take_events(history_mask).reindex_items(items)
    likes = ratings.take_events(target_mask & is_sampled[user])
    like_users = likes.users.get_rows(histories.users)
    like_items = likes.items.get_rows(items)

    def build_batch(rows: slice) -> Examples:
        batch = histories.take_users(np.arange(rows.start, rows.stop))
        factors = signals.posterior.fold_in_users(batch) if signals.posterior else np.empty(0)
        candidates = signals.retrieve_candidates(batch, factors)
        hits = likes.get_pair_indices(like_users[rows, None], like_items[candidates.items]) >= 0
        return _label_candidates(
            candidates, hits, likes.user_counts[like_users[rows]], False, rows.start
        )

    return map_blocks(build_batch, len(histories.users), _get_batch_size(signals))


def _build_next_batches(
    sequence: EventSequence, split: Split, signals: Signals, max_examples: int
) -> list[Examples]:
    """Each query's targets are one held-out event and the rest of its basket."""
    ratings = sequence.ratings
    items = signals.ratings.items
    item_rows = items.get_rows(ratings.items)

    def build_batch(starts: Ints, positions: Ints, repeats: bool, rows: slice) -> Examples:
        positions = positions[rows]
        histories = sequence.take_ranges(starts[rows], positions, items, item_rows)
        targets = sequence.take_ranges(positions, sequence.basket_ends[positions], items, item_rows)
        candidates = signals.retrieve_candidates(
            replace(histories, repeats=repeats), np.empty(0), sequence.is_in_session(positions)
        )
        hits = targets.get_pair_indices(np.arange(len(positions))[:, None], candidates.items) >= 0
        return _label_candidates(candidates, hits, targets.user_counts, True, positions[0])

    has_repeats = ratings.event_count > (1 + MIN_REPEAT_FRACTION) * len(ratings)
    modes = [False, True] if has_repeats else [False]
    example_limit = max_examples // len(modes)
    batch_size = _get_batch_size(signals)
    batches = []
    for repeats in modes:
        query_limit = MAX_QUERIES_PER_EXAMPLE * example_limit
        positions = sequence.sample_positions(split.test, query_limit, repeats)
        example_count = 0
        for rows in split_blocks(len(positions), 4 * batch_size):
            starts = sequence.choose_history_starts(positions[rows])
            build_rows = partial(build_batch, starts, positions[rows], repeats)
            new_batches = map_blocks(build_rows, len(starts), batch_size)
            batches += new_batches
            example_count += sum(len(batch.targets) for batch in new_batches)
            if example_count >= 0.9 * example_limit:
                break
    return batches


def _label_candidates(
    candidates: Candidates, hits: Bools, target_counts: Ints, is_next: bool, seed: int
) -> Examples:
    hits &= candidates.allowed
    has_hit = hits.any(axis=1)
    # The square root is a compromise between equal weight per user and per liked item.
    targets = hits[has_hit] / np.sqrt(target_counts[has_hit, None], dtype=np.float32)
    features = candidates.features[has_hit]
    examples = Examples(features, EXCLUDED * ~candidates.allowed[has_hit], targets)
    logits = Reranker.create_fixed(is_next).compute_logits(features)
    return examples.sample_candidates(logits, np.random.default_rng(seed))


def _get_batch_size(signals: Signals) -> int:
    return min(BLOCK_CELLS // len(signals.ratings.items), 128)


def _clear_times(ratings: Ratings, event_mask: Bools) -> Ratings:
    """Set the times in `event_mask` to NaN, which gives those history events age 0."""
    time = np.where(event_mask, np.nan, ratings.events.time)
    if ratings.log is None:
        return replace(ratings, time=time)
    return replace(ratings, log=replace(ratings.log, time=time))


def _select_first_events(
    user: Ints, time: Floats, event_mask: Bools, rng: np.random.Generator
) -> Bools:
    """Select a prefix of log-uniform length from each user's events in `event_mask`."""
    indices = np.flatnonzero(event_mask)
    indices = indices[np.lexsort((rng.random(len(indices)), time[indices], user[indices]))]
    _, starts, group, counts = np.unique(
        user[indices], return_index=True, return_inverse=True, return_counts=True
    )
    lengths = np.minimum(MAX_COLD_EVENTS ** rng.random(len(counts)), counts - 1).round()
    prefix_mask = np.zeros(len(user), bool)
    prefix_mask[indices] = np.arange(len(indices)) - starts[group] < np.maximum(lengths, 1)[group]
    return prefix_mask
