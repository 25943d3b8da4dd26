"""The individual events of a click log, stored by column."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap._utils.parallel import split_blocks
from tastemap.ratings.ids import GUEST_PREFIX, Vocabulary, is_guest


class EventKind(IntEnum):
    """What the user did. The numbers are saved with models, and must not change."""

    UNKNOWN = 0
    """The log does not record kinds."""
    OTHER = 1
    VIEW = 2
    LIKE = 3
    CART = 4
    PURCHASE = 5
    RETURN = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class EventColumns:
    """Arrays with one element for each event. An optional column is None if no event has it."""

    weight: Floats
    """The quantity times the weight of the event's kind."""
    time: Floats
    """Seconds since 1970 in UTC, or NaN."""
    rating: Floats | None = None
    """The rating that came with the event, or NaN."""
    quantity: Floats | None = None
    """The number of units, above 0. If None, it is the absolute weight."""
    kind: Ints | None = None
    """int8 values of `EventKind`."""
    session: Ints | None = None
    """The row in `sessions` of the session, order or invoice id, or -1."""
    sessions: Vocabulary | None = None

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def has_optional_columns(self) -> bool:
        columns = self.rating, self.quantity, self.kind, self.session
        return any(column is not None for column in columns)

    def get_column(self, name: str) -> Any:
        """Return the column `name`, filled with its default if it is None."""
        if (column := getattr(self, name)) is not None:
            return column
        if name == "quantity":
            return np.abs(self.weight)
        defaults = {"rating": np.nan, "kind": np.int8(EventKind.UNKNOWN), "session": np.int32(-1)}
        return np.full(len(self), defaults[name])

    def select_columns(self, rows: Bools | Ints | slice = slice(None)) -> dict[str, Any]:
        """Return those rows of the fields of `EventColumns`, as constructor arguments."""
        values = {field.name: getattr(self, field.name) for field in fields(EventColumns)}
        return {
            name: value[rows] if isinstance(value, np.ndarray) else value
            for name, value in values.items()
        }

    def compact_sessions(self) -> Self:
        """Keep only the session ids that these events reference, sorted."""
        if self.sessions is None or self.session is None:
            return self
        sessions, session = self.sessions.compact(self.session)
        sessions, session = sessions.sort(session)
        return replace(self, sessions=sessions, session=session)


@dataclass(frozen=True, eq=False, kw_only=True)
class Events(EventColumns):
    """The events of a `Ratings`, sorted by pair, with float32 weights above 0."""

    pair: Ints
    """The index of each event's (user, item) pair."""

    def take(self, rows: Bools | Ints | slice, pair: Ints) -> Events:
        """Return those events, with `pair` as their new pair indices."""
        return Events(pair=pair, **self.select_columns(rows))

    def take_pairs(self, pairs: Bools | Ints) -> Events:
        """Return the events of those pairs, which are renumbered in the given order."""
        if pairs.dtype == bool:
            keep_mask = pairs[self.pair]
            new_indices = np.cumsum(pairs, dtype=np.int32) - 1
            return self.take(keep_mask, new_indices[self.pair[keep_mask]])
        pairs = pairs.astype(self.pair.dtype)  # otherwise searchsorted converts all of self.pair
        starts = np.searchsorted(self.pair, pairs, "left")
        ends = np.searchsorted(self.pair, pairs, "right")
        pair, rows = expand_ranges(starts, ends - starts)
        return self.take(rows, pair)

    def aggregate_pairs(self, pair_count: int) -> tuple[Floats, Floats]:
        """Return each pair's total weight, and the time of its latest event."""
        weight = np.zeros(pair_count)
        time = np.full(pair_count, np.nan)
        for block in split_blocks(len(self), 1_000_000):
            np.add.at(weight, self.pair[block], self.weight[block].astype(np.float64))
            np.fmax.at(time, self.pair[block], self.time[block])
        return weight, time


