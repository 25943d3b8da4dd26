"""From a source to the raw tables of its ratings and its items."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from tastemap.ratings.io.formats.files import TableOpeners, open_file
from tastemap.ratings.io.formats.frames import open_arrow, open_in_memory
from tastemap.ratings.io.formats.parts import concatenate_parts
from tastemap.ratings.io.formats.query import run_query
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.discovery import (
    ITEMS_OPTION,
    RATINGS_OPTION,
    choose_items_table,
    locate_files,
)
from tastemap.ratings.io.sources.locations import Location, resolve_path
from tastemap.ratings.io.sources.urls import is_url


class ArrowStream(Protocol):
    """An Arrow table, a Polars frame, a DuckDB relation and so on."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = Location | pd.DataFrame | ArrowStream


def open_source(
    source: Source, options: ReadOptions, stack: ExitStack, option_name: str = RATINGS_OPTION
) -> tuple[RawTable, RawTable | None]:
    """Return the table, and any items table in the same directory, archive, file or database."""
    if is_url(source):
        from tastemap.ratings.io.sources.databases import select_tables

        table, *items = (
            open_arrow(selection.describe(), "database", selection.fetch().rows)
            for selection in select_tables(str(source), options, option_name)
        )
        return table, items[0] if items else None
    if not isinstance(source, str | os.PathLike):
        return open_in_memory(source, "the items" if option_name == ITEMS_OPTION else "the"), None

    path = resolve_path(source)
    located = locate_files(path, options, option_name)
    siblings: TableOpeners = {}
    if options.query:
        table = open_arrow(f"{source}, the query", "query", run_query(path, options))
    elif located.is_partitioned:
        parts = {
            name: open_file(file, located.table, options, stack, option_name)[0]
            for name, file in located.files.items()
            if not file.is_blank()  # a job may write an empty part
        }
        directory = next(filter(Path.is_dir, (path, *path.parents)))
        table = replace(concatenate_parts(str(source), parts), file_name=directory.resolve().name)
    else:
        (file,) = located.files.values()
        table, siblings = open_file(file, located.table, options, stack, option_name)
    if located.skipped_names:
        table.metadata["note"] = f"Not read: {', '.join(located.skipped_names[:9])}."
    if located.items:
        return table, open_file(located.items, None, options.for_items(), stack, ITEMS_OPTION)[0]
    items_name = choose_items_table(source, list(siblings), options.items_table)
    return table, siblings[items_name](options.for_items()) if items_name else None


def open_items(source: Source, options: ReadOptions, stack: ExitStack) -> RawTable:
    return open_source(source, options.for_items(), stack, ITEMS_OPTION)[0]
