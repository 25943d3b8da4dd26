"""Select the ratings table and the items table among a source's files or tables."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError, format_names, make_unknown_name_error
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.files import (
    SUFFIXES,
    File,
    expand_archive,
    remove_suffixes,
    wrap_read_errors,
)
from tastemap.ratings.io.sources.query_tables import resolve_tables

RATINGS_OPTION = "table"
ITEMS_OPTION = "items_table"

_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)
_IGNORED = re.compile(
    r"(^|/)(\.[^./]|__MACOSX|~\$|readme|licen[cs]e|copying"
    r"|_(success|temporary|\w*metadata|committed|started))",
    re.IGNORECASE,
)
_PART_NAME = r"(.*/)?([^/=]+=[^/]*/[^/]+|(part[-_.]?(r-)?\d|data_\d|\d{5,}_\d)[^/]*)"
_CATALOGUE_NAME = r"(items?|movies?|films|products|books|anime|catalog(ue)?)(\..*)?"
_ITEMS_NAME = rf".*\.item|(.*[-_ ])?{_CATALOGUE_NAME}"
_RATINGS_NAME = r".*(rating|review|interaction).*|.*\.inter"
_LOG_NAME = r"(events|clicks|purchases|transactions|plays|views)(\..*)?"
_DEFAULT_NAMES = {
    RATINGS_OPTION: (r"u\.data|ratings?(\..*)?", _RATINGS_NAME, _LOG_NAME, r"(?!items(\.|$)).*"),
    ITEMS_OPTION: (_ITEMS_NAME,),
}
"""Patterns in order of preference, by the name of the option that overrides them."""


class AmbiguousTable(TastemapError):
    """The source has several tables, and no option selects one."""


@dataclass(frozen=True)
class SourceFiles:
    files: dict[str, File]
    """One file, the parts of one table, or the files that a query reads, by relative path."""
    table: str | None = None
    """The requested sheet or table inside the file."""
    items: File | None = None
    """The items file in the same directory or archive."""
    skipped_names: tuple[str, ...] = ()
    """Other files that are named like ratings."""

    @property
    def is_partitioned(self) -> bool:
        return len(self.files) > 1 or "=" in next(iter(self.files)).rpartition("/")[0]


def locate_files(
    path: Path, options: ReadOptions, option_name: str = RATINGS_OPTION
) -> SourceFiles:
    """Select the files to read at `path`, without parsing any of them."""
    if options.query:
        return _locate_query_files(path, options)
    files = list_files(path)
    requested = options.table
    if is_glob(path):
        return SourceFiles(files, requested)
    tables = list(files) if len(files) == 1 else list(filter(SUFFIXES.search, files))
    if requested is not None and len(tables) == 1 and not _match_names(files, requested):
        return SourceFiles({tables[0]: files[tables[0]]}, requested)  # It must name a sheet.
    selected = [] if requested else [name for name in files if re.fullmatch(_PART_NAME, name)]
    if not selected or _filter_names(set(tables) - set(selected), _RATINGS_NAME):
        selected = [choose_table(path, files if requested else tables, requested, option_name)]
    selected_files = {name: files[name] for name in selected}
    if set(tables) <= set(selected):
        return SourceFiles(selected_files)
    others = [name for name in (files if options.items_table else tables) if name not in selected]
    items = choose_items_table(path, others, options.items_table)
    skipped = [] if requested else _filter_names(others, _RATINGS_NAME)
    return SourceFiles(
        selected_files,
        items=files[items] if items else None,
        skipped_names=tuple(name for name in skipped if name != items),
    )


def _locate_query_files(path: Path, options: ReadOptions) -> SourceFiles:
    if options.table:
        raise TastemapError(f"Give either {format_option('table')} or {format_option('query')}.")
    files = list_files(path, recursive=True)
    tables = resolve_tables(str(options.query), path, files).values()
    queried = {name: file for table in tables for name, file in table.files.items()}
    if len(files) == 1:
        return SourceFiles(queried)
    if options.items_table:
        items = choose_items_table(path, list(files), options.items_table)
    else:  # A queried file such as order_items.csv contains events, despite its name.
        unqueried = [name for name in files if name not in queried]
        names = _filter_names(files, _CATALOGUE_NAME) or filter_items_names(unqueried)
        items = names[0] if len(names) == 1 else None
    return SourceFiles(queried, items=files[items] if items else None)


def list_files(path: Path, recursive: bool = False) -> dict[str, File]:
    """Return the files at `path` that may be tables, by relative path.

    With `recursive`, the files in a directory's subdirectories are always included.
    """
    with wrap_read_errors(path, ValueError):
        if (path / "_delta_log").is_dir() or (recursive and any(path.glob("*/_delta_log"))):
            raise TastemapError(
                f"{path} holds a Delta table, whose files include deleted rows. Export it."
            )
        if path.is_dir():
            top_level, nested = ("*", "*=*/**/*"), ("*/*", "*/*=*/**/*")
            if recursive:
                return _list_directory(path, *top_level) | _list_directory(path, *nested)
            return _list_directory(path, *top_level) or _list_directory(path, *nested)
        if is_glob(path):
            root = next(parent for parent in path.parents if parent.is_dir())
            matches = sorted(filter(Path.is_file, root.glob(str(path.relative_to(root)))))
            files = [file for match in matches for file in expand_archive(match)]
            if files_by_name := _index_by_name(files, root):
                return files_by_name
            raise TastemapError(f"No file matches {path}.")
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise TastemapError(f"{path} {problem}.")
    files = expand_archive(path)
    return {path.name: files[0]} if files == [File(path)] else _index_by_name(files, path)


def is_glob(path: Path) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", str(path))) and not path.exists()


def list_candidates(
    label: object, names: Collection[str], requested: str | None, option_name: str
) -> list[str]:
    """Return the tables that match `requested`, or else those with a default name, or else all."""
    if requested is None:
        matches_by_pattern = (_filter_names(names, name) for name in _DEFAULT_NAMES[option_name])
        return next(filter(None, matches_by_pattern), list(names))
    if matches := _match_names(names, requested):
        return matches
    raise make_unknown_name_error(f"table in {label}:", requested, names)


def choose_table(
    label: object, names: Collection[str], requested: str | None, option_name: str
) -> str:
    candidates = list_candidates(label, names, requested, option_name)
    return require_one_table(label, candidates, option_name)


def choose_items_table(label: object, names: list[str], requested: str | None) -> str | None:
    if requested == "none" or not (requested or filter_items_names(names)):
        return None
    return choose_table(label, names, requested, ITEMS_OPTION)


def filter_items_names(names: Collection[str]) -> list[str]:
    return _filter_names(names, _ITEMS_NAME)


def require_one_table(label: object, names: list[str], option_name: str) -> str:
    if not names:
        raise TastemapError(f"{label} holds no table that can be read.")
    if len(names) == 1:
        return names[0]
    message = (
        f"{label} holds {len(names)} tables that could be meant: {format_names(names, 12)}. "
        f"Choose one, as in {format_option(option_name, names[0])}."
    )
    if isinstance(label, Path):
        message += (
            f" To join them, give {format_option('query')}. To read several files as one table, "
            "give a pattern, such as 'logs/*.csv'."
        )
    raise AmbiguousTable(message)


def _list_directory(directory: Path, *patterns: str) -> dict[str, File]:
    paths = sorted(path for glob in patterns for path in directory.glob(glob) if path.is_file())
    archives = [path for path in paths if _ARCHIVE.search(path.name)]
    files = _index_by_name([File(path) for path in paths if path not in archives], directory)
    if len(files) > 1 or _filter_names(files, _RATINGS_NAME):
        return files  # They were most likely extracted from any archive next to them.
    members = [file for path in archives for file in expand_archive(path)]
    return files | _index_by_name(members, directory)


def _index_by_name(files: list[File], root: Path) -> dict[str, File]:
    names = {(file.path.relative_to(root) / (file.member or "")).as_posix(): file for file in files}
    return {name: file for name, file in names.items() if not _IGNORED.search(name)}


def _match_names(names: Collection[str], requested: str) -> list[str]:
    def list_aliases(name: str) -> set[str]:
        base_name = PurePosixPath(name).name
        return {name, base_name, remove_suffixes(base_name)}

    if requested in names:
        return [requested]
    return [name for name in names if requested.casefold() in list_aliases(name.casefold())]


def _filter_names(names: Collection[str], pattern: str) -> list[str]:
    regex = re.compile(pattern, re.IGNORECASE)
    return [name for name in names if regex.fullmatch(PurePosixPath(name).name)]
