"""Checking an export's destination, and connecting to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from tastemap._utils.files import write_bytes
from tastemap.errors import TastemapError
from tastemap.ratings.io.sources.urls import PASSWORD_VARIABLE, get_sqlite_path, is_url, parse_url
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.locks import get_publishing_lock

if TYPE_CHECKING:
    from tastemap.warehouse.export.transaction import ExportTransaction

EXPORT_PASSWORD_VARIABLE = "TASTEMAP_EXPORT_PASSWORD"


def check_output_path(home: Home, path: Path) -> None:
    """Raise TastemapError if `path` belongs to the home's own files or to a data set's input."""
    home_paths = (
        *(home.warehouse, home.settings, home.format_file, home.store, home.dagster, home.kept),
        *(home.erased_users, home.id_file, home.events, home.report, home.path / "inbox"),
    )
    owners = dict.fromkeys(home_paths, "the results")
    for location, dataset in _list_inputs(home).items():
        if not is_url(location):
            owners[Path(location).resolve()] = f"the input of {dataset!r}"
    for protected_path, owner in owners.items():
        if path.resolve().is_relative_to(protected_path):
            raise TastemapError(f"{path} is part of {owner}. Export to another file.")


@contextmanager
def begin_export(home: Home, url: str) -> Iterator[ExportTransaction]:
    """Yield a transaction on the database at `url`, and commit it if the block succeeds."""
    # SQLAlchemy is slow to import, and most commands export nothing.
    from tastemap.ratings.io.sources.connections import open_connection
    from tastemap.warehouse.export.transaction import ExportTransaction, Owner

    if parse_url(url).get_backend_name() == "sqlite":
        path = get_sqlite_path(url)
        if not path or Path(path).name == ":memory:":
            raise TastemapError("Name the SQLite file in the URL, as in sqlite:///shop.db.")
        check_output_path(home, Path(path).expanduser())
    owner = Owner(_ensure_home_id(home), ascii(str(home.path))[1:-1])
    with open_connection(
        url, True, select_password_variable(home, url, EXPORT_PASSWORD_VARIABLE)
    ) as connection:
        yield ExportTransaction(connection, owner)
        connection.commit()


def _ensure_home_id(home: Home) -> str:
    with get_publishing_lock(home):
        if not home.id_file.exists():
            write_bytes(home.id_file, uuid4().hex.encode())
    return home.id_file.read_text().strip()


def select_password_variable(home: Home, url: str, own_variable: str) -> str:
    """Return `own_variable` if it is set, or if the home reads from another server than `url`."""
    input_urls = [location for location in _list_inputs(home) if is_url(location)]
    servers = {_get_server(other) for other in (url, *input_urls) if not get_sqlite_path(other)}
    return own_variable if own_variable in os.environ or len(servers) > 1 else PASSWORD_VARIABLE


def _get_server(url: str) -> tuple[object, ...]:
    parsed = parse_url(url)
    return parsed.host, parsed.port, *map(parsed.query.get, ("host", "port", "unix_socket"))


def _list_inputs(home: Home) -> dict[str, str]:
    """Map each path or URL that the home reads to the name of a data set that reads it."""
    home_settings = HomeSettings.from_home(home)
    datasets_by_location: dict[str, str] = {}
    for name in home_settings.names:
        settings = home_settings.get_dataset(name).resolve_paths(home)
        locations = settings.source, settings.items, settings.test, settings.align_with
        datasets_by_location |= dict.fromkeys(
            filter(None, (*locations, settings.event_store)), name
        )
    return datasets_by_location
