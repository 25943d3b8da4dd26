"""A table in any format: its header, its first rows, and columns that are loaded on request."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any, NamedTuple, SupportsInt

import pyarrow as pa

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError, format_names, make_unknown_name_error
from tastemap.ratings.io.values.cells import Arrow, Column, is_missing, quote_value, to_text
from tastemap.ratings.io.values.names import TOTAL_LABEL, normalize_name

Row = list[str]
ColumnLoader = Callable[[list[int]], list[Arrow]]

SAMPLE_ROWS = 500
_SAMPLE_CELLS = 50_000
BATCH_ROWS = 1_000_000


class RowStream(NamedTuple):
    """Access to a table that may not fit in memory."""

    count_rows: Callable[[], int]
    """The result may include headers and empty rows."""
    iter_batches: Callable[[], Generator[list[Arrow]]]
    """Yields all columns of consecutive rows."""


@dataclass(frozen=True, eq=False)
class RawTable:
    label: str
    """The file, and the table within it, for messages."""
    header: Row
    """The column names; empty if there are none."""
    width: int
    first_rows: list[Row]
    load: ColumnLoader
    locate_row: Callable[[int], str]
    """Returns a row's location for messages, such as "line 7"."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The format, the encoding and so on, for the summary."""
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of entries of the source that are not rows here, by reason."""
    file_name: str | None = None
    """The file or directory that holds just this table, for advice on a query."""
    stream: RowStream | None = None
    guest_markers: tuple[str, ...] = ()
    """User values that are already known to mean "no user", from rows outside this table."""
    cache: dict[int, Any] = field(default_factory=dict, init=False)
    """The columns from `preload`, which inference and parsing share."""

    @property
    def is_empty(self) -> bool:
        return not any(map(any, self.first_rows))

    @cached_property
    def sample(self) -> list[Row]:
        """The start of each column, without empty rows, totals and repeated headers."""
        rows = [
            row + [""] * (self.width - len(row))
            for row in self.first_rows
            if any(row) and row != self.header
            if not TOTAL_LABEL.fullmatch(next(filter(None, row)))
        ]
        return [[row[index] for row in rows] for index in range(self.width)]

    def preload(self, roles: Mapping[str, int]) -> dict[str, Any]:
        """Return a `Column` for each role, but an Arrow array of times, which seldom repeat."""
        if indices := sorted(set(roles.values()) - set(self.cache)):
            self.cache.update(zip(indices, self.load(indices), strict=True))
            for index in set(indices) - {roles.get("time")}:
                self.cache[index] = Column.from_arrow(self.cache[index])
            pa.default_memory_pool().release_unused()
        return {role: self.cache[index] for role, index in roles.items()}

    def is_mostly(self, index: int, predicate: Callable[[str], object]) -> bool:
        """Whether most of the column's first values satisfy `predicate`."""
        cells = list(islice(filterfalse(is_missing, self.sample[index]), 60))
        return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)

    def is_unique(self, index: int) -> bool:
        cells = list(filter(None, self.sample[index]))
        return len(set(cells)) > 0.9 * len(cells)

    def get_name(self, index: int) -> str:
        return (self.header[index] if self.header else "") or f"column {index + 1}"

    def get_normalized_name(self, index: int) -> str:
        return normalize_name(self.get_name(index))

    def get_sql_name(self, index: int) -> str:
        name = self.header[index] if self.header else ""
        return name if name and self.header.index(name) == index else f"column{index}"

    def format_names(self, indices: Iterable[int] | None = None) -> str:
        indices = range(self.width) if indices is None else indices
        return format_names([quote_value(self.get_name(index)) for index in indices], 15)

    def format_option(self, option: str, index: int) -> str:
        """Return `option` with the value that selects this column."""
        name = self.get_name(index)
        return format_option(option, name if self.header.count(name) == 1 else index + 1)

    def find_column(self, reference: str, option: str) -> int:
        """Resolve a column name in any spelling, or else a column number."""
        for normalize in (str, normalize_name):
            key = normalize(reference)
            matches = [index for index, name in enumerate(self.header) if normalize(name) == key]
            if len(matches) == 1 and key:
                return matches[0]
        if reference.isdecimal() and len(reference) < 9 and 1 <= int(reference) <= self.width:
            return int(reference) - 1
        problem = f"give the column's number, from 1 to {self.width}."
        if self.header and not matches and not reference.isdecimal():
            problem = str(make_unknown_name_error("column", reference, self.header))
        raise self.build_error(f"{format_option(option, reference)}: {problem}")

    def build_error(self, problem: str, row: SupportsInt | None = None) -> TastemapError:
        location = self.label if row is None else f"{self.label}, {self.locate_row(int(row))}"
        return TastemapError(f"{location}: {problem}")


def sample_rows(rows: Iterable[Iterable[object]]) -> list[Row]:
    """Return enough of the first rows, as text, to infer the schema."""
    sample: list[Row] = []
    filled_count = cell_count = 0
    for row in islice(rows, _SAMPLE_CELLS):
        sample.append(list(map(to_text, row)))
        filled_count += any(sample[-1])
        cell_count += len(sample[-1])
        if filled_count >= SAMPLE_ROWS or (cell_count > _SAMPLE_CELLS and filled_count >= 12):
            break
    return sample
