"""Connections to an event store's database. SQLite and PostgreSQL run the same statements.

The drivers are used directly: SQLAlchemy would add more to each request than its list costs.
"""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tastemap.errors import TastemapError, format_install_hint
from tastemap.ratings.io.sources.urls import find_secrets, redact_url, resolve_credentials

TIMEOUT_SECONDS = 10
SCHEMA_LOCK_KEY = 0x7461737465
Row = tuple[Any, ...]


class StoreError(TastemapError):
    """The event store cannot be reached, read or written."""


class Database(ABC):
    """Each thread has its own connection, in autocommit mode."""

    label: str
    json_rows: str
    """A table function that expands a JSON array parameter to rows with the column `value`."""
    is_local: bool

    def __init__(self, schema: str) -> None:
        self._schema = schema
        self._local = threading.local()

    def execute(self, statement: str, *parameters: object) -> list[Row]:
        """Run an idempotent statement, whose placeholders are `?`, and return its rows."""
        is_reused = hasattr(self._local, "connection")
        try:
            if not is_reused:
                self._local.connection = self._open_connection()
            return self._fetch_rows(self._local.connection, statement, parameters)
        except self._get_error_types() as error:
            reason = self._describe_error(error)
        self.close()
        # A database server that has restarted has closed the idle connections.
        if is_reused and not self.is_local and not getattr(self._local, "in_transaction", False):
            return self.execute(statement, *parameters)
        # Raised outside the handler, so that the driver's unredacted error is not its __context__.
        raise StoreError(f"Cannot use the event store {self.label}: {reason}")

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        self.execute("BEGIN")
        self._local.in_transaction = True
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            self.close()
            raise
        finally:
            self._local.in_transaction = False

    def close(self) -> None:
        """Close this thread's connection. The next statement opens another."""
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    @abstractmethod
    def purge_deleted_rows(self) -> None:
        """Release the storage that still contains deleted rows."""

    @abstractmethod
    def _open_connection(self) -> Any: ...

    @abstractmethod
    def _fetch_rows(self, connection: Any, statement: str, values: Sequence[Any]) -> list[Row]: ...

    @abstractmethod
    def _get_error_types(self) -> tuple[type[Exception], ...]: ...

    def _describe_error(self, error: Exception) -> str:
        return f"{error}."


class SqliteDatabase(Database):
    json_rows = "json_each(?)"
    is_local = True

    def __init__(self, schema: str, path: Path) -> None:
        super().__init__(schema)
        self.label = str(path)

    def purge_deleted_rows(self) -> None:
        self.execute("VACUUM")
        ((is_busy, _, _),) = self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise StoreError(f"Another program is reading {self.label}. Close it, and try again.")

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.label, timeout=TIMEOUT_SECONDS, autocommit=True)
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f"PRAGMA journal_size_limit = 16000000; {self._schema}"
        )
        return connection

    def _fetch_rows(self, connection: Any, statement: str, values: Sequence[Any]) -> list[Row]:
        rows: list[Row] = connection.execute(statement, values).fetchall()
        return rows

    def _get_error_types(self) -> tuple[type[Exception], ...]:
        return (sqlite3.Error,)


class PostgresDatabase(Database):
    json_rows = "jsonb_array_elements(CAST(? AS jsonb))"
    is_local = False

    def __init__(self, schema: str, url: str, password_variable: str) -> None:
        super().__init__(schema)
        self.label = redact_url(url)
        self._password_variable = password_variable
        self._url = resolve_credentials(url, password_variable)
        try:
            import psycopg
        except ImportError:
            hint = format_install_hint("postgres")
            raise StoreError(f"event_store needs the driver psycopg. {hint}") from None
        self._driver = psycopg

    def purge_deleted_rows(self) -> None:
        self.execute("VACUUM tastemap_events, tastemap_impressions")

    def _open_connection(self) -> Any:
        arguments: dict[str, Any] = {
            "connect_timeout": TIMEOUT_SECONDS,
            "tcp_user_timeout": TIMEOUT_SECONDS * 1000,
            **self._url.translate_connect_args(username="user", database="dbname"),
            **self._url.query,
        }
        connection = self._driver.connect(autocommit=True, **arguments)
        try:
            # CREATE INDEX IF NOT EXISTS would wait for the table's writers on every connection.
            if connection.execute("SELECT to_regclass('tastemap_owners')").fetchone() == (None,):
                with connection.transaction():
                    connection.execute(f"SELECT pg_advisory_xact_lock({SCHEMA_LOCK_KEY})")
                    connection.execute(self._schema)
        except BaseException:
            connection.close()
            raise
        return connection

    def _fetch_rows(self, connection: Any, statement: str, values: Sequence[Any]) -> list[Row]:
        cursor = connection.execute(statement.replace("?", "%s"), values or None)
        return list(cursor.fetchall()) if cursor.description else []

    def _get_error_types(self) -> tuple[type[Exception], ...]:
        return (self._driver.Error,)

    def _describe_error(self, error: Exception) -> str:
        reason = str(error)
        for secret in find_secrets(self._url).values():
            reason = reason.replace(secret, "***")
        reason = reason.strip().partition("\n")[0].rstrip(".") + "."
        hint = f" The password is taken from {self._password_variable}."
        return reason + hint if "password" in reason else reason
