"""A table's columns by role. Rows are dropped with a count, and errors name their location."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import SupportsInt

import numpy as np
import pyarrow as pa

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.io.values.cells import Arrow, Column, InvalidValue, quote_value
from tastemap.ratings.io.values.names import TOTAL_LABEL
from tastemap.ratings.io.values.numbers import is_number
from tastemap.ratings.io.values.times import parse_times, parse_times_of_day

_DAMAGED_IDS = {
    re.compile(r"^\d[.,]\d+E\+\d\d$"): "was rounded by a spreadsheet, so different ids have "
    "become one. Export the column as text.",
    re.compile("\n"): "holds a line break. Is a quote left open?",
}
_FOOTER_ROWS = 12


def build_empty_error(label: str, dropped: Counter[str]) -> TastemapError:
    counts = ", ".join(f"{n:,} {reason.replace('_', ' ')}" for reason, n in dropped.items() if n)
    return TastemapError(f"{label}: it holds no ratings or clicks ({counts or 'no rows'}).")


def find_order_rows(is_blank: Bools, session: Column) -> Ints | None:
    """Return the first row of each row's order, if a column is filled only on such rows."""
    if not is_blank.any():
        return None
    rows = np.arange(len(is_blank))
    first_rows = np.full(len(session.values), len(rows))
    np.minimum.at(first_rows, session.codes, rows)
    order_rows = np.where(session.mask_blank(), rows, first_rows[session.codes])
    return order_rows if is_blank[order_rows != rows].all() else None


class Rows:
    """Empty rows, totals in the footer and repeated headers are dropped on construction."""

    def __init__(self, table: RawTable, schema: Schema, options: ReadOptions) -> None:
        self.table = table
        self.schema = schema
        self.options = options
        self.columns: dict[str, Column] = table.preload(schema.indices)
        self._times: Arrow = self.columns.pop("time", None)
        table.cache.clear()
        self.dropped = Counter(table.dropped)
        self.keep_mask = np.ones(len(self), dtype=bool)
        """Over the rows that were read."""
        if "session" in self.columns:
            self._fill_order_fields()
        self._drop_non_data()

    def __len__(self) -> int:
        return len(self.columns["item"].codes)

    def build_error(self, problem: str, row: SupportsInt) -> TastemapError:
        return self.table.build_error(problem, np.flatnonzero(self.keep_mask)[int(row)])

    def drop(self, **masks: Bools) -> Bools | slice:
        """Count each row under its first reason, and return the selection of the other rows."""
        keep_mask = np.ones(len(self), dtype=bool)
        for reason, mask in masks.items():
            self.dropped[reason] += int(np.count_nonzero(mask & keep_mask))
            keep_mask &= ~mask
        if not keep_mask.any():
            raise build_empty_error(self.table.label, self.dropped)
        if keep_mask.all():
            return slice(None)
        self.keep_mask[self.keep_mask] = keep_mask
        self.columns = {role: column.take(keep_mask) for role, column in self.columns.items()}
        self._times = None if self._times is None else self._times.filter(keep_mask)
        return keep_mask

    def mask(self, role: str, predicate: Callable[[str], object]) -> Bools:
        """Return the rows that satisfy `predicate`; none if the role has no column."""
        column = self.columns.get(role)
        return column.mask(predicate) if column else np.zeros(len(self), dtype=bool)

    def mask_anonymous(self) -> Bools:
        return self.mask("user", {"", *self.schema.guest_markers}.__contains__)

    def parse(self, role: str, parse_values: Callable[[list[str]], Floats]) -> Floats:
        with self._locate_errors(role):
            return self.columns[role].parse(parse_values)

    def parse_times(self) -> Floats:
        if self._times is None:
            return np.full(len(self), np.nan)
        with self._locate_errors("time"):
            times = parse_times(self._times, self.schema.date_order)
        self._times = None
        pa.default_memory_pool().release_unused()
        if "time of day" in self.columns:
            return times + self.parse("time of day", parse_times_of_day)
        return times

    def parse_ids(
        self, role: str, known_ids: Container[str] = (), null_mask: Bools | None = None
    ) -> tuple[Vocabulary, Ints]:
        """Return the sorted ids and each row's index into them, or -1 where `null_mask` is set."""
        if null_mask is None or not null_mask.any():
            vocabulary, codes = self.columns[role].to_vocabulary(known_ids)
        else:
            codes = np.full(len(self), -1, dtype=np.int32)
            column = self.columns[role].take(~null_mask)
            vocabulary, codes[~null_mask] = column.to_vocabulary(known_ids)
        for pattern, cause in _DAMAGED_IDS.items():
            if damaged_id := next(filter(pattern.search, vocabulary), None):
                row = np.argmax(codes == vocabulary.get_rows([damaged_id]))
                raise self.build_error(f"the id {quote_value(damaged_id)} {cause}", row)
        return vocabulary, codes

    def _fill_order_fields(self) -> None:
        """Order exports write an order's own fields on its first line only."""
        session = self.columns["session"]
        for role in self.columns.keys() & {"user", "status", "cancellation"}:
            column = self.columns[role]
            if (order_rows := find_order_rows(column.mask_blank(), session)) is not None:
                self.columns[role] = column.take(order_rows)
        if self._times is not None and not all(self.table.sample[self.schema.indices["time"]]):
            order_rows = find_order_rows(Column.from_arrow(self._times).mask_blank(), session)
            self._times = self._times if order_rows is None else self._times.take(order_rows)

    def _drop_non_data(self) -> None:
        roles: list[str] = [role for role in ("user", "item", "rating") if role in self.columns]
        is_total = np.zeros(len(self), dtype=bool)
        for row in range(len(self))[-_FOOTER_ROWS:]:
            is_total[row] = self._is_total(row, roles)
        self.drop(
            empty=np.logical_and.reduce([self.columns[role].mask_blank() for role in roles]),
            totals=is_total,
            repeated_headers=self.mask(roles[-1], self.schema.names[roles[-1]].__eq__),
        )

    def _is_total(self, row: int, roles: list[str]) -> bool:
        """A user may be called Count, but then has more than one row."""
        if not any(TOTAL_LABEL.fullmatch(self.columns[role][row]) for role in roles):
            return False
        id_columns = [self.columns[role] for role in roles if role != "rating"]
        ids = [column[row] for column in id_columns]
        is_single = all(np.count_nonzero(c.codes == c.codes[row]) == 1 for c in id_columns)
        is_summed = any(map(is_number, ids)) or " ".join(ids).lower() in ("total", "average")
        return not all(ids) or (is_single and is_summed and "rating" in roles)

    @contextmanager
    def _locate_errors(self, role: str) -> Iterator[None]:
        try:
            yield
        except InvalidValue as error:
            problem = f"the {role} {error.problem}"
            if role in ("rating", "count") and not self.schema.has_header:
                problem += f" To ignore the column, give {format_option('rating_column', 'none')}."
            raise self.build_error(problem, error.index) from None
