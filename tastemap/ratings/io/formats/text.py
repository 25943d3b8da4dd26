"""Delimited text. chardet detects the encoding, CleverCSV the dialect, and Arrow parses it."""

import csv
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import dropwhile, filterfalse, islice
from threading import Lock
from types import SimpleNamespace

import chardet
import pyarrow as pa
import pyarrow.csv

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError
from tastemap.ratings.io.formats.header import detect_header
from tastemap.ratings.io.formats.table import SAMPLE_ROWS, RawTable, Row, RowStream, sample_rows
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.files import File, wrap_read_errors
from tastemap.ratings.io.values.cells import Arrow, quote_value
from tastemap.ratings.io.values.names import count_named_roles
from tastemap.ratings.io.values.times import is_time

MAX_LINE_BYTES = 4_000_000
"""A header that names 100,000 items takes about 1 MB."""

_ENCODINGS = (
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 "
    "cp1256 cp932 gb18030 cp949"
)
_PRIORS: dict[str | None, float] = {"Windows-1252": 2.2, "Windows-1250": 1.5, "Windows-1254": 1.5}
"""Factors on chardet's confidence: a few accents in Latin text fit any code page by chance."""
_UTF8_LINE = re.compile(
    rb"(?<![^\r\n])((?:[^\r\n\x80-\xff]*+(?:[\xc2-\xc5\xce-\xd1\xd7-\xd9]|[\xe0-\xef][\x80-\xbf]"
    rb"|\xf0[\x80-\xbf]{2})[\x80-\xbf])++[^\r\n\x80-\xff]*+)(?![^\r\n])"
)
"""A non-ASCII line in UTF-8, without the rare characters that code pages produce by chance."""
_DOUBLE_COLON = "\x1f"
"""Replaces `::`, since the parsers take a delimiter of one character."""
_DELIMITERS = {",": "comma", ";": "semicolon", "|": "pipe", "\t": "tab", _DOUBLE_COLON: "::"}
_DICTIONARY_TYPE = pa.dictionary(pa.int32(), pa.string())
_Parser = Callable[..., Iterable[Arrow]]
"""Takes the arguments of `pyarrow.csv.read_csv`, and returns tables or record batches."""


@dataclass(frozen=True)
class TextFile:
    file: File
    encoding: str

    @classmethod
    def from_file(cls, file: File, encoding: str | None) -> TextFile:
        return cls(file, (encoding or _detect_encoding(file)).lower())

    def iter_blocks(self) -> Generator[str]:
        """Yield blocks of whole lines, each ended by a line feed. The first block is short."""
        line = 1
        try:
            with self.file.open() as stream:
                text = io.TextIOWrapper(stream, self.encoding)
                while block := text.read(1 << 20 if line > 1 else 1 << 16):
                    line_end = text.readline(MAX_LINE_BYTES)
                    block += line_end
                    line += block.count("\n")
                    if len(line_end) == MAX_LINE_BYTES:
                        limit = f"the limit of {MAX_LINE_BYTES / 1e6:g} MB"
                        raise self.build_error(line, f"the line is longer than {limit}.")
                    yield block.removeprefix("\ufeff") + ("" if block.endswith("\n") else "\n")
        except (LookupError, UnicodeError) as error:
            raise TastemapError(
                f"{self.file} is not {self.encoding} text ({error}). "
                f"Save it as UTF-8, or give {format_option('encoding')}."
            ) from None

    def count_lines(self) -> int:
        return sum(block.count("\n") for block in self.iter_blocks())

    def build_error(self, line: int, problem: str) -> TastemapError:
        return TastemapError(f"{self.file}, line {line}: {problem}")


def _detect_encoding(file: File) -> str:
    def is_ascii(data: bytes) -> bool:
        return data.isascii() and b"\0" not in data

    # ASCII lines are valid in every encoding, and their English outweighs other evidence.
    block = next(dropwhile(is_ascii, file.iter_blocks()), b"")
    lines = dropwhile(is_ascii, block.splitlines(keepends=True))
    is_wide = b"\0" in block  # UTF-16 or UTF-32, whose code units must stay aligned
    sample = b"".join(line for line in lines if is_wide or not line.isascii())
    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_ENCODINGS.split()
    )
    encoding = max(
        results, key=lambda result: result["confidence"] * _PRIORS.get(result["encoding"], 1)
    )["encoding"]
    if encoding is None:
        raise TastemapError(f"{file} is not text, a workbook, Parquet or a database.")
    if not encoding.lower().startswith("utf"):
        _reject_utf8_lines(file, encoding)
    return encoding


