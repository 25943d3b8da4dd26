"""The roles in a table with a row for each rating or event: by name, or else by position."""

import re

import numpy as np

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.header import is_row_counter
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.schema.layouts import reject_list_columns
from tastemap.ratings.io.schema.logs import assign_event, assign_log_roles
from tastemap.ratings.io.schema.roles import RoleAssignment, has_time_of_day
from tastemap.ratings.io.values.cells import is_missing, quote_value, strip_formula
from tastemap.ratings.io.values.names import (
    VISITOR_ID,
    find_named_columns,
    find_year_columns,
    is_named_as,
    normalize_name,
)
from tastemap.ratings.io.values.numbers import extract_numbers, is_number
from tastemap.ratings.io.values.times import is_date, is_time
from tastemap.ratings.table import Feedback, Ratings

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:[\d.]+)? ?([ap]\.?m\.?)?", re.IGNORECASE)
_TIME_OF_DAY_NAME = re.compile(
    r"(rating|review|rated|local|order|event)?(time(ofday)?|hour|heure|hora|.*zeit)"
)
_NEVER_AN_ID = re.compile(r"comment|review(?!er)|text|notes?$|summary|year|^age$|price|date|time")


class MissingIdColumn(TastemapError):
    """The table has no user or no item column. Another table may have it."""


def assign_long_roles(
    roles: RoleAssignment,
    feedback: Feedback | None,
    dataset: Ratings | None,
    items: RawTable | None,
) -> None:
    table = roles.table
    if items and roles.is_unassigned("item"):
        # Of two item ids, such as a product's and its variant's, the items table's is meant.
        item_names = tuple(map(table.get_normalized_name, roles.find_by_name("item")))
        shared_names = set(map(normalize_name, items.header))
        names = enumerate(map(normalize_name, table.header))
        shared = [i for i, name in names if name in shared_names and name.endswith(item_names)]
        roles.assign("item", shared if len(shared) == 1 else [])
    # Analytics tools give every visitor an id, and leave the user blank until they log in.
    if all(_is_mostly_blank(table.sample[index]) for index in roles.find_by_name("user")):
        names = enumerate(map(normalize_name, table.header))
        roles.assign("user", [index for index, name in names if re.fullmatch(VISITOR_ID, name)])
    _assign_roles(roles, ["user", "item"], feedback, dataset)


def assign_history_roles(roles: RoleAssignment, dataset: Ratings) -> None:
    """A history needs no user and no ratings, and may have the years of its items."""
    table = roles.table

    def count_known_ids(index: int) -> int:
        return sum(strip_formula(cell) in dataset.items for cell in table.sample[index])

    id_columns = [
        index
        for index, name in enumerate(table.header)
        if is_named_as(name, "item") and not is_named_as(name, "title")
    ]
    roles.assign("item", sorted(id_columns, key=count_known_ids, reverse=True))
    user_names = map(table.get_normalized_name, roles.find_by_name("user"))
    if table.header and all(name.startswith("author") for name in user_names):
        roles.apply_option("user", "none")
    roles.apply_option("genre", "none")
    roles.assign("year", find_year_columns(table.header))
    _assign_roles(roles, ["item"], None if dataset.rated else "clicks", dataset)


def _is_mostly_blank(cells: list[str]) -> bool:
    return 2 * sum(map(is_missing, cells)) > len(cells)


def _assign_roles(
    roles: RoleAssignment, id_roles: list[str], feedback: Feedback | None, dataset: Ratings | None
) -> None:
    table = roles.table
    for role in ("user", "item", "rating", "time", "genre"):
        roles.assign_by_name(role)
    unnamed_roles = list(filter(roles.is_unassigned, id_roles))
    if table.header:
        _assign_by_elimination(roles, id_roles)
        roles.assign_by_name("title")
    else:
        assign_event(roles)
        _assign_by_position(roles, is_history="user" not in id_roles)
    reject_list_columns(roles)
    if missing_roles := [role for role in id_roles if role not in roles.indices]:
        advice = " and ".join(format_option(f"{role}_column") for role in missing_roles)
        if "user" in id_roles:
            advice += f", or {format_option('layout', 'wide')} if there is a row for each user"
        raise MissingIdColumn(
            f"{table.label}: cannot tell which column holds the {' or the '.join(missing_roles)}. "
            f"The columns are {table.format_names()}. Give {advice}."
        )
    for role in unnamed_roles:
        _validate_id_column(roles, role, dataset)
    is_unrated = feedback == "clicks" if dataset is None else dataset.rated is None
    assign_log_roles(roles, feedback, is_unrated)
    _assign_time_of_day(roles)


def _validate_id_column(roles: RoleAssignment, role: str, dataset: Ratings | None) -> None:
    table, index = roles.table, roles.indices[role]
    numbers = extract_numbers(table.sample[index])
    resembles_ratings = len(numbers) > max(2 * len(set(numbers)), 9) and numbers.max() <= 10
    lacks_ratings = role == "item" and "rating" not in roles.indices and dataset is None
    if table.is_mostly(index, is_date) or (resembles_ratings and lacks_ratings):
        raise table.build_error(
            f"{table.format_names([index])} holds values such as "
            f"{quote_value(table.sample[index][0])}, which do not look like {role}s. "
            f"Give {format_option(f'{role}_column')}."
        )


