"""Parsing and validation of the history and the cart in a request."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import compress
from time import time as get_unix_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.errors import TastemapError
from tastemap.inference.item_lookup import ItemLookup, format_id_list
from tastemap.ratings.events import EventTable
from tastemap.ratings.ids import Vocabulary, to_id
from tastemap.ratings.io.frames import read_pairs
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.scale import check_scale
from tastemap.ratings.sequences import SESSION_GAP
from tastemap.ratings.table import Ratings

History = Mapping[Any, float] | pd.DataFrame | Iterable[Any]
"""Items by id or title: a list of them, a dict of their ratings or counts, or a frame of item_id
and, optionally, rating and rated_at. Any other frame is read as another site's export."""
NEW_USER = Vocabulary.from_ids(["(new user)"])
EVENT_GAP_SECONDS = 5
"""The interval between the undated events of an ordered history."""


class ParsedHistory(NamedTuple):
    ratings: Ratings
    """The events of the history and of the cart that are of rated items."""
    unrated: Ratings | None
    """The other events, over the rankable items, if there are any."""
    omitted_items: Ints
    """The rows of the cart's items, and of items that an export lists without a rating."""
    cart_items: Ints
    in_session: bool
    notes: list[str]

    @property
    def is_empty(self) -> bool:
        return not len(self.ratings) and self.unrated is None


def parse_history(
    history: History, items: ItemLookup, now: float = np.nan, cart: Sequence[Any] = ()
) -> ParsedHistory:
    """Convert `history`, followed by `cart`, to one user's events.

    An item without a rating gets the top rating or one click. The undated entries of a list or a
    frame follow all other events, in order. Those of a dict or a set have the time `now`.
    """
    train = items.ratings
    seen_ids = []
    notes = []
    if isinstance(history, pd.DataFrame) and ("item_id" not in history or "year" in history):
        from tastemap.ratings.io.history import read_history

        export = read_history(history, ReadOptions(), train)
        notes = [export.note] if len(export.rows) < len(history) else []
        history = export.rows
        seen_ids = export.seen
    ids, raw_values, time = _unpack_history(history, train)
    history_length = len(ids)
    ids += cart
    is_clicks = train.feedback == "clicks"
    value = np.full(len(ids), 1.0 if is_clicks else train.scale[1])
    rating = None
    if raw_values is not None and is_clicks and train.rated is not None:
        rating = np.append(_validate_values(raw_values, ids, train), np.full(len(cart), np.nan))
    elif raw_values is not None:
        value[:history_length] = _validate_values(raw_values, ids, train)

    is_ordered = not isinstance(history, Mapping | Set | pd.Series)
    is_undated = np.isnan(time)
    end = np.fmax.reduce(time, initial=np.nan_to_num(np.fmax(train.time_span[1], now)))
    sequence_times = end + EVENT_GAP_SECONDS * np.cumsum(is_undated)
    time = np.where(is_undated, sequence_times if is_ordered else now, time)
    cart_time = end + EVENT_GAP_SECONDS * (is_undated.sum() + 1)
    time = np.append(time, np.full(len(cart), cart_time))

    item = items.resolve_rows(ids)
    if (item < 0).any():
        ignored_ids = format_id_list(compress(ids, item < 0))
        notes = [f"Ignored items that the model has not seen: {ignored_ids}."]

    def select_events(mask: Bools, vocabulary: Vocabulary) -> Ratings:
        user = np.zeros(mask.sum(), dtype=np.int32)
        columns = item[mask], value[mask], time[mask], None if rating is None else rating[mask]
        return train.with_rows(NEW_USER, vocabulary, user, *columns)

    is_unrated = item >= len(train.items)
    cart_items = item[history_length:][item[history_length:] >= 0]
    omitted_items = np.append(cart_items, items.vocabulary.get_rows(seen_ids))
    return ParsedHistory(
        select_events((item >= 0) & ~is_unrated, train.items),
        select_events(is_unrated, items.vocabulary) if is_unrated.any() else None,
        omitted_items[omitted_items >= 0],
        cart_items,
        bool(len(cart_items) or (is_clicks and is_ordered and (item >= 0).any())),
        notes,
    )


def prepend_events(visit: ParsedHistory, events: EventTable, items: ItemLookup) -> ParsedHistory:
    """Add one user's recorded `events`, which the model was not trained on, before `visit`."""
    train = items.ratings
    item = items.vocabulary.get_rows(events.items)[events.item]

    def merge_events(mask: Bools, vocabulary: Vocabulary, later: Ratings | None) -> Ratings:
        # The user keeps their own id, by which a return finds its purchase.
        ratings = train.with_table(replace(events, items=vocabulary, item=item).take(mask))
        return ratings.merge(replace(later, users=events.users)) if later else ratings

    is_unrated = item >= len(train.items)
    visit = visit._replace(
        ratings=merge_events((item >= 0) & ~is_unrated, train.items, visit.ratings)
    )
    if is_unrated.any():
        unrated = merge_events(is_unrated, items.vocabulary, visit.unrated)
        visit = visit._replace(unrated=unrated or None)
    is_recent = not get_unix_time() - events.time.max() > SESSION_GAP
    in_session = train.feedback == "clicks" and is_recent and not visit.is_empty
    return visit._replace(in_session=visit.in_session or in_session)


def _unpack_history(history: History, train: Ratings) -> tuple[list[Any], list[Any] | None, Floats]:
    """Return the item names, their values or None, and their times."""
    if isinstance(history, pd.DataFrame):
        _, _, items, item, time = read_pairs(history.assign(user_id=0), train)
        return list(items.ids[item]), list(history["rating"]) if "rating" in history else None, time
    if isinstance(history, Mapping | pd.Series):
        return [*history.keys()], [*dict(history).values()], np.full(len(history), np.nan)
    if isinstance(history, Iterable) and not isinstance(history, str):
        ids = list(history)
        return ids, None, np.full(len(ids), np.nan)
    raise TastemapError("history must be a list of items, a dict of ratings, or a DataFrame.")


def _validate_values(raw_values: list[Any], ids: list[Any], train: Ratings) -> Floats:
    def make_error(problem: str, index: int) -> TastemapError:
        return TastemapError(f"In the history, for {to_id(ids[index])!r}, {problem}")

    try:
        values = np.array(raw_values, dtype=float)
    except (TypeError, ValueError) as cause:
        raise TastemapError(f"A rating in the history is not a number: {cause}.") from None
    if not (is_finite := np.isfinite(values)).all():
        raise make_error("the rating is missing or infinite.", int(is_finite.argmin()))
    if train.rated is not None:
        check_scale(values, train.scale, "scale" in train.explicit_fields, make_error)
    elif (out_of_range := (values < 1e-6) | (values > 1e15)).any():
        problem = "the number of clicks must be above 0 and at most 1e15."
        raise make_error(problem, int(out_of_range.argmax()))
    return values
