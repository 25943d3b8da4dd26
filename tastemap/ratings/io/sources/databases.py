"""Read-only access to database tables and queries, through SQLAlchemy."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.connections import (
    EXPORT_REGISTRY,
    has_export_marker,
    open_connection,
)
from tastemap.ratings.io.sources.discovery import ITEMS_OPTION, choose_table, filter_items_names
from tastemap.ratings.io.sources.urls import redact_url
from tastemap.ratings.io.values.cells import Arrow, concatenate_arrays, to_array

_BATCH_ROWS = 50_000
_POSTGRES_TEXT_OIDS = (
    *(17, 1082, 1083, 1114, 1184, 1186, 1266),  # bytea, and the date, time and interval types
    *(1001, 1182, 1183, 1115, 1185, 1187, 1270),  # their arrays
    *(3908, 3910, 3912),  # their ranges
)
"""Fetched as text, as Python cannot represent values such as 'infinity', '24:00' and BC dates."""


class _Result(NamedTuple):
    rows: Arrow
    digest: str


_cached_results: ContextVar[dict[Selection, _Result]] = ContextVar("cached_results")


@contextmanager
def cache_results() -> Iterator[None]:
    """Fetch each selection once within the block, so that its digest matches its rows."""
    token = _cached_results.set({})
    try:
        yield
    finally:
        _cached_results.reset(token)


class Selection(NamedTuple):
    """A table or a query in a database."""

    url: str
    table: str | None
    query: str | None = None

    def describe(self, label: str | None = None) -> str:
        relation = f"table {self.table!r}" if self.table else "the query"
        return f"{label or redact_url(self.url)}, {relation}"

    def fetch(self) -> _Result:
        cache = _cached_results.get({})
        if self not in cache:
            with open_connection(self.url) as connection:
                if connection.dialect.driver in ("psycopg", "psycopg2"):
                    _register_text_loaders(connection)
                cache[self] = _collect_rows(self._execute(connection))
        return cache[self]

    def _execute(self, connection: sa.Connection) -> sa.CursorResult[Any]:
        # With no_parameters, a "%" is not a placeholder.
        options = {"stream_results": True, "no_parameters": bool(self.query)}
        if query := self.query:
            if connection.dialect.driver == "psycopg2":  # It would run "...; commit; delete ...".
                query = f"select * from ({query.strip().rstrip(';')}\n) as query"
            return connection.exec_driver_sql(query, execution_options=options)
        table = sa.table(name := str(self.table))
        if "." in name and name not in _inspect_table_names(connection):
            schema, name = name.split(".", 1)
            table = sa.table(name, schema=schema)
        statement = sa.select(sa.text("*")).select_from(table)
        return connection.execute(statement, execution_options=options)


def select_tables(url: str, options: ReadOptions, option_name: str) -> list[Selection]:
    """Return the table or query to read, and the items table if one is requested or detected."""
    if options.query and options.table:
        raise TastemapError(f"Give either {format_option('table')} or {format_option('query')}.")
    names = list_table_names(url)

    def resolve_table(requested: str | None, option_name: str) -> str:
        if requested and "." in requested:  # Only the default schema is listed.
            return requested
        return choose_table(redact_url(url), names, requested, option_name)

    table = None if options.query else resolve_table(options.table, option_name)
    items_table = options.items_table
    if items_table is None:
        candidates = [name for name in filter_items_names(names) if name != table]
        items_table = candidates[0] if len(candidates) == 1 else "none"
    selections = [Selection(url, table, options.query)]
    if items_table != "none":
        selections.append(Selection(url, resolve_table(items_table, ITEMS_OPTION)))
    return selections


def list_table_names(url: str) -> list[str]:
    with open_connection(url) as connection:
        return _inspect_table_names(connection)


def _register_text_loaders(connection: sa.Connection) -> None:
    driver_connection: Any = connection.connection.driver_connection
    if connection.dialect.driver == "psycopg":
        from psycopg.types.string import TextLoader

        for oid in _POSTGRES_TEXT_OIDS:
            driver_connection.adapters.register_loader(oid, TextLoader)
    else:
        from psycopg2.extensions import new_type, register_type

        text_type = new_type(_POSTGRES_TEXT_OIDS, "AS_TEXT", lambda text, _: text)
        register_type(text_type, driver_connection)
    connection.exec_driver_sql("set local DateStyle = ISO")


def _inspect_table_names(connection: sa.Connection) -> list[str]:
    inspector = sa.inspect(connection)
    names = {*inspector.get_table_names(), *inspector.get_view_names()}
    with suppress(NotImplementedError):
        names.update(inspector.get_materialized_view_names())
    if list_foreign_tables := getattr(inspector, "get_foreign_table_names", None):
        names.update(list_foreign_tables())
    if EXPORT_REGISTRY in names:  # An exported similar_items would pass for the items table.
        names = {name for name in names if not has_export_marker(inspector, name)}
    return sorted(names)


def _collect_rows(result: sa.CursorResult[Any]) -> _Result:
    names = list(result.keys())
    digest = hashlib.sha256(repr(names).encode())
    batches = []
    for rows in result.partitions(_BATCH_ROWS):
        columns = list(zip(*rows, strict=True))
        digest.update(repr(columns).encode())
        batches.append([_convert_to_arrow(column) for column in columns])
    batches = batches or [[pa.array([], pa.string())] * len(names)]
    arrays = [concatenate_arrays(list(chunks)) for chunks in zip(*batches, strict=True)]
    return _Result(pa.table(arrays, names), digest.hexdigest())


def _convert_to_arrow(values: tuple[Any, ...]) -> Arrow:
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError:  # SQLite allows several types in one column.
        return to_array(values)
