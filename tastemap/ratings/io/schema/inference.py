"""From a raw table to its `Schema`. Roles come from the first rows, the rest from whole columns."""

import re
from difflib import get_close_matches

import numpy as np
import pandas as pd

from tastemap._utils.option_names import format_option
from tastemap.errors import make_unknown_name_error
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import DateOrder, ReadOptions
from tastemap.ratings.io.schema.event_kinds import classify_event
from tastemap.ratings.io.schema.layouts import (
    expose_nested_keys,
    reject_basket_layout,
    reject_packed_orders,
)
from tastemap.ratings.io.schema.long import assign_history_roles, assign_long_roles
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.io.schema.roles import RoleAssignment
from tastemap.ratings.io.schema.wide import is_wide, melt_table
from tastemap.ratings.io.values.cells import Column, is_missing
from tastemap.ratings.io.values.names import normalize_name
from tastemap.ratings.io.values.numbers import find_decimal_marks, parse_number
from tastemap.ratings.io.values.times import find_date_orders, has_date_order
from tastemap.ratings.table import Feedback, Ratings

_LOG_ROLES = ("event", "count", "session", "status", "cancellation")
_GUEST_MARKER = re.compile(r"(?i)0(\.0)?|-1(\.0)?|undefined|unknown|guest|anonymous|\(not set\)")
_PURCHASE_NAME = re.compile("quantity|qty|^units|price|^order|invoice|^purchase")
_REVIEW_TEXT_NAME = re.compile(r"(review)?(text|body|content)|reviews?|comments?|reviewid")
_MAX_EVENT_KINDS = 200


def infer_schema(
    table: RawTable,
    options: ReadOptions,
    items: RawTable | None = None,
    dataset: Ratings | None = None,
    base: Schema | None = None,
) -> tuple[RawTable, Schema]:
    """Return the table in long form, and its schema.

    For a test or inbox file, `dataset` and `base` are the data set's ratings and schema.
    """
    roles = assign_roles(table, options, items, dataset, base)
    if dataset is None and roles.table.metadata.get("layout") != "wide":
        _unassign_item_attributes(roles)
    if "title" in roles.indices and "title" not in roles.explicit and _has_headlines(roles):
        del roles.indices["title"]
    feedback = _infer_feedback(roles, options, dataset)
    return roles.table, _build_schema(roles, options, feedback, dataset, base)


def assign_roles(
    table: RawTable,
    options: ReadOptions,
    items: RawTable | None,
    dataset: Ratings | None,
    base: Schema | None,
) -> RoleAssignment:
    if table.is_empty:
        raise table.build_error("it holds no ratings or clicks (no rows).")
    reject_basket_layout(table)
    feedback = options.feedback if dataset is None else dataset.feedback
    table = expose_nested_keys(table, options)
    roles = RoleAssignment.from_options(table, options, lenient=dataset is not None)
    if options.layout != "wide":
        reject_packed_orders(roles)
    if base is None or not roles.apply_schema(base):
        has_wide_layout = options.layout == "wide" if options.layout else is_wide(roles)
        # Later ratings for a wide data set may come with a row for each.
        is_long_file = dataset is not None and all(map(roles.find_by_name, ("rating", "item")))
        if has_wide_layout and not is_long_file:
            roles = melt_table(roles, "count" if feedback == "clicks" else "rating")
        else:
            assign_long_roles(roles, feedback, dataset, items)
    return roles


def infer_history_schema(table: RawTable, options: ReadOptions, dataset: Ratings) -> Schema:
    roles = RoleAssignment.from_options(table, options, lenient=True)
    assign_history_roles(roles, dataset)
    feedback: Feedback = "ratings" if "rating" in roles.indices else "clicks"
    return _build_schema(roles, options, feedback, dataset, None)


def _count_distinct_pairs(first: Column, second: Column) -> int:
    """Cells of `second` that differ only in their spacing have two codes, but count as one."""
    second_codes = pd.factorize(np.array(second.values, object))[0][second.codes]
    return len(pd.unique(first.codes.astype(np.int64) * len(second.values) + second_codes))


