"""The event store, which holds events and impressions until the inbox has imported them.

A row starts as `WAITING`. The inbox assigns it to an open batch, commits a manifest that lists the
batch, and then closes the batch. After a kill, the manifest says whether an open batch is imported.
An imported event stays for `RETENTION_SECONDS`, so that a retry is recognized, and so that a server
whose model lacks the batch, as after a rollback, still applies it.
"""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, get_type_hints

from pydantic_core import to_json

from tastemap.warehouse.config.recording import PASSWORD_VARIABLE
from tastemap.warehouse.events.database import (
    Database,
    PostgresDatabase,
    SqliteDatabase,
    StoreError,
)
from tastemap.warehouse.export.destinations import select_password_variable
from tastemap.warehouse.home import Home

RETENTION_SECONDS = 7 * 86_400
BATCH_ROWS = 50_000
"""Bounds the time for which opening a batch blocks SQLite's other writers."""
MAX_RECENT_EVENTS = 1_000
WAITING = 2**62
"""The batch number of a row that is in no batch. Others are microseconds since 1970."""


class Event(NamedTuple):
    event_id: str
    user_id: str
    item_id: str
    session_id: str | None
    request_id: str | None
    event: str | None
    kind: int
    weight: float
    """Negative for a return, and 0 for an event that the data set does not use."""
    quantity: float
    rating: float | None
    revenue: float | None
    rated_at: float | None
    received_at: float


class Impression(NamedTuple):
    request_id: str
    shown_at: float
    route: str
    user_id: str | None
    method: str
    version: str
    experiment: str | None
    arms: str | None
    arm: str | None
    first_rank: int
    item_ids: Any
    """A list of ids when it is written, and JSON text when it is read."""


def _list_columns(row_type: type) -> dict[str, str]:
    sql_types = {int: "INTEGER", float: "DOUBLE PRECISION", float | None: "DOUBLE PRECISION"}
    return {name: sql_types.get(hint, "TEXT") for name, hint in get_type_hints(row_type).items()}


EVENTS = "tastemap_events"
IMPRESSIONS = "tastemap_impressions"
COLUMNS = {EVENTS: _list_columns(Event), IMPRESSIONS: _list_columns(Impression)}
"""The first column of each table identifies a row within its data set."""


def _define_table(table: str) -> str:
    columns = ", ".join(f"{name} {sql_type}" for name, sql_type in COLUMNS[table].items())
    return f"""
        CREATE TABLE IF NOT EXISTS {table} (
            dataset TEXT, batch BIGINT, {columns},
            PRIMARY KEY (dataset, {next(iter(COLUMNS[table]))})
        );
        CREATE INDEX IF NOT EXISTS {table}_batch ON {table} (dataset, batch);"""


SCHEMA = f"""{_define_table(EVENTS)} {_define_table(IMPRESSIONS)}
    CREATE INDEX IF NOT EXISTS {EVENTS}_user ON {EVENTS} (user_id, dataset, batch);
    CREATE TABLE IF NOT EXISTS tastemap_open_batches (dataset TEXT, batch BIGINT);
    CREATE TABLE IF NOT EXISTS tastemap_owners (dataset TEXT PRIMARY KEY, home TEXT);"""
RECENT_EVENTS_QUERY = f"""
    SELECT {", ".join(Event._fields)} FROM {EVENTS}
    WHERE user_id = ? AND dataset = ? AND batch > ? AND weight <> 0
    ORDER BY received_at DESC LIMIT {MAX_RECENT_EVENTS}"""


