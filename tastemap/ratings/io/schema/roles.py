"""The assignment of columns to roles: by option, by a stored schema, by name, then by value."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.header import is_row_counter
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.io.values.names import find_named_columns
from tastemap.ratings.io.values.times import is_time

ROLES = ("user", "item", "rating", "time", "genre", "title", "event", "count", "session", "status")
_ROW_NUMBER_NAMES = ("", "index", "row", "no", "rownumber", "n")


@dataclass
class RoleAssignment:
    table: RawTable
    indices: dict[str, int] = field(default_factory=dict)
    explicit: set[str] = field(default_factory=set)
    """The roles that an option gave a column, or `none`. Inference leaves them alone."""

    @classmethod
    def from_options(cls, table: RawTable, options: ReadOptions, lenient: bool) -> RoleAssignment:
        """If `lenient`, the options were given for another file, and need not apply."""
        roles = cls(table)
        for role in ROLES:
            reference = getattr(options, f"{role}_column")
            # A title or genre column may be in the items table, and one given by number always is.
            is_optional = role in ("title", "genre")
            is_elsewhere = is_optional or (lenient and find_named_columns(table.header, role))
            if not (reference and reference.isdecimal() and is_elsewhere):
                roles.apply_option(role, reference, lenient=lenient or is_optional)
        return roles

    def apply_option(
        self, role: str, reference: str | None, option: str = "", lenient: bool = False
    ) -> None:
        if reference is None:
            return
        if reference.lower() != "none":
            option = option or f"{role}_column"
            try:
                index = self.table.find_column(reference, option)
            except TastemapError:
                if lenient:
                    return
                raise
            if role != "title" and index in self.indices.values():
                problem = f"{format_option(option, reference)}: that column already has a role."
                raise self.table.build_error(problem)
            self.indices[role] = index
        self.explicit.add(role)

    def apply_schema(self, schema: Schema) -> bool:
        """Reuse the columns of `schema`. Return whether the table has exactly its layout."""
        header = self.table.header
        is_same_shape = (schema.column_count, schema.has_header) == (self.table.width, bool(header))
        if not header:
            matches = schema.indices if is_same_shape else {}
        else:
            names = schema.names
            matches = {role: header.index(n) for role, n in names.items() if header.count(n) == 1}
        for role, index in matches.items():
            if index not in self.indices.values():
                self.assign(role, [index])
        return is_same_shape and matches == schema.indices == self.indices

    def is_unassigned(self, role: str) -> bool:
        return role not in self.indices and role not in self.explicit

    def assign(self, role: str, candidates: list[int]) -> None:
        """Give the role to the first candidate, unless it is already assigned."""
        if candidates and self.is_unassigned(role):
            self.indices[role] = candidates[0]

    def find_by_name(self, role: str) -> list[int]:
        if self.is_unassigned(role):
            return find_named_columns(self.table.header, role, self.indices.values())
        return [self.indices[role]] if role in self.indices else []

    def assign_by_name(self, role: str) -> None:
        table = self.table
        named = self.find_by_name(role)
        candidates = [index for index in named if any(table.sample[index])] or named[:1]
        if len(candidates) > 1 and role != "title":
            candidates = _break_tie(table, role, candidates)
            if len(candidates) > 1:
                raise table.build_error(
                    f"the {role} could be any of {table.format_names(candidates)}. Choose one, "
                    f"as in {table.format_option(f'{role}_column', candidates[0])}."
                )
        self.assign(role, candidates)

    def list_unused(self) -> list[int]:
        return [index for index in range(self.table.width) if index not in self.indices.values()]

    def list_candidates(self) -> list[int]:
        """Return the unused columns, except empty ones and row numbers."""
        filled = [index for index in self.list_unused() if any(self.table.sample[index])]
        return [index for index in filled if not self._is_row_number(index)]

    def _is_row_number(self, index: int) -> bool:
        cells = self.table.sample[index]
        name = self.table.header and self.table.header[index]
        if name == "" or self.table.get_normalized_name(index) in _ROW_NUMBER_NAMES:
            return all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
        return index == 0 and is_row_counter(cells)


def has_time_of_day(cell: str) -> bool:
    return bool(re.search(r":(?!00\b)|^\d{9}", cell))


def _break_tie(table: RawTable, role: str, candidates: list[int]) -> list[int]:
    """Drop the candidates that their values rule out, and put the likeliest first."""

    def filter_candidates(predicate: Callable[[int], bool]) -> list[int]:
        return list(filter(predicate, candidates)) or candidates

    if role == "time":
        candidates = filter_candidates(lambda index: table.is_mostly(index, is_time))
        return filter_candidates(lambda index: table.is_mostly(index, has_time_of_day))
    if role != "item":
        return candidates
    candidates = filter_candidates(lambda index: not table.get_name(index).endswith(":float"))
    candidates = filter_candidates(lambda index: not _is_line_number(table.sample[index]))
    candidates.sort(key=lambda i: (table.is_unique(i), table.get_normalized_name(i)[-2:] != "id"))
    # Ids that map one to one, such as a product's id and its SKU, give the same data.
    columns = [table.sample[index] for index in candidates]
    row_count = len(set(zip(*columns, strict=True)))
    is_one_to_one = all(len(set(column)) == row_count for column in columns)
    return candidates[:1] if is_one_to_one and 1 < row_count < len(columns[0]) else candidates


def _is_line_number(cells: list[str]) -> bool:
    """Whether the cells count the lines of a table, or restart at 1 for each order."""
    if len(cells) < 5 or not all(cell.isdecimal() and len(cell) < 19 for cell in cells):
        return False
    steps = list(pairwise(map(int, cells)))
    return all(b > a for a, b in steps) or all(b in (1, a + 1) for a, b in steps)
