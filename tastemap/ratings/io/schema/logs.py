"""The roles in a log of clicks or orders: event, count, session and status, and no rating."""

import re

import numpy as np

from tastemap._utils.option_names import format_option
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.schema.event_kinds import classify_event, is_event_name
from tastemap.ratings.io.schema.roles import RoleAssignment
from tastemap.ratings.io.values.numbers import extract_numbers, is_number
from tastemap.ratings.io.values.times import is_date, is_time
from tastemap.ratings.table import Feedback

_OPINION = re.compile(
    r"(very )?(good|bad|poor|fair|great|excellent|ok(ay)?|awful|terrible|(dis)?liked?|loved?|hated?"
    r"|(thumbs? ?)?(up|down)|yes|no|positive|negative|neutral|high|low)",
    re.IGNORECASE,
)
_RATING_NAME = re.compile("rating|score|stars|grade")
_NEVER_A_RATING = re.compile(
    r"price|cost|amount|revenue|discount|total|position|rank$|duration|dwell|session|order|"
    r"year|month|week|day|hour|latitude|longitude|^(age|lat|lon|lng|gender|sex|step)$|id$"
)
_UNRELATED_DATE = re.compile("release|publi|birth|signup|regist|join|expir")


def assign_log_roles(roles: RoleAssignment, feedback: Feedback | None, is_unrated: bool) -> None:
    """`feedback` is what the rows must be, if known. `is_unrated` rules out any rating."""
    table = roles.table
    roles.assign("status", roles.find_by_name("status"))
    roles.assign("cancellation", roles.find_by_name("cancellation"))
    _assign_session(roles)
    assign_event(roles)
    if roles.is_unassigned("count") and feedback != "ratings":
        _assign_count(roles, is_unrated)
    if "rating" in roles.indices:
        return
    _reject_possible_ratings(roles, feedback)
    if roles.is_unassigned("time"):
        dates = [index for index in roles.list_candidates() if table.is_mostly(index, is_date)]
        dates = [i for i in dates if not _UNRELATED_DATE.search(table.get_normalized_name(i))]
        roles.assign("time", dates if len(dates) == 1 else [])


def assign_event(roles: RoleAssignment) -> None:
    """Assign the event by its name, or else if nearly all of a column's values name events."""
    table = roles.table

    def has_events(index: int) -> bool:
        cells = list(filter(None, table.sample[index]))
        if len(set(cells)) > 20 or all(map(_OPINION.fullmatch, cells)):
            return False
        events = set(filter(is_event_name, set(cells)))
        has_interest = any(classify_event(event)[1] > 0 for event in events)
        return has_interest and sum(cell in events for cell in cells) >= 0.9 * len(cells)

    candidates = roles.list_candidates()[0 if table.header else 2 : 30]  # unnamed ids come first
    roles.assign("event", roles.find_by_name("event") or list(filter(has_events, candidates)))


def _assign_session(roles: RoleAssignment) -> None:
    table = roles.table
    candidates = roles.find_by_name("session")
    # Beside columns such as `Lineitem sku`, an unprefixed name or id is the order's.
    if table.get_normalized_name(roles.indices["item"]).startswith("line"):
        unused = roles.list_unused()
        candidates[:0] = [i for i in unused if table.get_normalized_name(i) in ("name", "id")]
    # An id that only the purchases have does not group the other events.
    filled = [i for i in candidates if 2 * sum(map(bool, table.sample[i])) > len(table.sample[i])]
    roles.assign("session", filled)


def _assign_count(roles: RoleAssignment, is_unrated: bool) -> None:
    """A count has a usual name, or stands in the position of an unnamed rating."""
    table, index = roles.table, roles.indices.get("rating")
    is_unnamed = not table.header or table.get_normalized_name(index or 0) == "value"
    if index is not None and is_unnamed and "rating" not in roles.explicit:
        if is_unrated or _is_long_tailed(table.sample[index]):
            roles.indices["count"] = roles.indices.pop("rating")
    elif counts := [i for i in roles.find_by_name("count") if table.is_mostly(i, is_number)]:
        is_weight = table.get_normalized_name(counts[0]) == "weight"  # may be a rating
        if is_unrated or not (is_weight and _is_rating_like(table, counts[0])):
            roles.assign("count", counts)


def _is_long_tailed(cells: list[str]) -> bool:
    """Whether the values are distributed like counts, and not like ratings with a sentinel."""
    numbers = extract_numbers(cells)
    if not len(numbers) or numbers.min() < 0 or numbers.max() <= 100:
        return False
    return len(set(numbers[numbers > 3 * max(np.median(numbers), 5)])) >= 5


def _is_rating_like(table: RawTable, index: int) -> bool:
    if not table.is_mostly(index, is_number):
        return table.is_mostly(index, _OPINION.fullmatch)
    numbers = extract_numbers(table.sample[index])
    is_small = np.quantile(np.abs(numbers), 0.9) <= 100
    return bool(is_small and (numbers != 1).any() and not _is_long_tailed(table.sample[index]))


def _reject_possible_ratings(roles: RoleAssignment, feedback: Feedback | None) -> None:
    """Ratings under an unusual name must not be read as clicks."""
    table, assigned = roles.table, set(roles.indices)
    unused = roles.list_candidates()
    candidates = [i for i in unused if not _NEVER_A_RATING.search(table.get_normalized_name(i))]
    suspects = [i for i in roles.list_unused() if _RATING_NAME.search(table.get_normalized_name(i))]
    # Exports of events or of order lines have many other columns of small numbers.
    if not ("event" in assigned or assigned >= {"session", "count"}):
        suspects += [i for i in candidates if i not in suspects and _is_rating_like(table, i)]
    if len(unused) == len(candidates) == 1 and not (suspects or assigned & {"event", "count"}):
        is_plain_number = table.is_mostly(unused[0], is_number)
        suspects = unused if is_plain_number and not table.is_mostly(unused[0], is_time) else []
    advice = format_option("rating_column")
    if suspects:
        advice = table.format_option("rating_column", suspects[0])
    if feedback == "ratings":
        raise table.build_error(
            f"it has no ratings among {table.format_names()}. If one is the rating, give {advice}."
        )
    if suspects and not (feedback or roles.explicit & {"rating", "event", "count"}):
        raise table.build_error(
            f"{table.format_names(suspects)} may hold ratings. If so, give {advice}. For a log of "
            f"clicks, give {table.format_option('count_column', suspects[0])} if they are counts, "
            f"and otherwise {format_option('rating_column', 'none')}."
        )