class EventStore:
    """One data set's rows in the embedded store, or in the PostgreSQL database at `url`."""

    def __init__(self, home: Home, dataset: str, url: str | None = None) -> None:
        self.home = home
        self.dataset = dataset
        self.database: Database = (
            PostgresDatabase(SCHEMA, url, select_password_variable(home, url, PASSWORD_VARIABLE))
            if url
            else SqliteDatabase(SCHEMA, home.events)
        )

    def add_events(self, events: Sequence[Event]) -> int:
        """Commit all `events` durably, and return how many had a new `event_id`."""
        # Sorted, so that two overlapping inserts cannot deadlock in PostgreSQL.
        rows = sorted(events, key=lambda event: event.event_id)
        return len(self._insert_rows(EVENTS, rows, "RETURNING 1"))

    def add_impressions(self, impressions: Sequence[Impression]) -> None:
        self._insert_rows(IMPRESSIONS, impressions)

    def read_recent_events(self, user_id: str, last_batch: int) -> list[Event]:
        """Return the user's events that no batch up to `last_batch` has, oldest first."""
        rows = self.database.execute(RECENT_EVENTS_QUERY, user_id, self.dataset, last_batch)
        return [Event(*row) for row in reversed(rows)]

    def count_waiting_rows(self, table: str) -> int:
        query = f"SELECT count(*) FROM {table} WHERE dataset = ? AND batch = {WAITING}"
        return int(self.database.execute(query, self.dataset)[0][0])

    def has_unimported_rows(self) -> bool:
        return bool(self.list_open_batches()) or self._has_waiting_rows()

    def open_batches(self, last_batch: int) -> list[int]:
        """Assign the waiting rows to batches after `last_batch`, and return all open batches."""
        self.check_owner()
        batch = max([last_batch, time.time_ns() // 1000, *self.list_open_batches()])
        row_count = max(map(self.count_waiting_rows, COLUMNS))
        for _ in range(0, row_count, BATCH_ROWS):
            batch += 1
            with self.database.begin_transaction():
                self.database.execute(
                    "INSERT INTO tastemap_open_batches VALUES (?, ?)", self.dataset, batch
                )
                for table, (key, *_) in COLUMNS.items():
                    statement = f"""
                        UPDATE {table} SET batch = ? WHERE dataset = ? AND {key} IN (
                            SELECT {key} FROM {table} WHERE dataset = ? AND batch = {WAITING}
                            LIMIT {BATCH_ROWS}
                        )"""
                    self.database.execute(statement, batch, self.dataset, self.dataset)
        return self.list_open_batches()

    def list_open_batches(self) -> list[int]:
        query = "SELECT batch FROM tastemap_open_batches WHERE dataset = ? ORDER BY batch"
        return [batch for (batch,) in self.database.execute(query, self.dataset)]

    def read_batch(self, table: str, batch: int) -> list[tuple[Any, ...]]:
        query = f"SELECT {', '.join(COLUMNS[table])} FROM {table} WHERE dataset = ? AND batch = ?"
        return self.database.execute(query, self.dataset, batch)

    def close_batches(self, imported_batches: Collection[int]) -> None:
        """Close the open batches that are among `imported_batches`, and delete expired events."""
        for batch in set(self.list_open_batches()).intersection(imported_batches):
            for table in IMPRESSIONS, "tastemap_open_batches":
                statement = f"DELETE FROM {table} WHERE dataset = ? AND batch = ?"
                self.database.execute(statement, self.dataset, batch)
        self.delete_imported_events(int((time.time() - RETENTION_SECONDS) * 1e6))

    def delete_imported_events(self, before_batch: int = WAITING) -> None:
        statement = f"""
            DELETE FROM {EVENTS} WHERE dataset = ? AND batch < ?
            AND batch NOT IN (SELECT batch FROM tastemap_open_batches WHERE dataset = ?)"""
        self.database.execute(statement, self.dataset, before_batch, self.dataset)

    def list_user_ids(self) -> list[str]:
        selections = (f"SELECT user_id FROM {table} WHERE dataset = ?" for table in COLUMNS)
        rows = self.database.execute(" UNION ".join(selections), self.dataset, self.dataset)
        return [user_id for (user_id,) in rows if user_id]

    def erase_users(self, user_ids: Collection[str]) -> None:
        for table in COLUMNS:
            statement = f"""
                DELETE FROM {table} WHERE dataset = ?
                AND user_id IN (SELECT value ->> 0 FROM {self.database.json_rows})"""
            rows = to_json([[user_id] for user_id in user_ids]).decode()
            self.database.execute(statement, self.dataset, rows)
        self.database.purge_deleted_rows()

    def delete_dataset(self) -> None:
        for table in *COLUMNS, "tastemap_open_batches", "tastemap_owners":
            self.database.execute(f"DELETE FROM {table} WHERE dataset = ?", self.dataset)
        self.database.purge_deleted_rows()

    def check_owner(self) -> None:
        """Let only one home import from a shared store, so that a copy takes no events from it."""
        if self.database.is_local:
            return
        path = ascii(str(self.home.path))[1:-1]
        statement = "INSERT INTO tastemap_owners VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.database.execute(statement, self.dataset, path)
        query = "SELECT home FROM tastemap_owners WHERE dataset = ?"
        ((owner,),) = self.database.execute(query, self.dataset)
        if owner != path:
            raise StoreError(
                f"The home {owner} imports the events of {self.dataset!r} from "
                f"{self.database.label}. If that home has moved here, delete its row from the "
                "table tastemap_owners."
            )

    def _has_waiting_rows(self) -> bool:
        query = f"SELECT 1 FROM {{}} WHERE dataset = ? AND batch = {WAITING} LIMIT 1"
        return any(self.database.execute(query.format(table), self.dataset) for table in COLUMNS)

    def _insert_rows(
        self, table: str, rows: Sequence[tuple[Any, ...]], suffix: str = ""
    ) -> list[tuple[Any, ...]]:
        """One statement inserts all rows: atomically, in one round trip, and without the GIL."""
        values = ", ".join(
            f"CAST(value ->> {index} AS {sql_type})"
            for index, sql_type in enumerate(COLUMNS[table].values())
        )
        statement = f"""
            INSERT INTO {table} (dataset, batch, {", ".join(COLUMNS[table])})
            SELECT ?, {WAITING}, {values} FROM {self.database.json_rows} WHERE true
            ON CONFLICT DO NOTHING {suffix}"""
        return self.database.execute(statement, self.dataset, to_json(rows).decode())
