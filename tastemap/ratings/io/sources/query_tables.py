"""The tables that a SQL query over files refers to, found without reading the files."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tastemap._utils.option_names import format_option
from tastemap._utils.sql import quote_identifier
from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.ratings.io.sources.files import File, remove_suffixes

LINES_SCHEMA = "lines"
"""`lines.NAME` is the text file NAME, unparsed, with the columns line_number and line."""

_CLOCK = re.compile(r"\b(current_(date|timestamp)\b|(now|today)\s*\()", re.IGNORECASE)


class TableName(NamedTuple):
    schema: str
    name: str


class ParsedQuery(NamedTuple):
    """All names are in lower case, as DuckDB ignores case."""

    tables: tuple[TableName, ...]
    cte_names: frozenset[str]
    join_keys: tuple[frozenset[str], ...]
    """Pairs of column names that the query compares with each other."""


class QueryTable(NamedTuple):
    files: dict[str, File]
    """One file, or the parts of one table, by their path within the source."""
    sheet: str | None = None
    """The sheet or table inside a workbook or database file."""


def format_table_name(file_name: str) -> str:
    return quote_if_needed(_get_stem(file_name))


def quote_if_needed(name: str) -> str:
    """Return a name as SQL that people read and type: quoted only if it has to be."""
    import duckdb

    is_plain = name.isidentifier() and duckdb.tokenize(name)[0][1] == duckdb.token_type.identifier
    return name if is_plain else quote_identifier(name)


def depends_on_date(query: str) -> bool:
    return bool(_CLOCK.search(query))


@lru_cache(maxsize=16)
def parse_query(query: str) -> ParsedQuery:
    """Parse a query with DuckDB. Anything but a single SELECT statement is an error."""
    import duckdb

    with duckdb.connect() as connection:
        ((serialized,),) = connection.execute("select json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(serialized)
    if tree.get("error_type") == "parser":
        raise TastemapError(f"{format_option('query')} is not valid SQL: {tree['error_message']}.")
    if len(tree.get("statements", ())) != 1:
        raise TastemapError(f"{format_option('query')} must be a single SELECT statement.")
    tables, cte_names, join_keys = set(), set[str](), []
    for node in _walk_tree(tree):
        if node.get("type") == "BASE_TABLE":
            schema = node["schema_name"].lower()
            tables.add(TableName(schema or "main", node["table_name"].lower()))
        elif "cte_map" in node:
            cte_names.update(entry["key"].lower() for entry in node["cte_map"]["map"])
        elif node.get("class") == "COMPARISON":
            operands = [node[side].get("column_names") for side in ("left", "right")]
            if all(operands):
                join_keys.append(frozenset(names[-1].lower() for names in operands))
    return ParsedQuery(tuple(sorted(tables)), frozenset(cte_names), tuple(join_keys))


def resolve_tables(
    query: str, path: Path, files: Mapping[str, File]
) -> dict[TableName, QueryTable]:
    """Map each table that `query` names to its files, among the `files` of the source at `path`."""
    parsed = parse_query(query)
    available = _list_tables(path, files)
    by_name = {name.lower(): groups for name, groups in available.items()}

    def find_files(name: str) -> dict[str, File]:
        if name not in by_name:
            raise make_unknown_name_error(f"table in {path}:", name, available)
        if len(by_name[name]) > 1:
            names = " and ".join(next(iter(group)) for group in by_name[name])
            raise TastemapError(
                f"The table {name!r} could be {names}. Use a file's full name, in double quotes."
            )
        return by_name[name][0]

    tables = {}
    for table in parsed.tables:
        if table.schema not in ("main", LINES_SCHEMA):
            is_file = table.schema in by_name or len(files) > 1
            sheet = table.name if is_file else ".".join(table)
            tables[table] = QueryTable(find_files(table.schema) if is_file else dict(files), sheet)
        elif table.name in parsed.cte_names and table.name not in by_name:
            continue
        elif table.name not in by_name and table.schema == "main" and len(files) == 1:
            tables[table] = QueryTable(dict(files), sheet=table.name)
        else:
            tables[table] = QueryTable(find_files(table.name))
    if not tables:
        names = ", ".join(name for name in available if name not in files) or "none"
        raise TastemapError(
            f"{format_option('query')} reads no table of {path}, and cannot open other files. "
            f"Its tables: {names}."
        )
    return tables


def _list_tables(path: Path, files: Mapping[str, File]) -> dict[str, list[dict[str, File]]]:
    """Return the candidates for each name: a directory's files, a file's stem, or its path."""
    root = next(part for part in (path, *path.parents) if part.exists())
    directories = {_get_stem(root.resolve().name): dict(files)} if root.is_dir() else {}
    tables: dict[str, list[dict[str, File]]] = {}
    for name, file in files.items():
        tables.setdefault(_get_stem(name), []).append({name: file})
        if "/" in name:
            directories.setdefault(name.partition("/")[0], {})[name] = file
    paths = {name: [{name: file}] for name, file in files.items()}
    return paths | {name: [parts] for name, parts in directories.items()} | tables


def _get_stem(file_name: str) -> str:
    return remove_suffixes(PurePosixPath(file_name).name)


def _walk_tree(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _walk_tree(child)
