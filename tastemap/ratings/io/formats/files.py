"""The tables in a file, in the format that its first bytes show."""

import re
import zipfile
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

from tastemap._utils.option_names import format_option
from tastemap._utils.sql import quote_identifier, quote_literal
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.frames import open_arrow
from tastemap.ratings.io.formats.header import detect_header
from tastemap.ratings.io.formats.table import SAMPLE_ROWS, RawTable, RowStream, sample_rows
from tastemap.ratings.io.formats.text import TextFile, open_delimited
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.discovery import RATINGS_OPTION, list_candidates, require_one_table
from tastemap.ratings.io.sources.files import File, wrap_read_errors
from tastemap.ratings.io.values.cells import Arrow, to_array
from tastemap.ratings.io.values.names import find_named_columns

TableOpeners = dict[str, Callable[[ReadOptions], RawTable]]
"""By table name. A format that holds only one table names it ""."""

MAX_WORKBOOK_BYTES = 1_000_000_000
"""Once unpacked. A full sheet of four columns takes about 0.2 GB."""
MAX_SHEET_CELLS = 100_000_000
STREAM_ROWS = 100_000

_JSON_START = re.compile(r'\s*((```|//).*\s+)?(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$')


def open_file(
    file: File,
    name: str | None,
    options: ReadOptions,
    stack: ExitStack,
    option_name: str = RATINGS_OPTION,
) -> tuple[RawTable, TableOpeners]:
    """Return the table called `name`, or else the likeliest, and the file's other tables.

    They can be loaded until `stack` is closed.
    """
    openers = _list_tables(file, stack)
    if "" in openers:
        if name is not None:
            raise TastemapError(f"{file} holds one table. Omit {format_option(option_name, name)}.")
        return replace(openers[""](options), file_name=file.member or file.path.name), {}
    names = list_candidates(file, openers, name, option_name)
    tables = {}
    if len(names) > 1 and not name:
        for candidate in names:
            with suppress(TastemapError):  # an empty sheet
                tables[candidate] = openers[candidate](options)
        ranks = {key: _rank_table(table, option_name) for key, table in tables.items()}
        names = [key for key, rank in ranks.items() if rank == max(ranks.values())]
    name = require_one_table(file, names, option_name)
    open_table = openers.pop(name)
    return tables.get(name) or open_table(options), openers


def connect_duckdb(stack: ExitStack) -> duckdb.DuckDBPyConnection:
    spill_directory = stack.enter_context(TemporaryDirectory())
    config: Any = {"autoinstall_known_extensions": False, "temp_directory": spill_directory}
    return stack.enter_context(duckdb.connect(config=config))


def _rank_table(table: RawTable, option_name: str) -> int:
    """Return 0 for a page of notes, 1 for an items table, and 2 for a table of ratings."""
    is_for_ratings = option_name == RATINGS_OPTION
    if sum(map(any, table.sample)) < (3 if is_for_ratings else 2):
        return 0
    title, genre, user = (find_named_columns(table.header, r) for r in ("title", "genre", "user"))
    return 2 if is_for_ratings and (user or not (title and genre)) else 1


def _list_tables(file: File, stack: ExitStack) -> TableOpeners:
    head, label = file.read_head(1024), str(file)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _list_sheets(label, stack.enter_context(file.open_as_path()), stack)
    if head[8:12] == b"DUCK" and b"\0" in head[12:20]:
        return _list_duckdb_tables(label, stack.enter_context(file.open_as_path()), stack)
    if head.startswith(b"SQLite format 3\0"):
        return _list_sqlite_tables(label, f"sqlite:///{stack.enter_context(file.open_as_path())}")
    if head.startswith(b"PAR1") and b"\0" in head:
        return {"": lambda _: _open_parquet(label, stack.enter_context(file.open_as_path()))}
    if re.match(rb"%PDF|\s*<(!doctype|html|\?xml)", head, re.IGNORECASE):
        raise TastemapError(f"{label} is a PDF, a web page or XML. Save its table as CSV.")
    return {"": partial(_open_text, file, stack)}


