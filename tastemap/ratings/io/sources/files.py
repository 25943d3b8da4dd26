"""Files on disk and in archives, read as streams of decompressed bytes."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from tastemap.errors import TastemapError

MAX_UNPACKED_BYTES = 4_000_000_000
"""The limit for one compressed file. A hundred million ratings as CSV take about 2.7 GB."""
SUFFIXES = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|data|inter|item|xls[xmb]?|ods|parquet|pq|jsonl?|ndjson"
    r"|duckdb|ddb|db|sqlite3?|snappy|gz|bz2|xz|zip|tar|tgz))+$",
    re.IGNORECASE,
)

_BLOCK_BYTES = 1 << 22
_CODECS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
# zipfile raises RuntimeError for an encrypted member and for an unsupported compression method.
_READ_ERRORS: tuple[type[Exception], ...] = (
    OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error,
    lzma.LZMAError,
)  # fmt: skip
_COPY_SCRIPT = "import shutil, sys; shutil.copyfileobj(open(sys.argv[1], 'rb'), sys.stdout.buffer)"


@dataclass(frozen=True)
class File:
    path: Path
    member: str | None = None
    """The member's name, if `path` is an archive."""

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.path}/{self.member}"

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open a binary stream that is decompressed, up to `MAX_UNPACKED_BYTES`."""
        with wrap_read_errors(self), ExitStack() as stack:
            stream: Any
            if self.member is None:
                stream = stack.enter_context(open_preserving_locks(self.path))
            elif zipfile.is_zipfile(self.path):
                stream = stack.enter_context(zipfile.ZipFile(self.path)).open(self.member)
            else:
                stream = stack.enter_context(tarfile.open(self.path)).extractfile(self.member)
            codec = _detect_codec(stream.peek(8))
            if codec or self.member:
                stream = codec.open(stream) if codec else stream
                stream = io.BufferedReader(_SizeLimitedStream(stream, self))
            yield stream

    def read_head(self, size: int) -> bytes:
        with self.open() as stream:
            return bytes(stream.read(size))

    def is_blank(self) -> bool:
        return not self.read_head(64).strip()

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines, unless a line is longer than a block."""
        with self.open() as stream:
            while block := stream.read(_BLOCK_BYTES):
                yield block + stream.readline(_BLOCK_BYTES)

    @contextmanager
    def open_as_path(self) -> Iterator[Path]:
        """Yield the path, or a temporary copy if the file is compressed or open in this process."""
        if not (self.member or _is_open(self.path)):
            with wrap_read_errors(self), self.path.open("rb") as stream:
                codec = _detect_codec(stream.read(8))
            if not codec:
                yield self.path
                return
        with TemporaryDirectory() as directory:
            for suffix, file in {"": self, **find_journals(self.path)}.items():
                with file.open() as stream, Path(directory, f"copy{suffix}").open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            yield Path(directory, "copy")


class _SizeLimitedStream(io.RawIOBase):
    def __init__(self, stream: Any, file: File) -> None:
        self._stream = stream
        self._file = file
        self._stored_bytes = file.path.stat().st_size
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = int(self._stream.readinto(buffer))
        self._position += byte_count
        if self._position > self._stored_bytes:
            _check_unpacked_size(self._file, self._position)
        return byte_count


def remove_suffixes(file_name: str) -> str:
    """Return `books` for `books.csv.gz`. Only suffixes of known formats are removed."""
    return SUFFIXES.sub("", file_name)


def parse_partition_values(relative_path: str) -> dict[str, str]:
    """Return the column values in Hive partition directories such as `year=2024/`."""
    return {
        column: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for column, value in re.findall(r"([^/=]+)=([^/]*)/", relative_path)
    }


def find_journals(path: Path) -> dict[str, File]:
    """Return the non-empty write-ahead logs of a DuckDB or SQLite file, by suffix."""
    journals = {suffix: path.with_name(path.name + suffix) for suffix in (".wal", "-wal")}
    return {
        suffix: File(journal)
        for suffix, journal in journals.items()
        if journal.is_file() and journal.stat().st_size
    }


@contextmanager
def open_preserving_locks(path: Path) -> Iterator[Any]:
    """Read an already open file in a child process, as closing it here drops its POSIX locks."""
    if not _is_open(path):
        with path.open("rb") as stream:
            yield stream
        return
    command = [sys.executable, "-IS", "-c", _COPY_SCRIPT, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        yield child.stdout


@contextmanager
def wrap_read_errors(label: object, *error_types: type[Exception]) -> Iterator[None]:
    """Convert I/O errors, decompression errors and `error_types` to `TastemapError`."""
    try:
        yield
    except TastemapError:
        raise
    except _READ_ERRORS + error_types as error:
        reason = str(getattr(error, "strerror", None) or error).strip().partition("\n")[0]
        reason = re.sub(r' in file "[^"]*"', "", reason)  # DuckDB names the temporary copy.
        raise TastemapError(f"Cannot read {label}: {reason.rstrip('.')}.") from None


def expand_archive(path: Path) -> list[File]:
    """Return the members of a zip or tar archive, or the file itself if it is not one."""
    head = File(path).read_head(512)
    with wrap_read_errors(path, UnicodeError):
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with zipfile.ZipFile(path) as zip_file:
                names = {entry.filename for entry in zip_file.infolist() if not entry.is_dir()}
            if names & {"[Content_Types].xml", "content.xml"}:  # A workbook.
                return [File(path)]
        elif head[257:263] in (b"ustar\0", b"ustar "):
            names = set()
            with tarfile.open(path) as tar_file:
                for entry in tar_file:  # Listing a tar archive decompresses all of it.
                    _check_unpacked_size(path, entry.offset_data + entry.size)
                    if entry.isfile():
                        names.add(entry.name)
        else:
            return [File(path)]
    return [File(path, name) for name in sorted(names)]


def _is_open(path: Path) -> bool:
    import psutil

    open_files = psutil.Process().open_files() if os.name == "posix" else []
    return str(path.resolve()) in {file.path for file in open_files}


def _detect_codec(head: bytes) -> Any:
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)


def _check_unpacked_size(label: object, byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise TastemapError(
            f"{label} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB. "
            "If you trust it, unpack it yourself and name the unpacked file."
        )