def _assign_by_elimination(roles: RoleAssignment, id_roles: list[str]) -> None:
    """With the rating and one id named, a single other column must be the other id."""
    table = roles.table
    missing_roles = list(filter(roles.is_unassigned, id_roles))
    if len(missing_roles) != 1:
        return
    candidates = []
    for index in roles.list_candidates():
        name = table.get_normalized_name(index)
        is_row_id = "user" in missing_roles and name in ("id", "ratingid")
        is_row_id = is_row_id and table.is_unique(index)
        if not (is_row_id or _NEVER_AN_ID.search(name) or table.is_mostly(index, is_date)):
            candidates.append(index)
    is_history = "user" not in id_roles
    if is_history:
        candidates = find_named_columns(table.header, "title") or candidates
    if len(candidates) == 1 and (is_history or "rating" in roles.indices or table.width == 2):
        roles.assign(missing_roles[0], candidates)


def _assign_by_position(roles: RoleAssignment, is_history: bool) -> None:
    """Unnamed columns are user, item, rating and time in that order, if their values agree."""
    table = roles.table
    open_roles = list(filter(roles.is_unassigned, ("user", "item", "rating")))
    free = [index for index in roles.list_unused() if any(table.sample[index])]
    # An ISBN is as large as an epoch, so only a written date may stand where an id is expected.
    id_count = 1 + (len(free) > 2) if is_history else len(set(open_roles) - {"rating"})
    times = [i for i in free if table.is_mostly(i, is_date if i in free[:id_count] else is_time)]
    free = [index for index in free if index not in times[:1]]
    if len(free) > len(open_roles) and is_row_counter(table.sample[free[0]]):
        free = free[1:]
    has_three_roles = len(free) > 2 and table.is_mostly(free[2], is_number)
    if is_history and "user" in open_roles and not has_three_roles:
        open_roles.remove("user")
    roles.indices |= zip(open_roles, free, strict=False)
    if "rating" in open_roles:
        numeric = [index for index in free[len(open_roles) :] if table.is_mostly(index, is_number)]
        # A constant column holds no information. Zeros are times that were not recorded.
        spare = [i for i in numeric if len(set(table.sample[i])) > 1 or table.sample[i][0] == "0"]
        spare = spare if len(table.sample[0]) >= 5 else numeric
        if "rating" in roles.indices and _is_rating_doubtful(roles, spare):
            _raise_unknown_positions(roles, open_roles)
        times = times or spare
    roles.assign("time", times)


def _is_rating_doubtful(roles: RoleAssignment, spare: list[int]) -> bool:
    """Whether the third column holds no ratings, or another column could hold them as well."""
    sample = roles.table.sample
    numbers = {role: extract_numbers(sample[index]) for role, index in roles.indices.items()}
    if not len(ratings := numbers.pop("rating")):
        return len(sample[0]) > 1
    if len(spare) > 1 or any(0 < np.abs(extract_numbers(sample[i])).max() <= 100 for i in spare):
        return True
    resembles_ids = len(set(ratings)) > 21 and not (ratings % 1).any()
    return resembles_ids and any(
        len(other) > 21 and np.abs(other).max() <= 10 and (np.diff(other) < 0).mean() > 0.2
        for other in numbers.values()
        if len(set(other)) > 1 and not (roles.indices.get("item") == 1 and len(set(other)) > 5)
    )


def _raise_unknown_positions(roles: RoleAssignment, open_roles: list[str]) -> None:
    table = roles.table
    first_row = ", ".join(column[0] for column in table.sample[:8])
    examples = [table.format_option(f"{role}_column", roles.indices[role]) for role in open_roles]
    if not table.is_mostly(roles.indices["rating"], is_number):
        examples[-1] = format_option("rating_column", "none")
    raise table.build_error(
        f"the columns have no names, and their values ({first_row[:120]}) do not show which is "
        f"which. State their roles, as in {' '.join(examples)}, "
        f"or give {format_option('layout', 'wide')} if there is a row for each user."
    )


def _assign_time_of_day(roles: RoleAssignment) -> None:
    """If the time column holds only dates, another may hold the time of day."""
    table, time_index = roles.table, roles.indices.get("time")
    if time_index is None or table.is_mostly(time_index, has_time_of_day):
        return
    names = list(map(normalize_name, table.header))
    if "month" in names and names[time_index] == "day" and "time" not in roles.explicit:
        raise table.build_error(
            "the date is split over columns for the month and the day. Join them in one column, "
            f"or ignore times: {format_option('time_column', 'none')}."
        )
    for index in roles.list_candidates():
        is_likely = _TIME_OF_DAY_NAME.fullmatch(names[index]) if names else index == time_index + 1
        if is_likely and table.is_mostly(index, _TIME_OF_DAY.fullmatch):
            roles.assign("time of day", [index])