def _unassign_item_attributes(roles: RoleAssignment) -> None:
    """A column that is constant within each item is neither a rating nor a count."""
    table = roles.table
    columns = table.preload(roles.indices)
    item = columns["item"]
    for role in {"rating", "count"} & set(roles.indices) - roles.explicit:
        column = columns[role]
        # Stars and small counts can be constant within each item by chance.
        is_stars = len(column.values) <= 21 and all(
            is_missing(text) or (0 <= (number := parse_number(text)) <= 10 and number % 0.5 == 0)
            for text in column.values
        )
        if is_stars or not 1 < len(column.values) <= len(item.values):
            continue
        is_constant = all(  # the first rows usually decide
            _count_distinct_pairs(item.take(rows), column.take(rows)) == len(item.take(rows).values)
            for rows in (slice(10_000), slice(None))
        )
        if is_constant and _count_distinct_pairs(item, columns["user"]) >= len(item.values) + 10:
            index = roles.indices.pop(role)
            if role == "rating" and table.header:
                raise table.build_error(
                    f"{table.format_names([index])} never varies within an item, so it is not a "
                    f"user's rating. Give {format_option('rating_column', 'none')}, or confirm "
                    f"it with {table.format_option('rating_column', index)}."
                )


def _has_headlines(roles: RoleAssignment) -> bool:
    """Whether the titles are reviews' headlines, which differ between an item's rows."""
    columns = roles.table.preload(roles.indices)
    has_title = ~(columns["title"].mask_blank() | columns["item"].mask_blank())
    item = columns["item"].take(has_title)
    pair_count = _count_distinct_pairs(item, columns["title"].take(has_title))
    differing_count = pair_count - len(item.values)
    agreeing_count = len(item.codes) - pair_count
    names = list(map(normalize_name, roles.table.header))
    is_beside_review = "title" in names and any(map(_REVIEW_TEXT_NAME.fullmatch, names))
    if is_beside_review and names[roles.indices["title"]] == "title" and agreeing_count < 2:
        return True
    # In a long log, many items have a few rows with a remark in place of their title.
    return differing_count > max(min(len(item.values) / 5, agreeing_count), agreeing_count / 10)


def _infer_feedback(
    roles: RoleAssignment, options: ReadOptions, dataset: Ratings | None
) -> Feedback:
    """Decide between ratings and clicks, and unassign the roles that then have no use."""
    if "rating" not in roles.indices:
        return "clicks"
    columns = roles.table.preload(roles.indices)
    is_data_row = ~(columns["user"].mask_blank() & columns["item"].mask_blank())
    user, item, rating = (columns[role] for role in ("user", "item", "rating"))
    if not is_data_row.all():
        user, item, rating = (column.take(is_data_row) for column in (user, item, rating))
    row_count = len(rating.codes)
    unrated_fraction = np.count_nonzero(rating.mask(is_missing)) / max(row_count, 1)
    is_all_ones = 1 not in options.real_rating and all(parse_number(v) == 1 for v in rating.values)
    # A melted matrix has missing ratings too, but in a row for every user and item.
    is_melted = row_count == len(user.values) * len(item.values)
    is_partly_rated = 0.5 < unrated_fraction < 1 and not is_melted and row_count > 20
    if "event" in roles.indices:
        is_partly_rated = unrated_fraction > 0.1
    is_weighted = options.event_weights or roles.explicit & set(roles.indices) & {"event", "count"}
    is_log = is_weighted or is_partly_rated or (is_all_ones and row_count >= 100)
    feedback = options.feedback if dataset is None else dataset.feedback
    if feedback == "ratings" or (feedback is None and not is_log):
        for role in _LOG_ROLES:
            roles.indices.pop(role, None)
        return "ratings"
    has_ratings = (unrated_fraction or "rating" in roles.explicit) and not is_all_ones
    if unrated_fraction == 1 or not (has_ratings if dataset is None else dataset.rated):
        del roles.indices["rating"]
    return "clicks"