def _reject_utf8_lines(file: File, code_page: str) -> None:
    """A code page may decode UTF-8 without an error, and garble it."""
    for block in filterfalse(bytes.isascii, file.iter_blocks()):
        for line in _UTF8_LINE.findall(block):
            # In a double-byte code page, a short word may be two-byte UTF-8 by chance.
            if "125" in code_page or re.search(rb"[\xe0-\xf0]|[a-z][\xc2-\xc5]", line):
                raise TastemapError(
                    f"{file} is partly UTF-8, as in {quote_value(line.decode(errors='replace'))}, "
                    "and partly in a code page. Save it in one encoding or, to read all of it in "
                    f"a code page, give {format_option('encoding', code_page)}."
                )


def open_delimited(text: TextFile, head: str, options: ReadOptions) -> RawTable:
    reader = _detect_dialect(text, head)
    with closing(reader.iter_records()) as records:
        rows = sample_rows(row for _, row in records)
    label = str(text.file)
    header = detect_header(label, rows, options)
    reader = replace(reader, data_start=header.data_start, width=header.width)

    def load(indices: list[int]) -> list[Arrow]:
        # Times seldom repeat, and the many columns of a wide table share their few values.
        types = dict.fromkeys(map(str, indices), _DICTIONARY_TYPE)
        for index in indices:
            if len(indices) > 9 or table.is_mostly(index, is_time):
                types[str(index)] = pa.string()
        return reader.read_columns(types)

    metadata = {
        "format": "text",
        "encoding": text.encoding,
        "separator": _DELIMITERS.get(reader.delimiter, "space"),
        "rows_above_table": header.preamble_rows,
    }
    rows = rows[header.data_start :]
    stream = RowStream(text.count_lines, reader.iter_batches)
    table = RawTable(
        label, header.names, header.width, rows, load, reader.locate_row, metadata, stream=stream
    )
    return table


def _detect_dialect(text: TextFile, head: str) -> _DelimitedReader:
    from clevercsv import Detector

    lines = [line[:5000].strip(" ") for line in head.replace("::", _DOUBLE_COLON).split("\n")]
    lines = list(islice(filter(None, lines), SAMPLE_ROWS))

    def is_mostly(predicate: Callable[[str], bool]) -> bool:
        return 2 * sum(map(predicate, lines)) > len(lines)

    def find_first_delimiter(line: str) -> str | None:
        return next(filter(_DELIMITERS.__contains__, line), None)

    role_counts = {
        delimiter: max((count_named_roles(line.split(delimiter)) for line in lines[:9]), default=0)
        for delimiter in _DELIMITERS
    }
    best = max(role_counts, key=role_counts.__getitem__)
    if role_counts[best] > 1:  # a row of usual column names decides, whatever the cells hold
        candidates = [best]
    elif is_mostly(lambda line: " " in line and "".join(line.split(" ")[:2]).isdigit()):
        candidates = [" "]
    elif is_mostly(lambda line: find_first_delimiter(line) == _DOUBLE_COLON):
        candidates = [_DOUBLE_COLON]
    else:
        candidates = list(_DELIMITERS)
        if is_mostly(lambda line: find_first_delimiter(line) not in ("|", None)):
            candidates.remove("|")  # it separates the genres within a cell
        # Spaces also separate the words of a column of titles, but ids and ratings have digits.
        if is_mostly(lambda line: "(" not in line and any(map(str.isdigit, line))):
            candidates.append(" ")
    sample = "\n".join(" ".join(filter(None, line.split(" "))) for line in lines)
    sample = sample.replace("'", "").replace("\0", "")  # an apostrophe is never the quote character
    dialect = Detector().detect(sample, delimiters=candidates) if sample else None
    delimiter = dialect.delimiter if dialect and dialect.delimiter in candidates else candidates[0]
    # Tab- and pipe-separated files often hold literal quotes.
    is_quoted = delimiter in ",; " or '"' not in head or bool(dialect and dialect.quotechar == '"')
    if delimiter == _DOUBLE_COLON:
        is_quoted = head.startswith('"')
    is_escaped = bool(dialect and dialect.escapechar == "\\" and '\\"' in head)
    is_padded = delimiter == " " or (is_quoted and _strip_padding(head, delimiter) != head)
    return _DelimitedReader(text, delimiter, is_quoted, is_escaped, is_padded)


def _strip_padding(text: str, delimiter: str) -> str:
    """Remove the spaces before a quoted cell or, if spaces are the delimiter, before any cell."""
    cell_start = rf"(?<![^{delimiter}\n])"
    pattern = rf'{cell_start} *("[^"]*(?:""[^"]*)*")'
    return re.sub(f"{pattern}|{cell_start} +" if delimiter == " " else pattern, r"\1", text)


