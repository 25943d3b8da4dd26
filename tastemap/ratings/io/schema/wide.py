"""Tables with a row for each user and a column for each item, or the reverse."""

from itertools import filterfalse

import numpy as np
import pyarrow as pa

from tastemap._utils.option_names import format_option
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.schema.roles import RoleAssignment
from tastemap.ratings.io.values.cells import Column, concatenate_arrays, is_missing
from tastemap.ratings.io.values.names import TOTAL_LABEL, is_named_as
from tastemap.ratings.io.values.numbers import extract_numbers, is_number, parse_number
from tastemap.ratings.io.values.times import is_time

_UNRATED_SENTINEL = 99
_CORNER_NAMES = ("id", "name", "useritem", "usermovie", "usersitems", "usersmovies")
_SAMPLE_COLUMNS = 200


def is_wide(roles: RoleAssignment) -> bool:
    table = roles.table
    if {"item", "rating", "count", "event"} & set(roles.indices):
        return False
    if not table.header:
        return _has_count_column(table)
    key, key_role = _find_key(roles)
    if _has_long_names(roles, "user" if key_role == "item" else "item"):
        return False
    # A row is identified by its key or, in the answers to a form, by its time.
    row_ids = [index for index in (key, _find_time(roles)) if index is not None]
    if not row_ids or not table.is_unique(row_ids[0]):
        return False
    item_columns = [i for i in range(min(table.width, _SAMPLE_COLUMNS)) if i not in row_ids]
    cells = {index: list(filterfalse(is_missing, table.sample[index])) for index in item_columns}
    is_numeric = [table.is_mostly(index, is_number) for index in item_columns if cells[index]]
    if sum(is_numeric) <= 0.6 * len(is_numeric):
        return False
    if len(item_columns) >= 10:
        return True
    # With few columns, one that holds large numbers is more likely a long table's item ids.
    row_count = sum(map(bool, table.sample[row_ids[0]]))
    has_gaps = any(len(values) < row_count for values in cells.values())
    largest = max(np.abs(extract_numbers(values[:50])).max(initial=0) for values in cells.values())
    min_columns = 4 if key is None else 2
    return len(item_columns) >= min_columns and bool(largest <= (100 if has_gaps else 10))


def melt_table(roles: RoleAssignment, value_role: str) -> RoleAssignment:
    """Return the long table of the filled cells. `value_role` is "rating" or "count"."""
    table = roles.table
    has_count_column = _has_count_column(table)
    key, key_role = (None, "user") if has_count_column else _find_key(roles)
    time = _find_time(roles)
    may_have_key = not has_count_column and roles.is_unassigned("user") and time != 0
    is_id_like = all(map(str.isdigit, table.sample[0])) or not table.is_mostly(0, is_number)
    if key is None and may_have_key and is_id_like and table.is_unique(0):
        key = 0
    item_columns = [i for i in range(has_count_column, table.width) if i not in (key, time)]
    names = {i: table.header[i] if table.header else str(n) for n, i in enumerate(item_columns, 1)}
    edges = sorted({*item_columns[:5], *item_columns[-5:]})
    unused = [i for i in edges if TOTAL_LABEL.fullmatch(names[i]) or _is_text_column(table, i)]
    if not (item_columns := [index for index in item_columns if index not in unused]):
        raise table.build_error("a wide table needs a column of ratings for each item.")
    _reject_other_scales(table, item_columns)

    indices = [index for index in (key, time) if index is not None] + item_columns
    arrays = dict(zip(indices, table.load(indices), strict=True))
    row_count = len(arrays[item_columns[0]])
    keys = Column.from_arrow(pa.array(range(1, row_count + 1)) if key is None else arrays[key])
    cells = Column.from_arrow(concatenate_arrays([arrays[index] for index in item_columns]))
    is_blank = cells.mask_blank()
    is_total_row = keys.mask(TOTAL_LABEL.fullmatch) & (np.arange(row_count) >= row_count - 12)
    is_total = np.tile(is_total_row, len(item_columns)) & ~is_blank
    is_unrated = cells.mask(lambda c: has_count_column and parse_number(c) == _UNRATED_SENTINEL)
    dropped = {"without_rating": is_blank, "totals": is_total, "not_rated": is_unrated & ~is_total}
    cell_indices = np.flatnonzero(~(is_blank | is_total | is_unrated))
    column, row = np.divmod(cell_indices, max(row_count, 1))

    long_arrays = [
        Column(keys.values, keys.codes[row]).to_arrow(),
        Column([names[index] for index in item_columns], column).to_arrow(),
        Column(cells.values, cells.codes[cell_indices]).to_arrow(),
    ]
    key_name = "row numbers" if key is None else table.get_name(key)
    header = [key_name, f"{len(item_columns):,} columns", "cells"]
    if time is not None:
        long_arrays.append(arrays[time].take(row))
        header.append(table.get_name(time))
    metadata = table.metadata | {"layout": "wide", "rows_read": row_count}
    long_table = RawTable(
        table.label,
        header,
        len(header),
        first_rows=[],
        load=lambda indices: [long_arrays[index] for index in indices],
        locate_row=lambda index: (
            f"{table.locate_row(row[index])}, under "
            + table.format_names([item_columns[column[index]]])
        ),
        metadata=metadata | {"unused_columns": list(map(table.get_name, unused))},
        dropped={reason: int(mask.sum()) for reason, mask in dropped.items()},
    )
    role_order = [key_role, "user" if key_role == "item" else "item", value_role, "time"]
    return RoleAssignment(long_table, dict(zip(role_order, range(len(header)), strict=False)))