def _open_text(file: File, stack: ExitStack, options: ReadOptions) -> RawTable:
    text = TextFile.from_file(file, options.encoding)
    with closing(text.iter_blocks()) as blocks:
        head = next(blocks, "")
    if not _JSON_START.match(head):
        return open_delimited(text, head, options)
    without_comments = (re.sub(r"(?m)^(```|//).*", "", block) for block in text.iter_blocks())
    return _open_json(str(file), without_comments, stack, is_typed=bool(options.query))


def _open_json(label: str, blocks: Iterable[str], stack: ExitStack, is_typed: bool) -> RawTable:
    """Nested values are JSON text, unless `is_typed`."""
    path = Path(stack.enter_context(TemporaryDirectory()), "records.json")
    connection = connect_duckdb(stack)
    read_json = partial(connection.read_json, str(path), maximum_object_size=100_000_000)
    with wrap_read_errors(label, duckdb.Error):
        with path.open("w", encoding="utf-8") as copy:  # DuckDB reads only UTF-8
            copy.writelines(blocks)
        keys = read_json(records="true", maximum_depth=1, sample_size=5000).columns
        table = _open_relation(label, "JSON", read_json(columns=dict.fromkeys(keys, "varchar")))
        lists = [cell for row in table.first_rows for cell in row if cell.startswith("[{")]
        # An API wraps its records in one object, which has no user of its own.
        if len(table.first_rows) == len(lists) == 1 and not find_named_columns(keys, "user"):
            return _open_json(label, lists, stack, is_typed)
        if not is_typed:
            return table
        detected = read_json(records="true", sample_size=-1)
        types = (str(_convert_to_lossless_type(column_type)) for column_type in detected.types)
        columns = dict(zip(detected.columns, types, strict=True))
        return _open_relation(label, "JSON", read_json(columns=columns))


def _convert_to_lossless_type(json_type: Any) -> Any:
    """Replace detected dates, UUIDs and mixed types by VARCHAR, at any depth."""
    if json_type.id in ("bigint", "ubigint", "double", "boolean"):
        return json_type
    if json_type.id not in ("list", "struct", "map"):
        return duckdb.sqltype("varchar")
    children = {name: _convert_to_lossless_type(child) for name, child in json_type.children}
    if json_type.id == "struct":
        return duckdb.struct_type(children)
    return (duckdb.list_type if json_type.id == "list" else duckdb.map_type)(*children.values())


def _open_relation(label: str, format_name: str, relation: duckdb.DuckDBPyRelation) -> RawTable:
    def load(indices: list[int]) -> list[Arrow]:
        with wrap_read_errors(label, duckdb.Error):
            columns = ", ".join(f"#{index + 1}" for index in indices)
            return list(relation.select(columns).to_arrow_table().columns)

    def count_rows() -> int:
        with wrap_read_errors(label, duckdb.Error):
            return len(relation)

    def iter_batches() -> Generator[list[Arrow]]:
        with wrap_read_errors(label, duckdb.Error):
            yield from (batch.columns for batch in relation.to_arrow_reader(STREAM_ROWS))

    first_rows = relation.limit(SAMPLE_ROWS).to_arrow_table()
    return open_arrow(label, format_name, first_rows, load, RowStream(count_rows, iter_batches))


def _list_duckdb_tables(label: str, path: Path, stack: ExitStack) -> TableOpeners:
    connection = connect_duckdb(stack)
    with wrap_read_errors(label, duckdb.Error):
        connection.execute(f"attach {quote_literal(str(path.resolve()))} as source (read_only)")
        # A view in the database must not reach other files or the network.
        connection.execute("use source; set enable_external_access = false")
        names = connection.execute(
            "select table_schema, table_name from information_schema.tables "
            "where table_catalog = 'source' order by all"
        ).fetchall()

    def open_table(schema: str, name: str, _: ReadOptions) -> RawTable:
        with wrap_read_errors(label, duckdb.Error):
            relation = connection.sql(f"from source.{quote_identifier(schema, name)}")
            return _open_relation(f"{label}, table {name!r}", "DuckDB", relation)

    return {".".join(name).removeprefix("main."): partial(open_table, *name) for name in names}


