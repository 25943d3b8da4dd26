"""Queries for a user's next event, cut from a log together with their targets."""

import numpy as np

from tastemap._utils.arrays import Bools, Ints
from tastemap.ratings.events import EventTable, expand_ranges
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.sequences import SESSION_GAP, fill_missing_times, sort_events
from tastemap.ratings.table import Ratings

MAX_HISTORY_EVENTS = 2_000
ANONYMOUS_FRACTION = 0.25
"""The fraction of the queries within a session that omit the user's earlier sessions."""


class EventSequence:
    """A log's events by user and time. A query is a position, and its history precedes it.

    Simultaneous events form a basket, in random order. A position inside a basket is a cart.
    """

    def __init__(self, ratings: Ratings, rng: np.random.Generator) -> None:
        self.ratings = ratings
        self.rng = rng
        self.events = ratings.events
        self.order = sort_events(ratings, rng)
        self.pairs = self.events.pair[self.order]
        self.user_starts = self._find_runs(np.inf)[0]
        self.session_starts = self._find_runs(SESSION_GAP)[0]
        self.basket_starts, self.basket_ends = self._find_runs(0)

    def sample_positions(self, event_mask: Bools, count: int, repeats: bool) -> Ints:
        """Sample the events of `event_mask` that have a history, favouring small carts."""
        positions = np.arange(len(self.order))
        is_eligible = event_mask[self.order] & self.ratings.liked[self.pairs]
        is_eligible &= positions > self.user_starts
        if not repeats:
            is_eligible &= np.isin(positions, np.unique(self.pairs, return_index=True)[1])
        positions = positions[is_eligible]
        user = self.ratings.user[self.pairs[positions]]
        weights = 1 / np.maximum(positions - self.basket_starts[positions], 1)
        weights /= np.sqrt(np.bincount(user, weights)[user])
        arrival_times = self.rng.exponential(size=len(positions)) / weights
        return np.asarray(positions[np.argsort(arrival_times)[:count]])

    def is_in_session(self, positions: Ints) -> Bools:
        return np.asarray(self.session_starts[positions] < positions)

    def choose_history_starts(self, positions: Ints) -> Ints:
        is_anonymous = self.rng.random(len(positions)) < ANONYMOUS_FRACTION
        is_anonymous &= self.is_in_session(positions)
        starts = np.where(is_anonymous, self.session_starts[positions], self.user_starts[positions])
        return np.asarray(np.maximum(starts, positions - MAX_HISTORY_EVENTS))

    def take_ranges(self, starts: Ints, ends: Ints, items: Vocabulary, item_rows: Ints) -> Ratings:
        """Return each range as one user over `items`, to which `item_rows` maps the log's items."""
        query, positions = expand_ranges(starts, ends - starts)
        table = EventTable(
            users=Vocabulary.from_ids(map(str, range(len(starts)))),
            items=items,
            user=query,
            item=item_rows[self.ratings.item[self.pairs[positions]]],
            **self.events.select_columns(self.order[positions]),
        )
        return self.ratings.with_events(table.take(table.item >= 0))

    def _find_runs(self, max_gap: float) -> tuple[Ints, Ints]:
        """Return the start and end of each event's run of events at most `max_gap` apart."""
        is_start = np.diff(self.ratings.user[self.pairs], prepend=-1) != 0
        is_start[1:] |= np.diff(fill_missing_times(self.events.time[self.order])) > max_gap
        runs = np.cumsum(is_start)
        return np.searchsorted(runs, runs, "left"), np.searchsorted(runs, runs, "right")