def _build_schema(
    roles: RoleAssignment,
    options: ReadOptions,
    feedback: Feedback,
    dataset: Ratings | None,
    base: Schema | None,
) -> Schema:
    """A format comes from its option, else from the table's own values, else from `base`."""
    table = roles.table
    columns = table.preload(roles.indices)
    numeric_columns = [columns[role] for role in ("rating", "count") if role in columns]
    marks = find_decimal_marks(text for column in numeric_columns for text in column.values[:9999])
    date_order = base.date_order if base else None
    decimal = base.decimal if base else None
    if marks:
        decimal = marks.pop() if len(marks) == 1 else None
    guest_markers = {*table.guest_markers, *(base.guest_markers if base else ())}
    if "user" in columns:
        known_users = dataset.users if dataset else ()
        guest_markers |= {m for m in find_guest_markers(columns["user"]) if m not in known_users}
    return Schema(
        indices=roles.indices,
        names={role: table.get_name(index) for role, index in roles.indices.items()},
        column_count=table.width,
        has_header=bool(table.header),
        explicit_roles=tuple(sorted(roles.explicit)),
        feedback=feedback,
        date_order=options.date_order or _infer_date_order(roles) or date_order,
        decimal=options.decimal or decimal,
        guest_markers=tuple(sorted(guest_markers)),
        event_weights=_resolve_event_weights(roles, options, strict=dataset is None),
        is_purchase_log=any(_PURCHASE_NAME.search(normalize_name(name)) for name in table.header),
    )


def _infer_date_order(roles: RoleAssignment) -> DateOrder | None:
    table, index = roles.table, roles.indices.get("time")
    if index is None or not any(map(has_date_order, table.sample[index])):
        return None
    orders = find_date_orders(Column.from_arrow(table.cache[index]).values)
    return next(iter(orders)) if len(orders) == 1 else None


def find_guest_markers(user: Column) -> list[str]:
    """Return the values such as NULL or 0 that have far more rows than a real user has."""
    is_marker = [is_missing(text) or bool(_GUEST_MARKER.fullmatch(text)) for text in user.values]
    if all(is_marker) or not any(is_marker):
        return []
    row_counts = np.bincount(user.codes, minlength=len(user.values))
    min_rows = max(10, 3 * np.quantile(np.delete(row_counts, is_marker), 0.99))
    markers = [(user.values[i], row_counts[i]) for i in np.flatnonzero(is_marker)]
    # Where ids are numbered from 0 by activity, user 0 has the most rows.
    return [
        text
        for text, row_count in markers
        if text and row_count >= max(min_rows, 0.05 * len(user.codes) * text.startswith("0"))
    ]


def _resolve_event_weights(
    roles: RoleAssignment, options: ReadOptions, strict: bool
) -> dict[str, float]:
    """If `strict`, the `event_weights` option must fit the table."""
    table, index = roles.table, roles.indices.get("event")
    overrides = {event.casefold(): w for event, w in (options.event_weights or {}).items()}
    option = format_option("event_weights")
    if index is None:
        if overrides and strict and "rating" not in roles.indices:
            raise table.build_error(f"{option} needs {format_option('event_column')}.")
        return {}
    events = sorted(set(table.cache[index].values) - {table.get_name(index)})
    if len(events) > _MAX_EVENT_KINDS:
        raise table.build_error(
            f"{table.format_names([index])} has {len(events):,} kinds of event. "
            f"Give {format_option('event_column')} another column, or none."
        )
    present = {event.casefold() for event in events}
    # An event may be absent from one export, so only a likely misspelling is refused.
    for event in sorted(set(overrides) - present) if strict else ():
        unmatched = present - set(overrides)
        if unmatched == present or get_close_matches(event, unmatched, cutoff=0.8):
            raise table.build_error(f"{option}: {make_unknown_name_error('event', event, events)}")
    return {event: overrides.get(event.casefold(), classify_event(event)[1]) for event in events}