def _list_sqlite_tables(label: str, url: str) -> TableOpeners:
    from tastemap.ratings.io.sources.databases import Selection, list_table_names

    def open_table(selection: Selection, _: ReadOptions) -> RawTable:
        return open_arrow(selection.describe(label), "database", selection.fetch().rows)

    return {name: partial(open_table, Selection(url, name)) for name in list_table_names(url)}


def _open_parquet(label: str, path: Path) -> RawTable:
    def load(indices: list[int]) -> list[Arrow]:
        names = [first_rows.column_names[index] for index in indices]
        with wrap_read_errors(label, pa.ArrowException, KeyError), pq.ParquetFile(path) as file:
            table = file.read(names)
            return [table[name] for name in names]

    def iter_batches() -> Generator[list[Arrow]]:
        with wrap_read_errors(label, pa.ArrowException), pq.ParquetFile(path) as file:
            # One call for all row groups would keep each in memory until the file is closed.
            for index in range(file.num_row_groups):
                yield from (batch.columns for batch in file.iter_batches(STREAM_ROWS, [index]))

    pa.array(pd.PeriodIndex([], freq="D"))  # registers the type, or Periods would load as integers
    with wrap_read_errors(label, pa.ArrowException, ValueError), pq.ParquetFile(path) as file:
        first_rows = next(file.iter_batches(SAMPLE_ROWS), file.schema_arrow.empty_table())
        row_count: int = file.metadata.num_rows
    return open_arrow(
        label, "Parquet", first_rows, load, RowStream(lambda: row_count, iter_batches)
    )


def _list_sheets(label: str, path: Path, stack: ExitStack) -> TableOpeners:
    with wrap_read_errors(f"{label} as a workbook", CalamineError), path.open("rb") as stream:
        if zipfile.is_zipfile(path):
            _check_workbook_size(label, path)
        workbook = stack.enter_context(CalamineWorkbook.from_filelike(stream))
    return {
        sheet.name: partial(_open_sheet, f"{label}, sheet {sheet.name!r}", workbook, sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _open_sheet(label: str, workbook: Any, name: str, options: ReadOptions) -> RawTable:
    def unwrap_errors(cells: list[Any]) -> list[Any]:
        return [cell.value if type(cell) is CellError else cell for cell in cells]

    def load(indices: list[int]) -> list[Arrow]:
        body = rows[header.data_start :]
        return [to_array(unwrap_errors([row[index] for row in body])) for index in indices]

    with wrap_read_errors(label, CalamineError):
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
    first_rows = sample_rows(map(unwrap_errors, rows))
    header = detect_header(label, first_rows, options)
    row_offset = (sheet.start or (0, 0))[0] + header.data_start + 1
    return RawTable(
        label, header.names, header.width, first_rows[header.data_start :], load,
        lambda row: f"row {row_offset + row}",
        {"format": "workbook", "rows_above_table": header.preamble_rows},
    )  # fmt: skip


def _check_workbook_size(label: str, path: Path) -> None:
    """A sheet is loaded as one rectangle, so a single distant cell could exhaust the memory."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            limit = f"the limit of {MAX_WORKBOOK_BYTES / 1e9:g} GB for a workbook"
            raise TastemapError(f"{label} unpacks to more than {limit}. Save it as CSV.")
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as member:
                span = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', member.read(4096))
            letters, row_count = span.groups() if span else (b"", b"0")
            column_count = sum((code - 64) * 26**n for n, code in enumerate(reversed(letters)))
            if column_count * int(row_count) > MAX_SHEET_CELLS:
                raise TastemapError(
                    f"{label} has a sheet that reaches cell {(letters + row_count).decode()}, past "
                    f"the limit of {MAX_SHEET_CELLS:,} cells. Delete the stray rows and columns."
                )
