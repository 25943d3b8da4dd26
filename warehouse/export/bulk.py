"""Column types and bulk inserts for DuckDB's rows in another database."""

from io import BytesIO
from typing import Any

import duckdb
import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType
from pyarrow import csv
from sqlalchemy.dialects.postgresql import JSONB

from tastemap._utils.sql import quote_identifier

Rows = duckdb.DuckDBPyRelation

BATCH_ROW_COUNT = 50_000
TEXT = sa.UnicodeText()
KEY_TEXT = TEXT.with_variant(sa.Unicode(255), "mysql", "mariadb", "mssql", "oracle")
"""These dialects cannot index text of unbounded length."""
JSON = TEXT.with_variant(JSONB(), "postgresql")
KEY_COLUMNS = "dataset", "user_id", "item_id"
COLUMN_TYPES: dict[tuple[str, ...], sa.types.TypeEngine[Any]] = {
    ("boolean",): sa.Boolean(),
    ("tinyint", "utinyint", "smallint", "usmallint", "integer"): sa.Integer(),
    ("uinteger", "bigint", "hugeint"): sa.BigInteger(),
    ("float", "double", "decimal"): sa.Double(),
    ("date",): sa.Date(),
    ("timestamp",): sa.DateTime(),
    ("list", "array", "struct", "map", "json"): JSON,
}
"""Keyed by DuckDB's type ids. Any other type is written as text."""


def build_columns(rows: Rows) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, _get_column_type(name, dtype))
        for name, dtype in zip(rows.columns, rows.types, strict=True)
    ]


def insert_rows(connection: sa.Connection, table: sa.Table, rows: Rows) -> int:
    """Insert `rows` within the open transaction, and return their count."""
    supports_copy = connection.dialect.driver in ("psycopg", "psycopg2")
    expressions = [_cast_column(column, supports_copy) for column in table.columns]
    row_count = 0
    for batch in rows.select(", ".join(expressions)).to_arrow_reader(BATCH_ROW_COUNT):
        if supports_copy:
            _copy_batch(connection, table, batch)
        else:
            connection.execute(table.insert(), batch.to_pylist())
        row_count += len(batch)
    return row_count


def _get_column_type(name: str, dtype: DuckDBPyType) -> sa.types.TypeEngine[Any]:
    type_id = "json" if str(dtype) == "JSON" else dtype.id
    text_type = KEY_TEXT if name in KEY_COLUMNS else TEXT
    return next((type_ for ids, type_ in COLUMN_TYPES.items() if type_id in ids), text_type)


def _cast_column(column: sa.Column[Any], is_postgres: bool) -> str:
    """Return the DuckDB expression for the column's values. PostgreSQL cannot store NUL."""
    name = expression = quote_identifier(column.name)
    if column.type is JSON:
        expression = f"to_json({name})::VARCHAR"
        if is_postgres:  # An escaped backslash is matched too, so that it cannot start an escape.
            expression = rf"regexp_replace({expression}, '(\\\\)|\\u0000', '\1', 'g')"
    elif isinstance(column.type, sa.String):
        expression = f"{name}::VARCHAR"
        if is_postgres:
            expression = f"replace({expression}, chr(0), '\ufffd')"
    elif isinstance(column.type, sa.BigInteger | sa.Double):
        expression = f"{name}::{'DOUBLE' if isinstance(column.type, sa.Double) else 'BIGINT'}"
    return f"{expression} AS {name}"


def _copy_batch(connection: sa.Connection, table: sa.Table, batch: Any) -> None:
    # Arrow quotes every string and leaves a null empty, which is how COPY tells them apart.
    buffer = BytesIO()
    csv.write_csv(batch, buffer, csv.WriteOptions(include_header=False))
    name = quote_identifier(*filter(None, [table.schema, table.name]))
    columns = ", ".join(quote_identifier(column.name) for column in table.columns)
    statement = f"COPY {name} ({columns}) FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
    cursor: Any = connection.connection.cursor()
    try:
        if connection.dialect.driver == "psycopg":
            with cursor.copy(statement) as copy:
                copy.write(buffer.getvalue())
        else:
            buffer.seek(0)
            cursor.copy_expert(statement, buffer)
    except connection.dialect.loaded_dbapi.Error as error:  # SQLAlchemy does not wrap these
        raise sa.exc.DBAPIError(statement, None, error) from None
