"""Standard output: its streams, and rows as a table, CSV or JSON."""

import csv
import io
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import count
from numbers import Number
from typing import TYPE_CHECKING, Any, TextIO

import click

from tastemap._utils.formatting import escape_formula, format_cell, strip_control_characters

if TYPE_CHECKING:
    import pandas as pd

EXPLAIN_COLUMNS = ["explain_key", "explain_value"]
"""The columns of DuckDB's EXPLAIN, whose value is a multi-line diagram."""


class PipeWriter(io.FileIO):
    """Discards the output once the reader has closed the pipe, as `head` does."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            with io.FileIO(os.devnull, "w") as devnull:
                os.dup2(devnull.fileno(), self.fileno())  # for libraries and child processes too
            return len(data)


def configure_streams(ignore_closed_pipes: bool) -> None:
    """Write UTF-8 to a file or a pipe, and optionally survive a closed pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    if ignore_closed_pipes:
        sys.stdout = _wrap_pipe(sys.stdout)
        sys.stderr = _wrap_pipe(sys.stderr)


def _wrap_pipe(stream: TextIO) -> TextIO:
    if stream is None or stream not in (sys.__stdout__, sys.__stderr__) or stream.isatty():
        return stream
    buffer = io.BufferedWriter(PipeWriter(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)


def print_rows(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], output_format: str = "table"
) -> None:
    if output_format == "json":
        keys = _deduplicate_names(columns)
        records = [dict(zip(keys, map(_to_json_value, row), strict=True)) for row in rows]
        click.echo(json.dumps(records, ensure_ascii=False))
    elif output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(escape_formula, columns))
        writer.writerows([_to_csv_field(_to_json_value(value)) for value in row] for row in rows)
    elif list(columns) == EXPLAIN_COLUMNS:
        click.echo(
            "\n".join(
                strip_control_characters(line)
                for _, plan in rows
                for line in str(plan).splitlines()
            )
        )
    else:
        click.echo(_format_table(columns, list(rows)))


def print_frame(frame: pd.DataFrame, output_format: str) -> None:
    print_rows(
        list(frame.columns),
        zip(*(frame[name].tolist() for name in frame), strict=True),
        output_format,
    )


def format_fields(fields: Mapping[str, str]) -> str:
    """Align each text beside its heading."""
    width = max(map(len, fields))
    return "\n".join(
        f"  {heading:{width}}  {strip_control_characters(text)}" for heading, text in fields.items()
    )


def _deduplicate_names(columns: Sequence[str]) -> list[str]:
    """Add a suffix to repeated names, as in DuckDB's own exports: a, a_1, a_2."""
    keys: list[str] = []
    for name in columns:
        numbered = (f"{name}_{number}" for number in count(1))
        unused = (key for key in numbered if key not in keys and key not in columns)
        keys.append(next(unused) if name in keys else name)
    return keys


def _to_json_value(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_to_json_value(element) for element in value]
    if isinstance(value, dict):
        return {str(key): _to_json_value(element) for key, element in value.items()}
    return value if value is None or isinstance(value, int | str) else str(value)


def _to_csv_field(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return escape_formula(value) if isinstance(value, str) else value


def _format_table(columns: Sequence[str], rows: list[Sequence[Any]]) -> str:
    """Nothing is wrapped, truncated or read as markup, so a line can be searched and copied."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    header_rule = Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)
    table = Table(box=header_rule, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    cells = []
    for index, name in enumerate(columns):
        values = [row[index] for row in rows]
        is_numeric = any(isinstance(value, Number) for value in values)
        table.add_column(
            Text(strip_control_characters(name)), justify="right" if is_numeric else "left"
        )
        # Rendering a column as one multi-line cell is three times as fast as a cell per value.
        cells.append(Text("\n".join(map(format_cell, values))))
    if rows:
        table.add_row(*cells)
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, height=1, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def drop_empty_columns(
    columns: Sequence[str], rows: Sequence[Sequence[Any]], *words: str
) -> tuple[list[str], list[list[Any]]]:
    """Drop the columns that are empty and have one of `words` in their name."""
    indices = [
        index
        for index, name in enumerate(columns)
        if set(words).isdisjoint(name.split()) or any(row[index] is not None for row in rows)
    ]
    selected_rows = [[row[index] for index in indices] for row in rows]
    return [columns[index] for index in indices], selected_rows
