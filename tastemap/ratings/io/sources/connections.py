"""SQLAlchemy connections whose errors contain no secret, and the marker of exported tables."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from tastemap.errors import TastemapError, format_install_hint
from tastemap.ratings.io.sources.urls import (
    PASSWORD_VARIABLE,
    find_secrets,
    redact_url,
    resolve_credentials,
)

EXPORT_REGISTRY = "tastemap_exports"
"""The table that records, in the user's database, which home has exported which rows."""


@contextmanager
def open_connection(
    url: str, is_writable: bool = False, password_variable: str = PASSWORD_VARIABLE
) -> Iterator[sa.Connection]:
    """Open a connection that is rolled back on exit. Errors are raised with secrets redacted."""
    resolved_url = resolve_credentials(url, password_variable)
    try:
        with _create_engine(resolved_url, is_writable).connect() as connection:
            if not is_writable:  # False would override a server's read-only default
                connection.execution_options(postgresql_readonly=True)
            yield connection
        return
    except TastemapError:
        raise
    except ImportError as error:
        reason = f"the driver {error.name} is not installed"
        hint = f" {format_install_hint('postgres')}" if "psycopg" in str(error) else ""
    except (sa.exc.SQLAlchemyError, TypeError, ValueError) as error:
        reason = str(getattr(error, "orig", None) or error)
        hint = f" The password is taken from {password_variable}." if "password" in reason else ""
    # Raised outside the handlers, so that the driver's unredacted error is not its __context__.
    for secret in find_secrets(resolved_url).values():
        reason = reason.replace(secret, "***")
    first_line = reason.strip().partition("\n")[0].rstrip(".")
    action = "write to" if is_writable else "read"
    raise TastemapError(f"Cannot {action} {redact_url(url)}: {first_line}.{hint}")


def get_export_marker(table_name: str) -> str:
    """Return the name of the check constraint that identifies a table as created by an export.

    It is created and dropped with the table, and does not match a copy that has another name.
    """
    return f"tastemap_{hashlib.sha256(table_name.encode()).hexdigest()[:16]}"


def has_export_marker(inspector: sa.Inspector, table_name: str, schema: str | None = None) -> bool:
    marker = get_export_marker(table_name)
    try:
        constraints = inspector.get_check_constraints(table_name, schema)
    except sa.exc.NoSuchTableError:  # SQLite has it under a name in another letter case
        return False
    except NotImplementedError:  # as for SQL Server; the table's comment has the marker too
        return marker in (inspector.get_table_comment(table_name, schema)["text"] or "")
    return any(constraint["name"] == marker for constraint in constraints)


def _create_engine(url: sa.URL, is_writable: bool) -> sa.Engine:
    if url.get_backend_name() == "sqlite":
        path = Path(url.database or "").expanduser().absolute()
        uri = f"{path.as_uri()}?mode={'rwc' if is_writable else 'ro'}"
        return sa.create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sa.NullPool
        )
    if url.drivername in ("postgres", "postgresql"):
        driver = "psycopg2" if find_spec("psycopg2") and not find_spec("psycopg") else "psycopg"
        url = url.set(drivername=f"postgresql+{driver}")
    return sa.create_engine(url, poolclass=sa.NullPool)
