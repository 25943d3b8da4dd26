"""Layouts with several items in a row. They are refused with a query that reads them."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from typing import Any

from tastemap._utils.option_names import format_option
from tastemap._utils.sql import quote_literal
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.schema.roles import RoleAssignment
from tastemap.ratings.io.sources.query_tables import format_table_name, quote_if_needed
from tastemap.ratings.io.values.cells import Arrow, Column, to_text
from tastemap.ratings.io.values.names import find_named_columns, is_named_as
from tastemap.ratings.io.values.times import is_date

_SEPARATORS = {"comma": ",", "semicolon": ";", "pipe": "|", "tab": "\t", "::": "::", "space": " "}
_PACKED_LINES = (
    {"item_id": "(?:^|[|; ])product_id:([0-9]+)", "quantity": "(?:^|[|; ])quantity:([0-9]+)"},
    {
        "item_id": "[0-9]\xd7 ((?:[^,]|, ?[^0-9 ]|, ?[0-9]+[^0-9\xd7])+)",
        "quantity": "([0-9]+)\xd7 ",
    },
)
"""WooCommerce writes `name:Mug|product_id:31|quantity:2`, or a quantity times a title."""


def expose_nested_keys(table: RawTable, options: ReadOptions) -> RawTable:
    """Add a column `parent.key` for each nested key that is an id, or that an option names."""
    references = set(map(str, options.dump_non_defaults().values()))
    paths: list[tuple[int, str]] = []
    for index, name in enumerate(table.header[:200]):
        objects = (_parse_json(cell) for cell in table.sample[index][:50] if cell.startswith("{"))
        for key in dict.fromkeys(key for value in objects for key in value or ()):
            path = f"{name}.{key}"
            is_id = is_named_as(path, "user") or is_named_as(path, "item")
            if path in references or (is_id and key.lower().endswith("id")):
                paths.append((index, key))
    if not paths:
        return table

    def extract_key(cell: str, key: str) -> str:
        parsed = _parse_json(cell)
        return to_text(parsed.get(key)) if isinstance(parsed, dict) else ""

    def load_key(parent: int, key: str) -> Arrow:
        column = Column.from_arrow(table.load([parent])[0])
        values = [extract_key(cell, key) for cell in column.values]
        return Column(values, column.codes).to_arrow().dictionary_decode()

    def load(indices: list[int]) -> list[Arrow]:
        own = [index for index in indices if index < table.width]
        arrays = dict(zip(own, table.load(own) if own else [], strict=True))
        return [arrays[i] if i in arrays else load_key(*paths[i - table.width]) for i in indices]

    rows = [(row + [""] * table.width)[: table.width] for row in table.first_rows]
    return replace(
        table,
        header=table.header + [f"{table.header[index]}.{key}" for index, key in paths],
        width=table.width + len(paths),
        first_rows=[row + [extract_key(row[index], key) for index, key in paths] for row in rows],
        load=load,
    )


def _parse_json(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)


def reject_list_columns(roles: RoleAssignment) -> None:
    """Refuse a table whose items are in lists. A list or an object is never an id."""
    table = roles.table
    for role in "user", "item":
        index = roles.indices.get(role)
        if index is not None and table.is_mostly(index, lambda c: type(_parse_json(c)) is dict):
            example = f"{table.get_name(index)}.KEY"
            raise table.build_error(
                f"{table.format_names([index])} holds objects, which are not ids. "
                f"Name a key, as in {format_option(f'{role}_column', example)}."
            )
    item_index = roles.indices.get("item")
    for index in range(min(table.width, 200)) if item_index is None else [item_index]:
        name = quote_if_needed(table.get_sql_name(index))
        expression = _build_unnest(table, index, name, item_index, "item" in roles.explicit)
        if expression:
            problem = f"{table.format_names([index])} holds lists, and a list is not an item id"
            query = f"select * exclude ({name}), {expression} from {_get_table_name(table)}"
            raise _build_layout_error(table, problem, query)


def _build_unnest(
    table: RawTable, index: int, name: str, item_index: int | None, is_explicit: bool
) -> str | None:
    """Return the SQL expression that gives a row for each element, if the column holds lists."""
    cells = list(filter(None, table.sample[index]))
    is_text = table.metadata.get("format") == "text"
    if table.is_mostly(index, lambda cell: isinstance(_parse_json(cell), list)):
        lists = [value for value in map(_parse_json, cells) if isinstance(value, list)]
        keys = {key: "varchar" for x in chain(*lists) if isinstance(x, dict) for key in x}
        if index != item_index and not any(is_named_as(key, "item") for key in keys):
            return None
        if is_text:
            name = f"from_json({name}, {quote_literal(json.dumps([keys or 'varchar']))})"
        return f"unnest({name}, recursive := true)" if keys else f"unnest({name}) as item_id"
    if index != item_index or is_explicit:
        return None
    if table.is_mostly(index, re.compile(r"\[('.*'|[\d, ]+)\]").fullmatch):  # as Python prints it
        return f"unnest({name}::varchar[]) as item_id"
    is_plural = table.get_normalized_name(index).endswith("s")
    for separator in ",;| ":
        lists = [cell.split(separator) for cell in cells]
        has_only_codes = all(re.search(r"\d", part) for parts in lists for part in parts)
        has_varied_length = len(set(map(len, lists))) > 2
        evidence = is_plural + has_only_codes + (has_varied_length and separator != " ")
        if evidence >= 2 and 3 * sum(len(parts) > 1 for parts in lists) > len(lists):
            return f"unnest(string_split({name}, {quote_literal(separator)})) as item_id"
    return None


def reject_packed_orders(roles: RoleAssignment) -> None:
    """Refuse an export with a row for each order, whose lines are in columns or packed cells."""
    table, item_columns = roles.table, roles.find_by_name("item")
    if not any("order" in table.get_normalized_name(i) for i in roles.find_by_name("session")):
        return
    lists = _build_packed_lists(table, item_columns or roles.list_unused())
    if not (lists or item_columns):
        lists = _build_numbered_lists(table)
    if lists:
        selected = ", ".join(f"unnest({value}) as {name}" for name, value in lists.items())
        # The order's own columns of items and quantities would compete with the new ones.
        competing = [table.get_sql_name(i) for i in item_columns + roles.find_by_name("count")]
        remaining = (
            f"* exclude ({', '.join(map(quote_if_needed, competing))})" if competing else "*"
        )
        lines = f"select {selected}, {remaining} from {_get_table_name(table)}"
        query = f"from ({lines}) where coalesce({', '.join(lists)}) is not null"
        raise _build_layout_error(table, "each row is an order with several items", query)


def _build_packed_lists(table: RawTable, candidates: list[int]) -> dict[str, str]:
    """Return SQL for the lists of items and quantities in cells that hold whole order lines."""
    for patterns, index in product(_PACKED_LINES, candidates):
        if table.is_mostly(index, re.compile(patterns["item_id"]).search):
            cells = f"concat_ws(';', {_select_similar_columns(table.get_sql_name(index))})"
            return {
                name: f"regexp_extract_all({cells}, '{pattern}', 1)"
                for name, pattern in patterns.items()
            }
    return {}


def _build_numbered_lists(table: RawTable) -> dict[str, str]:
    """Return SQL for the lists in columns such as `SKU #1` or `Product Item 1 Quantity`."""
    names = [name for name in table.header if re.search(r"(?<!\d)1(?!\d)", name)]
    stems = [re.sub(r"(?i)1|(?<=product)[ _]item", "", name) for name in names]
    lists = {}
    for role, alias in ("item", "item_id"), ("count", "quantity"), ("title", "title"):
        if matches := [names[index] for index in find_named_columns(stems, role)]:
            # `Item # #1` is the line's number, which is always 1.
            name = min(matches, key=lambda n: set(table.sample[table.header.index(n)]) <= {"1", ""})
            lists[alias] = f"[{_select_similar_columns(name)}]"
    return lists if "item_id" in lists else {}


def _select_similar_columns(name: str) -> str:
    """Return SQL for all columns whose names differ from `name` only in their number, as text."""
    pattern = re.sub(r"\d+", "[0-9]+", re.sub(r"[^\w #]", ".", name))
    return f"unpack(columns(lambda c: c similar to '{pattern}')::varchar)"


def reject_basket_layout(table: RawTable) -> None:
    """Refuse a text file without a header whose lines list items, or head groups of rows."""
    if table.header or table.metadata.get("format") != "text":
        return
    separator = _SEPARATORS[table.metadata["separator"]]
    cells = f"string_split(trim(line), {quote_literal(separator)})"
    if any(re.fullmatch(r"\d+:", "".join(row)) for row in table.first_rows):
        heading = "last_value(case when line like '%:' then rtrim(line, ':') end ignore nulls)"
        query = (
            f"select cells[1] as user_id, {heading} over (order by line_number) as item_id, "
            f"cells[2] as rating, cells[3] as rated_at from (select *, {cells} as cells "
            f"from lines.{_get_table_name(table)}) qualify len(cells) > 1"
        )
        raise _build_layout_error(table, "its rows are grouped under headings", query)
    rows = [list(filter(None, row)) for row in table.first_rows if any(row)]
    lengths = Counter(map(len, rows))
    has_gaps = any("" in row[: sum(map(bool, row))] for row in table.first_rows)
    if has_gaps or len(lengths) < 3 or max(lengths.values()) > 0.7 * len(rows):
        return
    first_cells = [row[0] for row in rows]
    later_cells = {cell for row in rows for cell in row[1:]}
    has_shared_words = not all(map(str.isdigit, later_cells.intersection(first_cells)))
    has_times = table.width > 3 and table.is_mostly(3, is_date)
    if has_times or not (has_shared_words or max(lengths) > 5):
        return
    has_user = not has_shared_words and len(set(first_cells)) == len(rows)
    has_length = all(row[0] == str(len(row) - 1) for row in rows)
    user = f"{cells}[1]" if has_user and not has_length else "line_number"
    items = f"{cells}[2:]" if has_user or has_length else cells
    select = f"select {user} as user_id, unnest({items}) as item_id"
    source = f"from lines.{_get_table_name(table)}"
    hours = f"generate_subscripts({items}, 1) - len({items})"
    timed_query = f"{select}, date '2000-01-01' + to_hours({hours}) as rated_at {source}"
    raise _build_layout_error(
        table,
        "each line is a basket or a list of items",
        f"{select} {source}",
        f" or, if each line is in order of time, with {format_option('query', timed_query)}",
    )


def _get_table_name(table: RawTable) -> str:
    return format_table_name(table.file_name or "table")


def _build_layout_error(
    table: RawTable, problem: str, query: str, alternative: str = ""
) -> TastemapError:
    advice = f"Read it with {format_option('query', query)}{alternative}"
    if table.file_name is None:
        advice = "Reshape it to a row for each user and item."
    return table.build_error(f"{problem}. {advice}")
