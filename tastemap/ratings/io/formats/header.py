"""Where a table starts among a file's first rows, and whether its first row names the columns."""

from statistics import mode
from typing import NamedTuple

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.table import Row
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.values.cells import is_missing
from tastemap.ratings.io.values.names import (
    count_named_roles,
    is_named_as,
    is_placeholder_header,
    normalize_name,
)
from tastemap.ratings.io.values.numbers import is_number
from tastemap.ratings.io.values.times import is_time


class Header(NamedTuple):
    names: Row
    width: int
    data_start: int
    """The index of the first row below the header."""
    preamble_rows: int
    """The number of titles and notes above the header."""


def detect_header(label: str, rows: list[Row], options: ReadOptions) -> Header:
    filled = [index for index, row in enumerate(rows) if any(row)]
    if not filled:
        raise TastemapError(f"{label} is empty.")
    start = _find_first_row(rows, filled, options)
    row, preamble_rows = rows[start], filled.index(start)
    body = [rows[index] for index in filled if index > start]
    is_wide = options.layout == "wide"
    if options.header is None and len(row) > 2 and row == list(map(str, range(len(row)))):
        raise TastemapError(
            f"{label}: the first row ({', '.join(row[:4])}) may number the columns or be a rating. "
            f"Give {format_option('header', 'yes')} or {format_option('header', 'no')}."
        )
    if not (options.header == "yes" if options.header else _is_header(row, body, is_wide)):
        # A longer row is an error to report, such as a comma in a title, and not a further column.
        return Header([], max(len(row), mode(map(len, [row, *body]))), start, preamble_rows)
    # R writes a number before each row, and no name above those numbers.
    is_shifted = all(len(other) == len(row) + 1 for other in body) and any(r[-1] for r in body)
    if is_shifted and is_row_counter([other[0] for other in body]):
        row = ["", *row]
    names = [] if is_placeholder_header(row) and not is_wide else row
    return Header(names, len(row), start + 1, preamble_rows)


def is_row_counter(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..., for too long to be chance."""
    counter = list(map(str, range(len(cells) + 1)))
    return len(cells) >= 5 and cells in (counter[:-1], counter[1:])


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))


def _find_first_row(rows: list[Row], filled: list[int], options: ReadOptions) -> int:
    """Return the best row of column names above the data, or else the first full row."""
    min_cells = min(3, mode(_count_filled(rows[index]) for index in reversed(filled)))

    def is_full(row: Row) -> bool:
        if row[0].startswith("#") and not any(map(is_number, row[1:])):  # a comment
            return False
        return _count_filled(row) >= min_cells or (_count_filled(row) > 1 and is_number(row[0]))

    full = [index for index in filled if is_full(rows[index])] or filled
    data = (i for i in full if _count_filled(rows[i]) > 2 and any(map(is_number, rows[i][:9])))
    data_start = next(data, len(rows))
    candidates = (index for index in filled[:50] if index <= data_start)
    best = max(candidates, key=lambda index: count_named_roles(rows[index]))
    return best if count_named_roles(rows[best]) >= 2 and options.header != "no" else full[0]


def _is_header(row: Row, body: list[Row], is_wide: bool) -> bool:
    if count_named_roles(row) >= 2:
        return True
    cells = row[: max(index + 1 for index, cell in enumerate(row) if cell)]
    corner = normalize_name(next(filter(None, cells)))
    # A wide table has "user", "id" or nothing in its corner, and ids to the right of that.
    if corner in ("id", "name") or is_named_as(corner, "user") or is_named_as(corner, "item"):
        corner_repeats = any(other[:1] == row[:1] for other in body)
        return not corner_repeats and (len(cells) > 2 or not is_number(cells[-1]))
    if not cells[0] and all(cells[1:]) and all(other[0] for other in body):
        is_range = cells[1:] == list(map(str, range(len(cells) - 1)))
        has_unique_keys = len(cells) > 3 and len({other[0] for other in body}) == len(body)
        if is_range or is_wide or len(cells) > 4 or (has_unique_keys and not is_time(cells[-1])):
            return True
    is_value = [is_number(cell) or is_time(cell) for cell in cells[:200]]
    # In a row of words that never recur, one usual name is enough.
    recurs = any(a == b for other in body for a, b in zip(cells, other, strict=False))
    if count_named_roles(row) and not (recurs or any(is_value)):
        return True
    # Among the many titles that head a wide table, a few may be numbers, such as "1917".
    value_count = sum(is_value) + sum(map(is_missing, filter(None, cells[:200])))
    is_word_above_numbers = [
        bool(cell) and not is_number(cell)
        for index, cell in enumerate(row[:200])
        if any(is_number(other[index]) for other in body[:5] if index < len(other))
    ]
    return (
        any(is_number(cell) for other in body[:20] for cell in other[:20])
        and value_count <= (len(is_value) - 1) // 5
        and 2 * sum(is_word_above_numbers) >= len(is_word_above_numbers)
    )
