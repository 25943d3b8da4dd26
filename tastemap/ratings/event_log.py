"""The event view of ratings or clicks: kinds, returns and times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tastemap._utils.arrays import Bools, Floats
from tastemap.ratings.events import EventKind, Events, EventTable
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.pairs import PairMatrix
from tastemap.ratings.returns import cancel_returns
from tastemap.ratings.time_span import find_log_end

Feedback = Literal["ratings", "clicks"]


@dataclass(frozen=True, eq=False, repr=False)
class EventLog(PairMatrix):
    """Pairs, with the events that they aggregate."""

    feedback: Feedback = "ratings"
    log: Events | None = None
    """The events, or None if the pairs determine them. Read it through `events`."""
    ledger: EventTable | None = None
    """The original events of each pair with a return. The other fields are net of returns.

    Subsets of pairs, users or events drop it, which makes the cancellations final.
    """

    @property
    def all_user_ids(self) -> Vocabulary:
        """`users`, followed by those who have no pair left after returns."""
        return self.users if self.ledger is None else self.users.union(self.ledger.users)

    @property
    def all_item_ids(self) -> Vocabulary:
        """`items`, followed by those that have no pair left after returns."""
        return self.items if self.ledger is None else self.items.union(self.ledger.items)

    @cached_property
    def purchased(self) -> Bools:
        """A mask of the pairs that have a purchase event."""
        purchased = np.zeros(len(self), dtype=bool)
        if self.log is not None and self.log.kind is not None:
            purchased[self.log.pair[self.log.kind == EventKind.PURCHASE]] = True
        return purchased

    @cached_property
    def is_purchase_log(self) -> bool:
        """Whether there are purchases, and no event is known to be of another kind."""
        if self.log is None or self.log.kind is None:
            return False
        kind = self.log.kind
        return bool(kind.any() and (kind[kind != EventKind.PURCHASE] == EventKind.UNKNOWN).all())

    @property
    def events(self) -> Events:
        """Every event, net of returns. A rating is one event of weight 1."""
        if self.log is not None:
            return self.log
        weight = np.exp2(self.value) - 1 if self.feedback == "clicks" else np.ones(len(self))
        pair = np.arange(len(self), dtype=np.int32)
        return Events(pair=pair, weight=weight.astype(np.float32), time=self.time)

    @property
    def event_count(self) -> int:
        return len(self if self.log is None else self.log)

    def count_returns(self) -> dict[str, int]:
        """Count the rows that `events` lacks: `returns`, and the purchases wholly `returned`."""
        if self.ledger is None:
            return {"returns": 0, "returned": 0}
        return_count = int(np.count_nonzero(self.ledger.weight < 0))
        remaining_count = len(cancel_returns(self.ledger)[0])
        return {
            "returns": return_count,
            "returned": len(self.ledger) - return_count - remaining_count,
        }

    @property
    def row_count(self) -> int:
        """The number of events before returns are applied, including the returns."""
        return self.event_count + sum(self.count_returns().values())

    @cached_property
    def has_times(self) -> bool:
        """Whether at least two events have different times."""
        time = self.time if self.log is None else self.log.time
        return bool(len(time) and np.fmin.reduce(time) < np.fmax.reduce(time))

    @cached_property
    def time_span(self) -> tuple[float, float]:
        """The times of the first and the last event, ignoring outliers such as a mistyped year."""
        if not len(self):
            return np.nan, np.nan
        time = self.time
        starts = self.indptr[:-1][self.user_counts > 0]
        if self.log is not None:
            time = self.log.time
            starts = np.searchsorted(self.log.pair, starts)
        start = -find_log_end(-np.fmin.reduceat(time, starts))
        return start, find_log_end(np.fmax.reduceat(time, starts))

    def mask_stray_times(self, times: Floats) -> Floats:
        """Return `times` with NaN in place of those outside `time_span`."""
        start, end = self.time_span
        is_stray = (times < start) | (times > end)
        return np.where(is_stray, np.nan, times) if is_stray.any() else times

    def to_events(self) -> EventTable:
        """Return the original events: the returns, and the purchases at their full quantity."""
        events = self.events
        table = EventTable(
            users=self.users,
            items=self.items,
            user=self.user[events.pair],
            item=self.item[events.pair],
            **events.select_columns(),
        )
        if self.ledger is None:
            return table
        in_ledger = np.isin(events.pair, self.find_pairs(self.ledger))
        return table.take(~in_ledger).concatenate(self.ledger)
