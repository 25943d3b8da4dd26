"""Building, subsetting and merging ratings or clicks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap._utils.parallel import map_blocks
from tastemap.errors import TastemapError
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.event_log import EventLog, Feedback
from tastemap.ratings.events import Events, EventTable, expand_ranges
from tastemap.ratings.grouping import (
    assign_group_indices,
    find_latest_rows,
    group_rows,
    mark_group_starts,
)
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.returns import cancel_returns
from tastemap.ratings.scale import (
    Scale,
    check_scale,
    count_values,
    infer_liked_threshold,
    infer_scale,
)

__all__ = ["Feedback", "Ratings"]


@dataclass(frozen=True, eq=False, repr=False)
class Ratings(EventLog):
    """A data set in memory: its (user, item) pairs, their events, its scale and its catalogue.

    Examples:
        >>> import tastemap
        >>> ratings = tastemap.read_ratings("demo")
        >>> len(ratings), ratings.shape, ratings.scale
        (30000, (600, 300), (1.0, 5.0))
    """

    catalogue: Catalogue = field(default_factory=Catalogue)
    scale: Scale = (0.0, 1.0)
    """The lowest and the highest rating. Unused for clicks without ratings."""
    liked_from: float = 0.0
    explicit_fields: tuple[str, ...] = ()
    """Which of `scale` and `liked_from` the user set. The others are inferred."""
    repeats: bool = False
    """Whether a list may contain items from its user's history."""
    timeless: bool = False
    """Whether the data held out from these ratings is a random sample, rather than later data."""
    detect_fees: bool = True
    """Whether fee lines are removed from the events that are added later."""

    @classmethod
    def from_rows(
        cls,
        users: Vocabulary,
        items: Vocabulary,
        user: Ints,
        item: Ints,
        value: Floats,
        time: Floats | None = None,
        catalogue: Catalogue | None = None,
        feedback: Feedback = "ratings",
        rating: Floats | None = None,
    ) -> Ratings:
        """Build from rows in any order, as `with_rows` does, and infer the scale."""
        columns = user[:0], item[:0], value[:0], value[:0]
        empty = cls(users, items, *columns, feedback, catalogue=catalogue or Catalogue())
        return empty.with_rows(users, items, user, item, value, time, rating).resolve_scale()

    @classmethod
    def from_events(cls, table: EventTable, catalogue: Catalogue | None = None) -> Ratings:
        """Build clicks with sorted ids. An event whose `user` is -1 belongs to a guest session."""
        columns = table.user[:0], table.item[:0], np.empty(0), np.empty(0)
        empty = cls(
            table.users, table.items, *columns, "clicks", catalogue=catalogue or Catalogue()
        )
        return empty.with_events(table.assign_guest_users().compact()).compact().resolve_scale()

    def with_rows(
        self,
        users: Vocabulary,
        items: Vocabulary,
        user: Ints,
        item: Ints,
        value: Floats,
        time: Floats | None = None,
        rating: Floats | None = None,
    ) -> Ratings:
        """Return other rows, given in any order, with this catalogue, feedback and scale.

        If a pair is rated twice, the latest row wins, or else the last. For clicks each row is an
        event: `value` is its weight, and `rating` the rating that came with it, or NaN.
        """
        time = np.full(len(value), np.nan) if time is None else time.astype(np.float64, copy=False)
        table = EventTable(
            users=users, items=items, user=user, item=item, weight=value, time=time, rating=rating
        )
        if self.feedback == "clicks":
            return self.with_events(table)
        order, is_start = group_rows(table.pair_keys)
        rows = order if is_start.all() else find_latest_rows(order, is_start, time)
        columns = [user, item, value, time]
        block_size = 1 if len(value) > 1_000_000 else 4  # threads help only on long columns
        parts = map_blocks(lambda block: [column[rows] for column in columns[block]], 4, block_size)
        user, item, value, time = (column for part in parts for column in part)
        return self._with_pairs(users, items, user, item, value, time)

    def with_table(self, table: EventTable) -> Ratings:
        """Return the clicks of `table` or, if these are ratings, its ratings."""
        if self.feedback == "clicks":
            return self.with_events(table)
        ratings = table.get_column("rating")
        return self.with_rows(table.users, table.items, table.user, table.item, ratings, table.time)

    def with_events(self, table: EventTable) -> Ratings:
        """Return the clicks of `table`, net of returns, over its vocabularies."""
        table, ledger = cancel_returns(table)
        order, is_start = group_rows(table.pair_keys)
        if table.has_optional_columns or not is_start.all():
            table = replace(table, weight=table.weight.astype(np.float32, copy=False))
        events = Events(pair=assign_group_indices(is_start), **table.select_columns(order))
        first_rows = is_start if isinstance(order, slice) else order[is_start]
        del order
        user = table.user[first_rows]
        item = table.item[first_rows]
        return replace(self._with_log(table.users, table.items, user, item, events), ledger=ledger)

    def _with_log(
        self, users: Vocabulary, items: Vocabulary, user: Ints, item: Ints, events: Events
    ) -> Ratings:
        needs_log = len(events) > len(user) or events.has_optional_columns
        if needs_log:
            weight, time = events.aggregate_pairs(len(user))
        else:
            weight, time = events.weight, events.time
        value = np.add(weight, 1, dtype=np.float64)
        ratings = self._with_pairs(users, items, user, item, np.log2(value, out=value), time)
        return replace(ratings, log=events) if needs_log else ratings

    def _with_pairs(
        self,
        users: Vocabulary,
        items: Vocabulary,
        user: Ints,
        item: Ints,
        value: Floats,
        time: Floats,
    ) -> Ratings:
        return replace(
            self,
            users=users,
            items=items,
            user=user.astype(np.int32, copy=False),
            item=item.astype(np.int32, copy=False),
            value=value.astype(np.float64, copy=False),
            time=time,
            log=None,
            ledger=None,
        )

    def resolve_scale(self, scale: Scale | None = None, liked_from: float | None = None) -> Ratings:
        """Set `scale` and `liked_from` as stated, now or earlier, or else infer them.

        Call it on every training set, so that held-out ratings do not affect the inferred values.
        """
        if scale is None and "scale" in self.explicit_fields:
            scale = self.scale
        if liked_from is None and "liked_from" in self.explicit_fields:
            liked_from = self.liked_from
        arguments = {"scale": scale, "liked_from": liked_from}
        explicit = tuple(name for name, value in arguments.items() if value is not None)
        values = self.value
        if self.feedback == "clicks":
            if self.log is None or self.log.rating is None:
                return self
            values = self.log.rating
        scale = scale or infer_scale(*count_values(values))
        if liked_from is None:
            liked_from = infer_liked_threshold(scale, "scale" in explicit)
        return replace(self, scale=scale, liked_from=liked_from, explicit_fields=explicit)

    def with_catalogue(self, catalogue: Catalogue) -> Ratings:
        return replace(self, catalogue=catalogue)

    def __repr__(self) -> str:
        noun = "ratings by" if self.feedback == "ratings" else "pairs from the clicks of"
        guests = f" and {self.guest_count:,} guest sessions" if self.guest_count else ""
        users = f"{self.user_count:,} users{guests}"
        return f"<{len(self):,} {noun} {users} of {len(self.items):,} items>"

    @cached_property
    def liked(self) -> Bools:
        """A mask of the relevant pairs: high ratings, or clicks without a low rating."""
        if self.feedback == "ratings":
            return np.asarray(self.value >= self.liked_from)
        liked = np.ones(len(self), dtype=bool)
        if self.rated is not None:
            liked[self.find_pairs(self.rated)] = self.rated.liked
        return liked

    @cached_property
    def rated(self) -> Ratings | None:
        """The explicit ratings: these, the rated pairs of a log, or None."""
        if self.feedback == "ratings":
            return self
        if self.log is None or self.log.rating is None:
            return None
        is_rated = ~np.isnan(self.log.rating)
        pair = self.log.pair[is_rated]
        rows = self.user[pair], self.item[pair], self.log.rating[is_rated], self.log.time[is_rated]
        return replace(self, feedback="ratings").with_rows(self.users, self.items, *rows).compact()

    @cached_property
    def genre_items(self) -> dict[str, Ints]:
        """The item rows of each genre, sorted by genre name."""
        members: dict[str, list[int]] = {}
        for row, item_id in enumerate(self.items):
            for genre in self.catalogue.genres.get(item_id, ()):
                members.setdefault(genre, []).append(row)
        return {genre: np.array(members[genre]) for genre in sorted(members)}

    def compact(self) -> Ratings:
        """Drop the user, item and session ids that no pair references."""
        users, user = self.users.compact(self.user)
        items, item = self.items.compact(self.item)
        log = None if self.log is None else self.log.compact_sessions()
        return replace(self, users=users, items=items, user=user, item=item, log=log)

    def take(self, pairs: Bools | Ints | slice) -> Ratings:
        """Return those pairs (a mask or ascending indices), without unreferenced ids."""
        if isinstance(pairs, slice):
            if pairs == slice(None):
                return self.compact()
            pairs = np.arange(*pairs.indices(len(self)))
        return self._select_pairs(pairs, self.users, self.user[pairs]).compact()

    def take_users(self, rows: Ints) -> Ratings:
        """Return the pairs of those users, renumbered in the given order, over the same items."""
        user, pairs = expand_ranges(self.indptr[rows], self.user_counts[rows])
        return self._select_pairs(pairs, self.users.take(rows), user)

    def _select_pairs(self, pairs: Bools | Ints, users: Vocabulary, user: Ints) -> Ratings:
        return replace(
            self,
            users=users,
            user=user,
            item=self.item[pairs],
            value=self.value[pairs],
            time=self.time[pairs],
            log=None if self.log is None else self.log.take_pairs(pairs),
            ledger=None,
        )

    def take_events(self, mask: Bools) -> Ratings:
        """Return those of `events`, with each pair's value and time recomputed from them."""
        if self.log is None:
            return self.take(mask)
        pair = self.log.pair[mask]
        is_start = mark_group_starts(pair)
        pair = pair[is_start]
        users, user = self.users.compact(self.user[pair])
        items, item = self.items.compact(self.item[pair])
        del pair
        events = self.log.take(mask, assign_group_indices(is_start)).compact_sessions()
        return self._with_log(users, items, user, item, events)

    def take_original_events(self, mask: Bools) -> Ratings:
        """Return those of `to_events()`. Only the returns among them cancel purchases."""
        if self.ledger is None:
            return self.take_events(mask)
        return self._rebuild_from_events(self.to_events().take(mask))

    def without_guests(self) -> Ratings:
        """Return the other users, over the same items."""
        return self.take_users(np.flatnonzero(~self.guests)) if self.guest_count else self

    def without_users(self, user_ids: Collection[str]) -> Ratings:
        """Remove all events of those users, and of the guests who share a session with them."""
        if not any(user_id in self.all_user_ids for user_id in user_ids):
            return self
        if self.feedback == "ratings":
            return self.take(~np.isin(self.user, self.users.get_rows(user_ids)))
        table = self.to_events()
        return self._rebuild_from_events(table.take(~table.find_user_events(user_ids)))

    def select_users(self, user_ids: Collection[str]) -> Ratings:
        """Return all events of those users, including their returns."""
        table = self.to_events()
        return self.take_original_events(np.isin(table.user, table.users.get_rows(user_ids)))

    def without_items(self, item_ids: Collection[str]) -> Ratings:
        """Remove all events of those items, and mark them as ignored in the catalogue."""
        ratings = self.with_catalogue(self.catalogue.ignore_items(item_ids))
        item_rows = self.all_item_ids.get_rows(item_ids) if item_ids else np.empty(0)
        if not (item_rows >= 0).any():
            return ratings
        if self.feedback == "ratings":
            return ratings.take(~np.isin(self.item, item_rows)).resolve_scale()
        table = self.to_events()
        return ratings._rebuild_from_events(
            table.take(~np.isin(table.item, item_rows))
        ).resolve_scale()

    def _rebuild_from_events(self, table: EventTable) -> Ratings:
        return self.with_events(table.compact()).compact()

    def take_until(self, moment: float) -> Ratings:
        """Return what was known at `moment`, including undated events, and infer its scale."""
        ratings = self._undo_returns_after(moment)
        return ratings.take_events(~(ratings.events.time > moment)).resolve_scale()

    def take_after(self, moment: float, end: float = np.inf) -> Ratings:
        """Return the events in the interval (moment, end], as they were known at `end`."""
        ratings = self._undo_returns_after(end)
        time = ratings.events.time
        return ratings.take_events((time > moment) & (time <= end))

    def _undo_returns_after(self, moment: float) -> Ratings:
        """An undated return may be later than `moment`, so it is undone too."""
        if self.ledger is None or moment == np.inf:
            return self
        table = self.to_events()
        return self._rebuild_from_events(table.take((table.weight > 0) | (table.time <= moment)))

    def reindex_items(self, items: Vocabulary) -> Ratings:
        """Return the same users over `items`, without the pairs of other items."""
        item_rows = items.get_rows(self.items)
        if self.feedback == "clicks":
            table = replace(self, ledger=None).to_events()
            table = replace(table, items=items, item=item_rows[table.item])
            return self.with_events(table.take(table.item >= 0))
        item = item_rows[self.item]
        keep_mask = item >= 0
        columns = [column[keep_mask] for column in (self.user, item, self.value, self.time)]
        return self.with_rows(self.users, items, *columns)

    def merge(self, newer: Ratings) -> Ratings:
        """Return these ratings and `newer` on this scale. Newer titles only fill gaps.

        Clicks add up, and returns cancel earlier purchases. Known users and items keep their rows,
        even if no pair is left to them, and new ones follow.
        """
        users, user_rows = self.users.join(newer.users)
        items, item_rows = self.items.join(newer.items)
        base = self.with_catalogue(newer.catalogue.merge(self.catalogue))
        if self.feedback == "clicks":
            table = replace(self, users=users, items=items).to_events()
            ratings = base.with_events(table.concatenate(newer.to_events()))
            # The ids that only the ledger needs come last.
            user_count = max(len(users), ratings.user.max(initial=-1) + 1)
            item_count = max(len(items), ratings.item.max(initial=-1) + 1)
            if ratings.shape == (user_count, item_count):
                return ratings
            users = ratings.users.take(slice(user_count))
            return replace(ratings, users=users, items=ratings.items.take(slice(item_count)))
        return base.with_rows(
            users,
            items,
            np.concatenate([self.user, user_rows[newer.user]]),
            np.concatenate([self.item, item_rows[newer.item]]),
            np.concatenate([self.value, newer.value]),
            np.concatenate([self.time, newer.time]),
        )

    @staticmethod
    def merge_all(parts: Sequence[Ratings]) -> Ratings:
        """Merge `parts` in order. By halves, each row is copied a logarithmic number of times."""
        if len(parts) == 1:
            return parts[0]
        middle = len(parts) // 2
        return Ratings.merge_all(parts[:middle]).merge(Ratings.merge_all(parts[middle:]))

    def check_compatible(self, newer: Ratings) -> None:
        """Raise TastemapError if `newer` adds clicks to ratings, or has a rating off the scale."""
        if self.feedback == "ratings" and newer.feedback == "clicks":
            raise TastemapError("These are clicks, and cannot be added to ratings.")
        rated = newer.rated
        if self.rated is None or rated is None:
            return

        def make_error(problem: str, index: int) -> TastemapError:
            user_id = rated.users.ids[rated.user[index]]
            item_id = rated.items.ids[rated.item[index]]
            return TastemapError(f"User {user_id!r}, item {item_id!r}: {problem}")

        check_scale(rated.value, self.scale, "scale" in self.explicit_fields, make_error)

    def sort_ids(self) -> Ratings:
        """Sort users and items by id, so that results do not depend on the order of arrival."""
        if self.users.is_sorted() and self.items.is_sorted():
            return self
        by_user = self.take_users(np.argsort(self.users.ids))
        ratings = by_user.reindex_items(self.items.take(np.argsort(self.items.ids)))
        return replace(ratings, ledger=self.ledger)

    def get_value_columns(self) -> dict[str, Floats]:
        """Return each pair's `rating`, if any pair has one, and for clicks its total `weight`."""
        if self.feedback == "ratings":
            return {"rating": self.value}
        columns = {}
        if self.rated:
            columns["rating"] = np.full(len(self), np.nan)
            columns["rating"][self.find_pairs(self.rated)] = self.rated.value
        return columns | {"weight": self.events.aggregate_pairs(len(self))[0]}

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each pair.

        Returns:
            The columns user_id, item_id, rating and rated_at (UTC). Clicks have their total weight
            as `count`, and `rating` only if some pair has one.

        Examples:
            >>> import tastemap
            >>> list(tastemap.read_ratings("demo").to_frame().columns)
            ['user_id', 'item_id', 'rating', 'rated_at']
        """
        return pd.DataFrame(
            {
                "user_id": pd.Index(self.users.ids).take(self.user),
                "item_id": pd.Index(self.items.ids).take(self.item),
                **self.get_value_columns(),
                "rated_at": np.round(self.time * 1e6).astype("datetime64[us]"),
            }
        ).rename(columns={"weight": "count"})
