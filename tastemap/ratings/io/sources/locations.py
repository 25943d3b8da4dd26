"""Resolve a source's name and path, and fingerprint its content."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from tastemap.errors import TastemapError
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.discovery import (
    ITEMS_OPTION,
    RATINGS_OPTION,
    is_glob,
    list_files,
    locate_files,
)
from tastemap.ratings.io.sources.files import (
    File,
    find_journals,
    open_preserving_locks,
    remove_suffixes,
    wrap_read_errors,
)
from tastemap.ratings.io.sources.public import PUBLIC_DATASETS, download_dataset
from tastemap.ratings.io.sources.query_tables import depends_on_date
from tastemap.ratings.io.sources.urls import (
    format_location,
    is_url,
    parse_url,
    resolve_sqlite_path,
)
from tastemap.version import __version__

Location = str | os.PathLike[str]

_SIZE_MULTIPLIERS = {"": 1, "k": 1_000, "m": 1_000_000}


def is_builtin_source(source: object) -> bool:
    """Return whether `source` is `demo` or a public data set. Write `./demo` to mean a file."""
    return is_demo(source) or (isinstance(source, str) and source in PUBLIC_DATASETS)


def is_demo(source: object) -> bool:
    return isinstance(source, str) and source.partition(":")[0] == "demo"


def parse_demo_name(source: str) -> tuple[bool, int | None]:
    """Return whether `source` is `demo:clicks`, and the size in `demo:250k`, if it has one."""
    name = re.sub("[_,]", "", source.lower())
    match = re.fullmatch(r"demo(:clicks)?(?::(\d{1,12})([km]?))?", name)
    if not match:
        raise TastemapError(
            f"{source!r} is not demo:clicks, or a size as in demo:100000 or demo:1m."
        )
    size = int(match[2]) * _SIZE_MULTIPLIERS[match[3]] if match[2] else None
    return bool(match[1]), size


def resolve_location(source: str, directory: Path) -> str:
    """Return `source` with any relative path in it resolved against `directory`."""
    if is_builtin_source(source) or is_url(source):
        return resolve_sqlite_path(source, directory)
    return str(directory / os.path.expanduser(source))  # noqa: PTH111 - never raises


def resolve_path(source: Location) -> Path:
    """Return the local path of `source`. A public data set is downloaded on first use."""
    if isinstance(source, str) and source in PUBLIC_DATASETS:
        return download_dataset(source)
    text = os.fspath(source)
    if is_url(text):
        raise TastemapError(f"Expected a file, but {format_location(text)} is a database URL.")
    if not text or "\0" in text:
        raise TastemapError(f"{text!r} is not a path.")
    with wrap_read_errors(text):
        path = Path(text).expanduser()
        if re.fullmatch(r"[\w-]+", text) and not path.exists():
            raise TastemapError(
                f"{text} does not exist, and is not one of demo, {', '.join(PUBLIC_DATASETS)}."
            )
    return path


def derive_dataset_name(source: Location) -> str:
    """Return `ml-100k` for that directory or zip file, and `books` for books.csv.gz."""
    if is_builtin_source(source):
        return re.sub("[_,]", "", str(source)).replace(":", "-")
    if is_url(source):
        url = parse_url(str(source))
        source = url.database or url.host or url.get_backend_name()
    path = Path(os.path.abspath(source))  # noqa: PTH100 - resolve() would follow symlinks
    while is_glob(path):
        path = path.parent
    return remove_suffixes(path.name) or "ratings"


def find_items_file(source: Location, items: Location | None, options: ReadOptions) -> Path | None:
    """Return the path of the items table, if it is a file of its own."""
    if items is not None:
        return None if is_url(items) else resolve_path(items)
    if is_builtin_source(source) or is_url(source):
        return None
    file = locate_files(resolve_path(source), options).items
    return file.path if file and file.member is None else None


def compute_fingerprint(
    source: Location, items: Location | None = None, options: ReadOptions | None = None
) -> str:
    """Return a hash of the content that `read` would read, independent of its location."""
    options = options or ReadOptions()
    parts = []
    if is_demo(source):
        is_clicks, size = parse_demo_name(str(source))
        parts.append(f"{'demo clicks' if is_clicks else 'demo'} {size} {__version__}")
    elif is_builtin_source(source):
        parts.append(PUBLIC_DATASETS[str(source)].checksum)
    for location, location_options, option_name in _list_inputs(source, items, options):
        if is_url(location):
            from tastemap.ratings.io.sources.databases import select_tables

            tables = select_tables(str(location), location_options, option_name)
            parts += [table.fetch().digest for table in tables]
    for path in _list_paths(source, items, options):
        with wrap_read_errors(path), open_preserving_locks(path) as stream:
            parts.append(hashlib.file_digest(stream, "sha256").hexdigest())
        parts += takewhile(lambda name: "=" in name, reversed(path.parent.parts))  # Hive columns
    if options.query and not is_url(source) and depends_on_date(options.query):
        parts.append(datetime.now(UTC).date().isoformat())
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


@contextmanager
def require_unchanged(
    source: Location, items: Location | None, options: ReadOptions
) -> Iterator[None]:
    """Raise `TastemapError` after the block if any file of the source was modified during it."""
    label = format_location(source)

    def stat_files() -> list[object]:
        with wrap_read_errors(label):
            stats = [path.stat() for path in _list_paths(source, items, options)]
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]

    initial_stats = stat_files()
    with ExitStack() as stack:
        if is_url(source) or is_url(items):  # A live database changes constantly.
            from tastemap.ratings.io.sources.databases import cache_results

            stack.enter_context(cache_results())
        yield
    if stat_files() != initial_stats:
        raise TastemapError(f"{label} changed while it was read. Try again once it is written.")


def _list_inputs(
    source: Location, items: Location | None, options: ReadOptions
) -> Iterator[tuple[Location, ReadOptions, str]]:
    """Yield the locations of the ratings and the items, with the options that select a table."""
    if not is_builtin_source(source):
        yield source, options if items is None else options.without_items(), RATINGS_OPTION
    if items is not None:
        yield items, options.for_items(), ITEMS_OPTION


def _list_paths(source: Location, items: Location | None, options: ReadOptions) -> list[Path]:
    files: list[File | None] = []
    for location, location_options, option_name in _list_inputs(source, items, options):
        if is_url(location):
            continue
        try:
            located = locate_files(resolve_path(location), location_options, option_name)
            files += [*located.files.values(), located.items]
        except TastemapError:  # `read` reports an ambiguous table.
            files += list_files(resolve_path(location)).values()
    paths = list(dict.fromkeys(file.path for file in files if file))
    return paths + [journal.path for path in paths for journal in find_journals(path).values()]
