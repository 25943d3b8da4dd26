"""The values of the rows: ratings, or the weights and kinds of events."""

from functools import partial
from typing import Any

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap._utils.option_names import format_option
from tastemap.ratings.events import EventKind
from tastemap.ratings.io.options import DecimalMark
from tastemap.ratings.io.parsing.rows import Rows
from tastemap.ratings.io.parsing.sentinels import find_sentinel
from tastemap.ratings.io.schema.event_kinds import classify_event, is_cancelled_status
from tastemap.ratings.io.values.cells import is_missing, raise_if_any
from tastemap.ratings.io.values.names import is_named_as
from tastemap.ratings.io.values.numbers import parse_numbers
from tastemap.ratings.scale import Scale, check_scale, count_values

_BOOLEANS = {"t": "1", "f": "0"}
"""As PostgreSQL writes them in CSV."""


def parse_ratings(rows: Rows, scale: Scale | None) -> Floats:
    """Return each row's rating, or NaN. A likely sentinel for "not rated" is refused."""
    ratings = rows.parse("rating", partial(_parse_rating_texts, rows))
    values, counts = count_values(ratings)
    if (sentinel := find_sentinel(values, counts, rows.options.real_rating, scale)) is None:
        return ratings
    low, high = scale or values[values != sentinel][[0, -1]]
    value = int(sentinel) if sentinel % 1 == 0 else sentinel
    raise rows.build_error(
        f"{value} looks like a marker for 'not rated': it occurs "
        f"{counts[values == sentinel][0]:,} time(s), and the other ratings run from {low:g} to "
        f"{high:g}. Give {format_option('not_rated', value)} to leave it out, or "
        f"{format_option('real_rating', value)} to keep it. "
        f"If the scale is another, give {format_option('scale')}.",
        np.argmax(ratings == sentinel),
    )


def drop_unrated(rows: Rows, scale: Scale | None) -> Floats:
    """Drop the rows without a rating, and return the ratings of the others."""
    ratings = parse_ratings(rows, scale)
    is_blank = rows.mask("rating", is_missing)
    return ratings[rows.drop(without_rating=is_blank, not_rated=np.isnan(ratings))]


def validate_scale(rows: Rows, ratings: Floats, scale: Scale, is_stated: bool, advice: str) -> None:
    def build_error(problem: str, row: int) -> Any:
        return rows.build_error(f"{problem} {advice}", row)

    check_scale(ratings, scale, is_stated, build_error, rows.options.real_rating)


def parse_events(rows: Rows) -> dict[str, Any]:
    """Return the `weight`, `quantity` and `kind` of an `EventTable`.

    A return keeps its row, with a negative weight. Other rows that show no interest are dropped.
    """
    schema = rows.schema
    weight = quantity = np.ones(len(rows), dtype=np.float32)
    if "count" in rows.columns:
        weight = quantity = rows.parse("count", partial(_parse_counts, decimal=schema.decimal))
    is_return = quantity < 0
    kind = np.full(len(rows), EventKind.PURCHASE, np.int8) if schema.is_purchase_log else None
    if event := rows.columns.get("event"):
        event_weights = [schema.event_weights.get(name, 1) for name in event.values]
        event_weight = np.array(event_weights, np.float32)[event.codes]
        kind = np.array([classify_event(name)[0] for name in event.values], np.int8)[event.codes]
        weight = np.where(event_weight < 0, event_weight * abs(quantity), event_weight * quantity)
        is_return &= np.isin(kind, [EventKind.PURCHASE, EventKind.OTHER]) & (event_weight > 0)
        # A cancelled order's row is the purchase itself, so it must not cancel another one.
        if not is_named_as(schema.names["event"], "status"):
            is_return |= (kind == EventKind.RETURN) & (weight < 0)
        kind[kind == EventKind.RETURN] = EventKind.OTHER
    if kind is not None:
        kind[is_return] = EventKind.RETURN
    is_cancelled = rows.mask("status", is_cancelled_status)
    is_cancelled |= rows.mask("cancellation", lambda text: not is_missing(text))
    keep_mask = rows.drop(returns=((weight < 0) | is_cancelled) & ~is_return, no_weight=weight == 0)
    return {
        "weight": weight[keep_mask],
        "quantity": abs(quantity[keep_mask]) if event else None,
        "kind": None if kind is None else kind[keep_mask],
    }


def _parse_rating_texts(rows: Rows, texts: list[str]) -> Floats:
    markers = rows.options.not_rated
    words = {marker.casefold() for marker in markers if isinstance(marker, str)}
    texts = ["" if text.casefold() in words else _BOOLEANS.get(text, text) for text in texts]
    ratings = parse_numbers(texts, rows.schema.decimal)
    ratings[np.isin(ratings, [marker for marker in markers if isinstance(marker, float)])] = np.nan
    problem = f"is too large for a rating. Give {format_option('rating_column')} another column."
    raise_if_any(np.abs(ratings) >= 1e8, problem)
    return ratings


def _parse_counts(texts: list[str], decimal: DecimalMark | None) -> Floats:
    counts = np.nan_to_num(parse_numbers(texts, decimal, is_count=True), nan=1)
    problem = f"is too large for a count. Give {format_option('count_column')} another column."
    raise_if_any(np.abs(counts) > 1e15, problem)
    return counts.astype(np.float32)