@dataclass(frozen=True)
class _DelimitedReader:
    text: TextFile
    delimiter: str
    is_quoted: bool
    is_escaped: bool
    """Whether a backslash escapes a quote."""
    is_padded: bool
    data_start: int = 0
    width: int = 0

    def iter_blocks(self) -> Generator[str]:
        for block in self.text.iter_blocks():
            if self.delimiter == _DOUBLE_COLON:
                block = block.replace("::", _DOUBLE_COLON)
            yield _strip_padding(block, self.delimiter) if self.is_padded else block

    def iter_records(self, strict: bool = False) -> Generator[tuple[int, Row]]:
        """Yield each record with its line number, which Arrow does not report."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
        reader = csv.reader(
            (line for block in self.iter_blocks() for line in io.StringIO(block)),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            escapechar="\\" if self.is_escaped else None,
            strict=strict,
        )
        while True:
            line = reader.line_num + 1
            try:
                yield line, next(reader)
            except StopIteration:
                return
            except csv.Error:  # within one line, a stray quote loses no record
                if reader.line_num > line:
                    problem = 'a quote (") is opened and not closed.'
                    raise self.text.build_error(line, problem) from None
                yield line, []

    def locate_row(self, row: int) -> str:
        with closing(self.iter_records()) as records:
            return f"line {next(islice(records, self.data_start + row, None), ['?'])[0]}"

    def read_columns(self, types: dict[str, Arrow]) -> list[Arrow]:
        (table,) = self._parse_rows(lambda *arguments: [pyarrow.csv.read_csv(*arguments)], types)
        return list(table.columns)

    def iter_batches(self) -> Generator[list[Arrow]]:
        types = dict.fromkeys(map(str, range(self.width)), pa.string())
        yield from (batch.columns for batch in self._parse_rows(pyarrow.csv.open_csv, types))

    def _parse_rows(self, parse: _Parser, types: dict[str, Arrow]) -> Generator[Arrow]:
        """Yield the data rows. If a record is longer than `width`, parsing starts again."""
        next_row = self.data_start

        def parse_remaining(width: int, is_validated: bool) -> Generator[Arrow]:
            nonlocal next_row
            line_counts: list[int] = []
            row_count = 0
            with self._open_input(line_counts) as stream:
                for batch in parse(stream, *self._build_options(types, width)):
                    yield batch.slice(min(max(next_row - row_count, 0), len(batch)))
                    row_count += len(batch)
                    next_row = max(next_row, row_count)
            if row_count < sum(line_counts) and not is_validated:  # a stray quote may merge lines
                self._validate_records()

        try:
            yield from parse_remaining(self.width, is_validated=False)
        except pa.ArrowInvalid:
            with wrap_read_errors(self.text.file, pa.ArrowInvalid):
                yield from parse_remaining(self._validate_records(), is_validated=True)

    @contextmanager
    def _open_input(self, line_counts: list[int]) -> Iterator[object]:
        """Yield a file object for Arrow, which appends each block's line count to `line_counts`."""
        context = copy_context()  # for the option style of errors in Arrow's reading thread
        lock = Lock()  # that thread reads ahead, even while the file is being closed
        blocks = self.iter_blocks()

        def read_block(_: int) -> bytes:
            with lock:
                block = context.run(next, blocks, "")
            line_counts.append(block.count("\n"))
            return block.encode()

        try:
            yield SimpleNamespace(read=read_block, closed=False)
        finally:
            with lock:
                blocks.close()

    def _build_options(self, types: dict[str, Arrow], width: int) -> tuple[object, ...]:
        return (
            pyarrow.csv.ReadOptions(column_names=[*map(str, range(width))], block_size=1 << 26),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.is_quoted else False,
                escape_char="\\" if self.is_escaped else False,
                newlines_in_values=self.is_quoted,
                ignore_empty_lines=False,
                pad_short_rows=True,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), check_utf8=False
            ),
        )

    def _validate_records(self) -> int:
        """Check that the cells beyond `width` are empty, and return the longest record's length."""
        max_width = self.width
        for index, (line, row) in enumerate(self.iter_records(strict=True)):
            if index >= self.data_start and "".join(row[self.width :]).strip():
                raise self.text.build_error(
                    line,
                    f"{len(row)} cells where the table has {self.width}: "
                    f"{quote_value(', '.join(row))}. Quote a value that holds the separator.",
                )
            max_width = max(max_width, len(row))
        return max_width
