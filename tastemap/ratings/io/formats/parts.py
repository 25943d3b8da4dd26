"""One table that is stored as several files, as by Spark, Hive or a daily export."""

from bisect import bisect_right
from collections.abc import Generator
from itertools import accumulate

import numpy as np
import pyarrow as pa

from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.table import SAMPLE_ROWS, RawTable, RowStream
from tastemap.ratings.io.sources.files import parse_partition_values
from tastemap.ratings.io.values.cells import Arrow, Column, concatenate_arrays


def concatenate_parts(label: str, parts: dict[str, RawTable]) -> RawTable:
    """Concatenate the parts, given by path. A directory such as `year=2024` adds a column."""
    if not parts:
        raise TastemapError(f"{label} is empty.")
    parts = {path: table for path, table in parts.items() if not table.is_empty} or parts
    tables = list(parts.values())
    first = tables[0]
    partitions = list(map(parse_partition_values, parts))
    keys = [key for key in partitions[0] if first.header and key not in first.header]
    layouts = [
        (table, _align_columns(table, first), [partition.get(key, "") for key in keys])
        for table, partition in zip(tables, partitions, strict=True)
    ]
    start_rows: list[int] = []

    def load(indices: list[int]) -> list[Arrow]:
        stored = [index for index in indices if index < first.width] or [0]
        loaded = []
        for table, order, values in layouts:
            arrays = dict(zip(stored, table.load([order[index] for index in stored]), strict=True))
            codes = np.zeros(len(arrays[stored[0]]), dtype=np.int32)
            for index, value in enumerate(values, first.width):
                arrays[index] = Column([value], codes).to_arrow()
            loaded.append(arrays)
        start_rows[:] = accumulate((len(arrays[stored[0]]) for arrays in loaded), initial=0)
        return [concatenate_arrays([arrays.pop(index) for arrays in loaded]) for index in indices]

    streams = [table.stream for table in tables if table.stream]

    def count_rows() -> int:
        return sum(stream.count_rows() for stream in streams)

    def iter_batches() -> Generator[list[Arrow]]:
        start_rows[:] = [0]
        for stream, (_, order, values) in zip(streams, layouts, strict=True):
            start_rows.append(start_rows[-1])
            for batch in stream.iter_batches():
                start_rows[-1] += len(batch[0])
                constants = [pa.repeat(value, len(batch[0])) for value in values]
                yield [batch[index] for index in order] + constants

    def locate_row(row: int) -> str:
        part = bisect_right(start_rows, row) - 1
        return f"{list(parts)[part]}, {tables[part].locate_row(row - start_rows[part])}"

    rows = [
        [row[index] if index < len(row) else "" for index in order] + values
        for table, order, values in layouts
        for row in filter(any, table.first_rows[: SAMPLE_ROWS // len(tables) + 1])
    ]
    metadata = first.metadata | {"parts": len(tables)}
    width = first.width + len(keys)
    stream = RowStream(count_rows, iter_batches) if len(streams) == len(tables) else None
    header = first.header + keys
    return RawTable(label, header, width, rows, load, locate_row, metadata, stream=stream)


def _align_columns(table: RawTable, first: RawTable) -> list[int]:
    """Return the index in `table` of each column of `first`."""
    if table.width == first.width and table.header in (first.header, []):
        return list(range(first.width))
    if not first.header or not set(first.header) <= set(table.header):
        raise table.build_error(
            f"its columns ({table.format_names()}) are not those of {first.label} "
            f"({first.format_names()}), so they cannot be read as one table."
        )
    return [table.header.index(name) for name in first.header]