@dataclass(frozen=True, eq=False, kw_only=True)
class EventTable(EventColumns):
    """Events in any order, with their own vocabularies. A negative weight marks a return."""

    users: Vocabulary
    items: Vocabulary
    user: Ints
    item: Ints

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> EventTable:
        """Invert `to_frame`. Ids are numbered in order of first appearance."""
        columns: dict[str, Any] = {}
        for name in ("user", "item", "session"):
            if name != "session" or frame["session_id"].notna().any():
                rows, ids = pd.factorize(frame[f"{name}_id"])
                columns |= {name: rows.astype(np.int32), f"{name}s": Vocabulary.from_ids(ids)}
        if frame["rating"].notna().any():
            columns["rating"] = frame["rating"].to_numpy(float)
        if (frame["quantity"] != frame["weight"].abs()).any():
            columns["quantity"] = frame["quantity"].to_numpy(np.float32)
        if frame["kind"].any():
            columns["kind"] = frame["kind"].to_numpy(np.int8)
        weight = frame["weight"].to_numpy(float)
        return cls(weight=weight, time=frame["time"].to_numpy(float), **columns)

    def to_frame(self) -> pd.DataFrame:
        """Return user_id, item_id, session_id, weight, time, rating, quantity and kind."""
        session_ids = np.array([*(self.sessions or ()), None], dtype=object)
        numeric_columns = "weight", "time", "rating", "quantity"
        return pd.DataFrame(
            {
                "user_id": self.users.ids[self.user],
                "item_id": self.items.ids[self.item],
                "session_id": session_ids[self.get_column("session")],
                **{name: self.get_column(name).astype(float) for name in numeric_columns},
                "kind": self.get_column("kind"),
            }
        )

    @property
    def pair_keys(self) -> Ints:
        """An int64 for each event, which sorts by user row and then by item row."""
        return np.asarray(self.user * np.int64(len(self.items)) + self.item)

    def take(self, rows: Bools | Ints) -> EventTable:
        return replace(
            self, user=self.user[rows], item=self.item[rows], **self.select_columns(rows)
        )

    def compact(self) -> EventTable:
        """Keep only the ids that these events reference, sorted."""
        users, user = self.users.compact(self.user)
        users, user = users.sort(user)
        items, item = self.items.compact(self.item)
        items, item = items.sort(item)
        return replace(self, users=users, user=user, items=items, item=item).compact_sessions()

    def concatenate(self, other: EventTable) -> EventTable:
        """Append `other`. The ids of this table keep their rows."""
        users, user_rows = self.users.join(other.users)
        items, item_rows = self.items.join(other.items)
        other = replace(other, user=user_rows[other.user], item=item_rows[other.item])
        sessions = self.sessions or other.sessions
        if self.sessions and other.sessions:
            sessions, session_rows = self.sessions.join(other.sessions)
            other = replace(other, session=np.append(session_rows, np.int32(-1))[other.session])
        columns = {
            name: np.concatenate([self.get_column(name), other.get_column(name)])
            for name in ("user", "item", "weight", "time", "rating", "quantity", "kind", "session")
            if getattr(self, name) is not None or getattr(other, name) is not None
        }
        return EventTable(users=users, items=items, sessions=sessions, **columns)

    def find_user_events(self, user_ids: Collection[str]) -> Bools:
        """Return a mask of the events of those users, and of guests in the same sessions."""
        is_selected = np.isin(self.user, self.users.get_rows(user_ids))
        session = self.get_column("session")
        in_session = np.isin(session, session[is_selected & (session >= 0)])
        return np.asarray(is_selected | (in_session & is_guest(self.users)[self.user]))

    def assign_guest_users(self) -> EventTable:
        """Give each event whose `user` is -1 the guest user of its session."""
        is_anonymous = self.user < 0
        if self.sessions is None or self.session is None or not is_anonymous.any():
            return self
        sessions, session = self.sessions.compact(self.session[is_anonymous])
        users, guest_rows = self.users.join(Vocabulary(GUEST_PREFIX + sessions.ids))
        user = self.user.copy()
        user[is_anonymous] = guest_rows[session]
        return replace(self, users=users, user=user)


def expand_ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Concatenate index ranges. Return each element's range number, and its index."""
    group = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
    offsets = starts - (np.cumsum(lengths) - lengths)
    return group, np.arange(len(group)) + offsets[group]
