"""DuckDB SQL over the files of a source. The query cannot write, or open any other file."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tastemap._utils.option_names import format_option
from tastemap._utils.sql import quote_identifier
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.files import connect_duckdb, open_file
from tastemap.ratings.io.formats.text import TextFile
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.discovery import list_files
from tastemap.ratings.io.sources.files import parse_partition_values, wrap_read_errors
from tastemap.ratings.io.sources.query_tables import (
    LINES_SCHEMA,
    QueryTable,
    TableName,
    parse_query,
    resolve_tables,
)
from tastemap.ratings.io.values.cells import Arrow

# One thread makes the row order of joins reproducible.
_SETTINGS = (
    "set threads = 1; set TimeZone = 'UTC'; set python_enable_replacements = false; "
    "set enable_external_access = false; set lock_configuration = true"
)


def run_query(path: Path, options: ReadOptions) -> pa.Table:
    """Return the result of `options.query` over the file, directory, archive or glob at `path`."""
    query = str(options.query)
    with ExitStack() as stack:
        tables = {
            name: _load_table(name, table, options, stack)
            for name, table in resolve_tables(query, path, list_files(path, recursive=True)).items()
        }
        connection = connect_duckdb(stack).execute(_SETTINGS)
        try:
            for index, (name, table) in enumerate(_convert_texts(tables, query).items()):
                connection.register(f"_table_{index}", table)
                connection.execute(
                    f"create schema if not exists {quote_identifier(name.schema)}; "
                    f"create view {quote_identifier(*name)} as from _table_{index}"
                )
            result = connection.sql(query).to_arrow_table()
        except duckdb.Error as error:
            reason = " ".join(re.split(r"\n\s*LINE \d+:", str(error))[0].split()).rstrip(".")
            raise TastemapError(f"{format_option('query')} failed on {path}: {reason}.") from None
    # Decimals become text again, so that the id "1.10" is not read as 1.1.
    columns = [c.cast(pa.string()) if pa.types.is_decimal(c.type) else c for c in result.columns]
    return pa.table(columns, result.column_names)


def _load_table(
    name: TableName, source: QueryTable, options: ReadOptions, stack: ExitStack
) -> pa.Table:
    files = {path: file for path, file in source.files.items() if not file.is_blank()}
    if name.schema == LINES_SCHEMA:
        texts = (TextFile.from_file(file, options.encoding) for file in files.values())
        chunks = [block[:-1].split("\n") for text in texts for block in text.iter_blocks()]
        lines = pa.chunked_array(chunks, pa.string())
        return pa.table({"line_number": np.arange(1, len(lines) + 1), "line": lines})
    parts = []
    for path, file in (files or source.files).items():
        table, _ = open_file(file, source.sheet, options, stack)
        columns = {
            table.get_sql_name(index): pc.dictionary_decode(array)
            for index, array in enumerate(table.load(list(range(table.width))))
        }
        for column, value in parse_partition_values(path).items():
            columns.setdefault(column, pa.repeat(value, len(columns[table.get_sql_name(0)])))
        parts.append(pa.table(columns))
    with wrap_read_errors(f"the files of the table {name.name!r} together", pa.ArrowException):
        return pa.concat_tables(parts, promote_options="permissive")


def _convert_texts(tables: dict[TableName, pa.Table], query: str) -> dict[TableName, pa.Table]:
    """Convert empty text to NULL, and numeric text to numbers."""
    columns = {name: {c: table[c] for c in table.column_names} for name, table in tables.items()}
    numbers, text_columns = {}, set()
    for name, arrays in columns.items():
        for column, array in arrays.items():
            if array.type in (pa.string(), pa.large_string()) and name.schema != LINES_SCHEMA:
                text = pc.utf8_trim_whitespace(array)
                arrays[column] = pc.if_else(pc.equal(text, ""), None, text)
                numbers[name, column] = _cast_losslessly(arrays[column])
                if numbers[name, column] is None:
                    text_columns.add(column.lower())
    # DuckDB compares text with a number numerically, which would join the id "0417" to 417.
    for pair in 2 * parse_query(query).join_keys:  # The second pass covers chains of joins.
        if pair & text_columns:
            text_columns |= pair
    for (name, column), array in numbers.items():
        if column.lower() not in text_columns:
            columns[name][column] = array
    return {name: pa.table(arrays) for name, arrays in columns.items()}


def _cast_losslessly(texts: Arrow) -> Arrow | None:
    """Return numbers that convert back to the same text, or None."""
    values = pc.unique(texts).drop_null()
    if not pc.all(pc.match_substring_regex(values, r"^-?\d+(\.\d+)?$")).as_py():
        return None
    scale = len(values[0].as_py().partition(".")[2])
    expected_texts = {pa.decimal128(18, min(scale, 17)) if scale else pa.int64(): values}
    # In a column such as 12, 1.125, the point could be a thousands separator.
    if not pc.all(pc.match_substring_regex(values, r"^-?\d+(\.\d{3})?$")).as_py():
        expected_texts[pa.float64()] = pc.replace_substring_regex(values, r"\.0$", "")
    for dtype, expected in expected_texts.items():
        with suppress(pa.ArrowInvalid):
            if values.cast(dtype).cast(values.type).equals(expected):
                return texts.cast(dtype)
    return None
