"""Export of a table or a query to a file, with users' text escaped in every format."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from tastemap._utils.files import write_atomically
from tastemap._utils.formatting import Bold, escape_formula, format_cell, format_markdown_table
from tastemap._utils.sql import quote_literal
from tastemap.errors import TastemapError, resolve_name
from tastemap.report.results import to_records
from tastemap.report.style import LIST_METRIC, RATING_METRIC, format_method_label
from tastemap.warehouse.schema import load_relations

Rows = duckdb.DuckDBPyRelation

FORMATS_BY_EXTENSION = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".md": "markdown",
    ".markdown": "markdown",
    ".tex": "latex",
}
NUMERIC_TYPE = re.compile(r"u?(tiny|small|big|huge)int|u?integer|float|double|decimal")
NESTED_TYPES = {"list", "array", "struct", "map"}
LEADERBOARD_COLUMNS = {
    "dataset",
    "genre",
    "method",
    "rmse",
    "ndcg",
    "tied_with_best",
    "ndcg_tied_with_best",
}
"""Rows that have these columns are formatted as a leaderboard."""
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After the \\ that ends a row, a bracket or a star would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
    }
)
TESTED_COLUMNS = {
    "rmse": (RATING_METRIC, "tied_with_best"),
    "ndcg": (LIST_METRIC, "ndcg_tied_with_best"),
}
"""The columns that have a paired test, each with its metric and the column of its ties."""
HIDDEN_COLUMNS = "predict_seconds", "folds", "users", "ndcg_folds", "ndcg_users", "outdated"
HEADINGS = {"rmse": "RMSE", "mae": "MAE", "ndcg": "nDCG@10", "fit_seconds": "fit (s)"}


class Table(NamedTuple):
    columns: list[str]
    rows: Any
    numeric: list[bool]
    notes: tuple[str, ...] = ()


def select_rows(
    database: duckdb.DuckDBPyConnection, source: str, dataset: str | None = None
) -> Rows:
    """Return the rows of `source`, which is a table name or one SELECT query."""
    if len(source.split()) < 2:
        source = f"FROM {resolve_name('table', source, load_relations())}"
    if [statement.type.name for statement in database.extract_statements(source)] != ["SELECT"]:
        raise TastemapError("Give a table's name, or one query that reads, such as SELECT or FROM.")
    rows = database.sql(source)
    if dataset is None:
        return rows
    datasets = [name for (name,) in database.sql("SELECT dataset FROM datasets").fetchall()]
    return rows.filter(f"dataset = {quote_literal(resolve_name('data set', dataset, datasets))}")


def write_rows(
    rows: Rows, path: Path, file_format: str | None = None, comparisons: Rows | None = None
) -> None:
    """Write `rows` atomically, in `file_format` or else the format of the path's extension.

    With `comparisons`, rows of the leaderboard get bold and tie marks in Markdown and LaTeX.
    """
    file_format = file_format or FORMATS_BY_EXTENSION.get(path.suffix.lower())
    if file_format is None:
        raise TastemapError(
            f"End the file's name in {', '.join(FORMATS_BY_EXTENSION)}, or give --format."
        )
    if not path.parent.is_dir():
        raise TastemapError(f"There is no directory {path.parent}.")
    with write_atomically(path) as temp_path:
        if file_format in WRITERS:
            WRITERS[file_format](rows, temp_path)
            return
        if comparisons is not None and LEADERBOARD_COLUMNS.issubset(rows.columns):
            table = _format_leaderboard(rows.df(), comparisons.df())
        else:
            numeric = [bool(NUMERIC_TYPE.fullmatch(dtype.id)) for dtype in rows.types]
            table = Table(rows.columns, _iterate_rows(rows), numeric)
        with temp_path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in FORMATTERS[file_format](table))


def _format_leaderboard(leaderboard: pd.DataFrame, comparisons: pd.DataFrame) -> Table:
    """Mark the best scores and ties, and drop empty columns and a constant data set or genre."""
    winners = comparisons.loc[comparisons["method"] == comparisons["best_method"]]
    best = set(winners[["dataset", "genre", "method", "metric"]].itertuples(index=False, name=None))
    hidden = {*HIDDEN_COLUMNS, *(tie_column for _, tie_column in TESTED_COLUMNS.values())}
    hidden |= {name for name in ("dataset", "genre") if leaderboard[name].nunique() == 1}
    columns = [name for name in leaderboard.dropna(axis=1, how="all").columns if name not in hidden]
    order = ["dataset", "genre", "rmse", "ndcg"]
    rows = to_records(leaderboard.sort_values(order, ascending=[True, True, True, False]))
    for row in rows:
        for name, (metric, tie_column) in TESTED_COLUMNS.items():
            if (row["dataset"], row["genre"], row["method"], metric) in best:
                row[name] = Bold(format_cell(row[name]))
            elif row[tie_column]:
                row[name] = f"{format_cell(row[name])}†"
        row["method"] = format_method_label(row["method"])
    notes = ["Bold: the best. † Cannot be told from it (paired test, Holm, 5%)."]
    if any(row["method"].endswith("‡") for row in rows):
        notes.append("‡ Is told when each held-out rating was given, so is never the best.")
    return Table(
        [HEADINGS.get(name, name) for name in columns],
        [[row[name] for name in columns] for row in rows],
        [leaderboard[name].dtype.kind == "f" for name in columns],
        tuple(notes),
    )


def _write_parquet(rows: Rows, path: Path) -> None:
    batches = rows.select("*").to_arrow_reader()  # select deduplicates the column names
    with parquet.ParquetWriter(path, batches.schema) as writer:
        for batch in batches:
            writer.write(batch)


def _write_csv(rows: Rows, path: Path) -> None:
    casts = [_cast_for_csv(f"#{index}", dtype.id) for index, dtype in enumerate(rows.types, 1)]
    batches = rows.select(", ".join(casts)).to_arrow_reader()
    names = map(escape_formula, rows.columns)
    schema = pa.schema(zip(names, batches.schema.types, strict=True))
    with csv.CSVWriter(path, schema) as writer:
        for batch in batches:
            writer.write(
                pa.record_batch([_escape_formulas(column) for column in batch], schema=schema)
            )


def _cast_for_csv(column: str, type_id: str) -> str:
    if NUMERIC_TYPE.fullmatch(type_id):
        return column
    return f"to_json({column})::VARCHAR" if type_id in NESTED_TYPES else f"{column}::VARCHAR"


def _escape_formulas(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column
    encoded = column.dictionary_encode()
    escaped_values = [escape_formula(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(escaped_values, column.type).take(encoded.indices)


def _format_markdown(table: Table) -> Iterator[str]:
    yield from format_markdown_table(table.columns, table.rows, table.numeric)
    yield from (f"\n{note}" for note in table.notes)


def _format_latex(table: Table) -> Iterator[str]:
    def escape_cell(value: Any) -> str:
        text = re.sub(
            "-(?=-)", "-{}", format_cell(value).translate(LATEX_ESCAPES)
        )  # two hyphens make a dash
        return rf"\textbf{{{text}}}" if isinstance(value, Bold) else text

    def format_row(values: Iterable[Any]) -> str:
        return " & ".join(map(escape_cell, values)) + r" \\"

    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    yield from (
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        format_row(table.columns),
        r"\midrule",
    )
    yield from map(format_row, table.rows)
    yield r"\bottomrule"
    for note in table.notes:
        yield rf"\multicolumn{{{len(alignment)}}}{{l}}{{\footnotesize {escape_cell(note)}}} \\"
    yield r"\end{tabular}"


def _iterate_rows(rows: Rows) -> Iterator[tuple[Any, ...]]:
    for batch in rows.to_arrow_reader(10_000):
        yield from zip(*(column.to_pylist() for column in batch), strict=True)


WRITERS = {"csv": _write_csv, "parquet": _write_parquet}
FORMATTERS = {"markdown": _format_markdown, "latex": _format_latex}
