"""Parquet copies of in-memory tables, which serve as the source of later runs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tastemap._utils.files import TEMP_PREFIX, write_atomically
from tastemap.ratings.events import EventKind
from tastemap.ratings.io.formats.frames import open_in_memory
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read_user_cells
from tastemap.ratings.table import Ratings
from tastemap.warehouse.erasure.redaction import redact_file
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.files import remove_path, remove_temporary_paths

ROLES = "source", "items", "test"


def get_copy_path(home: Home, dataset: str, role: str) -> Path:
    return home.get_dataframe_directory(dataset) / f"{role}.parquet"


@contextmanager
def write_copies(home: Home, dataset: str, tables: Mapping[str, Any]) -> Iterator[dict[str, Path]]:
    """Write `tables`, keyed by role, and restore the previous copies if the block raises.

    Yields the paths of the previous copies by role. The caller holds the data set's lock.
    """
    arrow_tables = {role: _convert_to_arrow(table, role) for role, table in tables.items()}
    backup_paths = {}
    written_paths = []
    try:
        for role in tables:
            path = get_copy_path(home, dataset, role)
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temp_path:
                pq.write_table(arrow_tables.pop(role), temp_path)
                if path.exists():
                    backup_paths[role] = path.rename(path.with_name(TEMP_PREFIX + uuid4().hex))
                written_paths.append(path)
        yield backup_paths
    except BaseException:
        for path in written_paths:
            path.unlink(missing_ok=True)
        for role, backup_path in backup_paths.items():
            backup_path.replace(get_copy_path(home, dataset, role))
        raise
    finally:
        remove_temporary_paths(home.get_dataframe_directory(dataset))


def remove_unused_copies(home: Home, dataset: str, used_paths: Collection[Path]) -> None:
    directory = home.get_dataframe_directory(dataset)
    for role in ROLES:
        path = get_copy_path(home, dataset, role)
        if path not in used_paths:
            path.unlink(missing_ok=True)
    remove_temporary_paths(directory)
    if directory.exists() and not any(directory.iterdir()):
        remove_path(directory)


def redact_copies(home: Home, dataset: str, options: ReadOptions) -> None:
    erased_users = ErasedUsers.load(home, dataset)
    for role in "source", "test":
        path = get_copy_path(home, dataset, role)
        if path.exists():
            redact_file(path, erased_users, partial(read_user_cells, options=options))


def convert_ratings(ratings: Ratings) -> dict[str, Any]:
    """Return the tables and settings from which a study reads `ratings` back."""
    catalogue = ratings.catalogue
    is_log = ratings.feedback == "clicks"
    frame, event_settings = _convert_events(ratings) if is_log else (ratings.to_frame(), {})
    arguments: dict[str, Any] = {"source": frame.dropna(axis=1, how="all")}
    if catalogue.titles or catalogue.genres or catalogue.columns:
        columns = catalogue.columns | {"title": catalogue.titles, "genres": catalogue.genres}
        items = pd.DataFrame(columns).dropna(axis=1, how="all")
        arguments["items"] = items.sort_index().rename_axis("item_id")
    settings = {
        name: getattr(ratings, name) for name in (*ratings.explicit_fields, "feedback", "repeats")
    }
    return arguments | settings | event_settings


def _convert_events(ratings: Ratings) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the original events, and the settings that restore their kinds and weights."""
    events = ratings.to_events().to_frame()
    frame = events[["user_id", "item_id", "session_id", "rating"]].assign(
        count=np.sign(events["weight"]) * events["quantity"],
        rated_at=np.round(events["time"].to_numpy() * 1e6).astype("datetime64[us]"),
    )
    settings: dict[str, Any] = {"detect_fees": ratings.detect_fees}
    if events["kind"].any():
        kinds = events["kind"].map({kind.value: kind.name.lower() for kind in EventKind})
        frame["event"] = kinds + " " + (events["weight"] / events["quantity"]).map("{:g}".format)
        labels = frame["event"].unique()
        settings["event_weights"] = {label: float(label.split()[1]) for label in labels}
    return frame, settings


def _convert_to_arrow(source: Any, role: str) -> Any:
    table = open_in_memory(source, "the" if role == "source" else f"the {role}")
    indices = list(range(table.width))
    names = [name or f"Unnamed: {index}" for index, name in enumerate(table.header)]
    # A dictionary's unused entries could name an erased user who has no rows.
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.load(indices)
    ]
    return pa.Table.from_arrays(columns, names or list(map(str, indices)))
