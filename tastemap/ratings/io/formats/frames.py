"""Tables with named and typed columns: DataFrames and Arrow tables."""

import re
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.table import (
    BATCH_ROWS,
    SAMPLE_ROWS,
    ColumnLoader,
    RawTable,
    RowStream,
    sample_rows,
)
from tastemap.ratings.io.sources.files import wrap_read_errors
from tastemap.ratings.io.values.cells import Arrow, to_array, to_text, to_texts
from tastemap.ratings.io.values.names import is_placeholder_header


def open_in_memory(source: Any, label: str = "the") -> RawTable:
    """`label` starts the table's name in messages, as in "the items"."""
    if isinstance(source, pd.DataFrame):
        return _open_dataframe(source, f"{label} DataFrame")
    if type(source).__name__ == "LazyFrame":
        source = source.collect()
    if type(source).__name__ == "Series" or not hasattr(source, "__arrow_c_stream__"):
        type_name = type(source).__name__
        raise TastemapError(f"Expected a path, a DataFrame or an Arrow table, not {type_name}.")
    with wrap_read_errors(f"{label} table", pa.ArrowException):
        return open_arrow(f"{label} table", "Arrow", pa.table(source))


def open_arrow(
    label: str,
    format_name: str,
    table: Arrow,
    load: ColumnLoader | None = None,
    stream: RowStream | None = None,
) -> RawTable:
    """If `load` and `stream` are given, `table` need only hold the first rows."""

    def load_columns(indices: list[int]) -> list[Arrow]:
        return list(map(_normalize_type, load(indices) if load else table.select(indices).columns))

    def iter_batches() -> Generator[list[Arrow]]:
        own_batches = () if stream else (batch.columns for batch in table.to_batches(BATCH_ROWS))
        for columns in stream.iter_batches() if stream else own_batches:
            yield list(map(_normalize_type, columns))

    columns = (to_texts(_normalize_type(array)) for array in table.slice(0, SAMPLE_ROWS).columns)
    rows = zip(*columns, strict=True)
    return replace(
        _build_table(label, format_name, table.column_names, rows, load_columns),
        stream=RowStream(stream.count_rows if stream else table.__len__, iter_batches),
    )


def convert_series(series: Any) -> Arrow:
    if isinstance(series.dtype, pd.SparseDtype) or series.dtype == "float16":
        return to_array(series.tolist())
    try:
        return _normalize_type(pa.array(series, from_pandas=True))
    except pa.ArrowException, OverflowError, UnicodeError:  # values of several types
        return to_array(series.tolist())


def _open_dataframe(frame: pd.DataFrame, label: str) -> RawTable:
    """An index counts as columns if it has a name of its own, or holds text."""
    levels = [
        frame.index.get_level_values(level)
        for level, name in enumerate(frame.index.names)
        if (name not in frame.columns if name else not pd.api.types.is_numeric_dtype(frame.index))
    ]

    def load(indices: list[int]) -> list[Arrow]:
        offset = len(levels)
        series = (levels[i] if i < offset else frame.iloc[:, i - offset] for i in indices)
        return list(map(convert_series, series))

    keys = [level[:SAMPLE_ROWS].tolist() for level in levels]
    body = frame.head(SAMPLE_ROWS).to_numpy(dtype=object).tolist()
    rows = ([*(key[index] for key in keys), *row] for index, row in enumerate(body))
    names = [*(level.name for level in levels), *frame.columns.get_level_values(-1)]
    return _build_table(label, "DataFrame", names, rows, load)


def _normalize_type(array: Arrow) -> Arrow:
    """Convert a pandas Period to its start time, and string views to strings."""
    if getattr(array.type, "extension_name", "") == "pandas.period":
        return pa.array(pd.PeriodIndex(array.to_pandas()).to_timestamp())
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        return array.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def _build_table(
    label: str, format_name: str, names: list[Any], rows: Iterable[Any], load: ColumnLoader
) -> RawTable:
    header = [re.sub(r"^(__index_level_\d+__|Unnamed: \d+)$", "", to_text(name)) for name in names]
    header = [] if is_placeholder_header(header) else header
    unit = "record" if format_name == "JSON" else "row"
    return RawTable(
        label, header, len(names), sample_rows(rows), load, lambda row: f"{unit} {row + 1}",
        {"format": format_name},
    )  # fmt: skip
