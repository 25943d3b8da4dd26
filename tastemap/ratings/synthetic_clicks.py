"""A synthetic log of clicks, with tastes, steady popularity, decaying trends and repeats.

Tastes are those of `synthetic`: each user is a point on a square, and each item a wave over it.
"""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import TastemapError
from tastemap.ratings import synthetic
from tastemap.ratings.table import Ratings
from tastemap.ratings.time_span import DAY

DEMO_EVENTS = 30_000

DURATION_DAYS = 360
CANDIDATE_COUNT = 4
"""A user clicks the item of highest affinity among this many."""


def generate_demo_clicks(n_events: int | None = None) -> Ratings:
    """Generate 600 users and 400 items by default; a million and 100,000 at 100 million events."""
    n_events = DEMO_EVENTS if n_events is None else n_events
    growth = n_events / DEMO_EVENTS
    user_power, item_power = (0.9146, 0.6807) if growth > 1 else (0.5, 0.5)
    return generate_clicks(
        round(600 * growth**user_power), round(400 * growth**item_power), n_events
    )


def generate_clicks(
    n_users: int = 600,
    n_items: int = 400,
    n_events: int = DEMO_EVENTS,
    seed: int = 0,
    *,
    trend: float = 0.35,
    repeats: float = 0.1,
) -> Ratings:
    """Generate exactly `n_events` events over a year, omitting users and items that get none.

    `trend` is the fraction of candidates that are recent releases, and `repeats` the fraction of
    events that repeat an earlier item of the same user.
    """
    if not (n_users > 0 and n_items > 0 and 0 < n_events <= synthetic.MAX_RATINGS):
        raise TastemapError(
            f"Cannot generate {n_events:,} events: the limit is {synthetic.MAX_RATINGS:,}."
        )
    rng = np.random.default_rng([seed, 2])
    arrival = np.maximum(rng.uniform(-0.5, 0.95, n_users), 0)
    activity = rng.lognormal(0, 0.7, n_users) * (1.2 - arrival)
    counts = rng.multinomial(n_events, activity / activity.sum())
    genre = rng.integers(len(synthetic.GENRES), size=n_items)
    waves = synthetic.sample_item_waves(rng, genre, 2.0)
    tastes = synthetic.planted_tastes(n_users, seed)
    by_popularity = rng.permutation(n_items)
    by_release = rng.permutation(n_items)[::10]

    def sample_candidates(progress: Floats) -> Ints:
        """Sample by Zipf's law, or from the latest releases. `progress` runs from 0 to 1."""
        size = len(progress)
        rank = 5 * np.expm1(rng.random(size) * np.log1p(n_items / 5))
        release = (progress - rng.exponential(25 / DURATION_DAYS, size)) % 1 * len(by_release)
        is_recent = rng.random(size) < trend
        recent_items = by_release[release.astype(int) - 1]
        return np.asarray(np.where(is_recent, recent_items, by_popularity[rank.astype(int)]))

    user = np.repeat(np.arange(n_users, dtype=np.int32), counts)
    item = np.empty(n_events, dtype=np.int32)
    time = np.empty(n_events)
    first_rows = np.cumsum(counts) - counts
    for start in range(0, n_events, 1_000_000):
        rows = np.arange(start, min(start + 1_000_000, n_events))
        block_user = user[rows]
        position = rows - first_rows[block_user]
        elapsed = (1 - arrival[block_user]) * (position + rng.random(len(rows)))
        progress = arrival[block_user] + elapsed / counts[block_user]
        candidates = np.array([sample_candidates(progress) for _ in range(CANDIDATE_COUNT)])
        affinity = synthetic.compute_affinity(waves, candidates, *tastes[block_user].T)
        item[rows] = candidates[affinity.argmax(axis=0), np.arange(len(rows))]
        is_repeat = rng.random(len(rows)) < repeats
        earlier_rows = first_rows[block_user] + (position * rng.random(len(rows))).astype(int)
        item[rows[is_repeat]] = item[earlier_rows[is_repeat]]
        time[rows] = synthetic.START_TIME + np.round(progress * DURATION_DAYS * DAY)

    users = synthetic.make_numeric_ids(n_users)
    items = synthetic.make_numeric_ids(n_items)
    catalogue = synthetic.make_catalogue(rng, items, genre)
    weight = np.ones(n_events, dtype=np.float32)
    return Ratings.from_rows(users, items, user, item, weight, time, catalogue, "clicks").compact()
