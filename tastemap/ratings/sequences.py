"""The order of each user's events, and their division into sessions."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.ratings.event_log import EventLog

SESSION_GAP = 1_800
"""A pause of more than this many seconds starts a new session."""


def sort_events(log: EventLog, rng: np.random.Generator, indices: Ints | None = None) -> Ints:
    """Return event indices by user and then by time, with ties in random order and NaN last."""
    events = log.events
    if indices is None:
        indices = np.arange(len(events))
    user = log.user[events.pair[indices]]
    return indices[np.lexsort((rng.random(len(indices)), events.time[indices], user))]


def compute_recency_ranks(log: EventLog) -> tuple[Ints, Ints]:
    """Return how many distinct times, and how many sessions, follow each pair in its history.

    A pair counts at its latest event, and an undated pair as the latest of all.
    """
    time = fill_missing_times(log.time)
    order = np.lexsort((-time, log.user))
    gaps = np.zeros(len(order))
    gaps[1:] = -np.diff(time[order])
    first_pairs = log.indptr[log.user]
    ranks = np.empty((2, len(order)), np.int32)
    for rank, max_gap in zip(ranks, (0, SESSION_GAP), strict=True):
        boundary_counts = np.cumsum(gaps > max_gap)
        rank[order] = boundary_counts - boundary_counts[first_pairs]
    return ranks[0], ranks[1]


def fill_missing_times(times: Floats) -> Floats:
    """Replace NaN by a time after any real one. Infinity would make the gaps undefined."""
    return np.where(np.isnan(times), 1e15, times)