def _has_long_names(roles: RoleAssignment, other_id_role: str) -> bool:
    """Among many items one may be called "Score" or "Film", so one such name is not enough."""
    ids = roles.find_by_name(other_id_role)
    has_rating = 0 < len(roles.find_by_name("rating")) < 3
    if any(roles.table.get_normalized_name(index).endswith(("id", "code", "sku")) for index in ids):
        return True
    return bool(ids or has_rating) if roles.table.width < 12 else bool(ids and has_rating)


def _find_key(roles: RoleAssignment) -> tuple[int | None, str]:
    """Return the column that identifies each row, and its role."""
    table, header = roles.table, roles.table.header
    if not roles.is_unassigned("user"):
        return roles.indices.get("user"), "user"
    if "item" in roles.indices:
        return roles.indices["item"], "item"
    if not header:
        return None, "user"
    if table.get_normalized_name(0) in _CORNER_NAMES:
        return 0, "user"
    # A pivot table's index is at the left or, in Parquet, at the right.
    for index in [*range(min(table.width, 3)), table.width - 1]:
        if is_named_as(header[index], "user"):
            return index, "user"
    if is_named_as(header[0], "item"):
        return 0, "item"
    first = int(_find_time(roles) == 0)
    if first < table.width and (not header[first] or _is_text_column(table, first)):
        is_varied = 2 * len(set(table.sample[first])) > len(table.sample[first])
        return first if is_varied else None, "user"
    return None, "user"


def _find_time(roles: RoleAssignment) -> int | None:
    times = (index for index in roles.find_by_name("time") if roles.table.is_mostly(index, is_time))
    return next(times, roles.indices.get("time"))


def _is_text_column(table: RawTable, index: int) -> bool:
    return table.is_mostly(index, bool) and not any(map(is_number, table.sample[index]))


def _reject_other_scales(table: RawTable, indices: list[int]) -> None:
    """A column of ages or years among the items must not be read as ratings."""
    columns = {i: extract_numbers(table.sample[i][:50]) for i in indices[:_SAMPLE_COLUMNS]}
    maxima = [np.abs(values).max() for values in columns.values() if len(values)]
    limit = 2 * np.quantile(maxima, 0.7, method="lower") if len(maxima) >= 3 else np.inf
    for index, values in columns.items():
        if len(set(values[values > limit])) > 1:  # a single value may be a sentinel
            raise table.build_error(
                f"{table.format_names([index])} holds values such as {values.max():g}, far from "
                f"the other columns' ratings. Remove it, or give {format_option('layout', 'long')} "
                "if there is a row for each rating."
            )


def _has_count_column(table: RawTable) -> bool:
    """Whether each row starts with the number of its cells that are not the sentinel 99."""
    if table.header or table.width < 11 or not table.sample[0]:
        return False
    columns = np.array([list(map(parse_number, column[:50])) for column in table.sample])
    is_unrated = columns[1:] == _UNRATED_SENTINEL
    return bool(is_unrated.any() and np.mean((~is_unrated).sum(axis=0) == columns[0]) > 0.9)
