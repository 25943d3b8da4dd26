"""DuckDB connections."""

from pathlib import Path

import duckdb

from tastemap._utils.memory import get_memory_limit
from tastemap._utils.parallel import get_thread_count
from tastemap._utils.sql import disable_progress_bar, quote_literal

Database = duckdb.DuckDBPyConnection
NEW_FILE_OPTIONS = "STORAGE_VERSION 'v1.0.0'"
"""DuckDB 1.x refuses the default format of 2.x."""
MIN_MEMORY_BYTES = 128_000_000
"""With less, DuckDB cannot build even a small warehouse."""
ALLOWED_SETTINGS = (
    "Calendar", "TimeZone", "default_collation", "default_null_order", "default_order",
    "explain_output", "integer_division", "memory_limit", "schema", "search_path", "threads",
)  # fmt: skip


def connect(memory_fraction: float = 1) -> Database:
    """Open an in-memory database that never downloads extensions."""
    memory = f"{int(max(memory_fraction * get_memory_limit(), MIN_MEMORY_BYTES))}B"
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "memory_limit": memory,
            "threads": get_thread_count(),
        }
    )
    disable_progress_bar(database)
    return database


def attach(database: Database, file: Path, alias: str, options: str = "READ_WRITE") -> None:
    # Connecting to the path itself would reuse this process's cached instance of the file.
    database.execute(f"ATTACH {quote_literal(str(file))} AS {alias} (TYPE duckdb, {options})")


def restrict_file_access(database: Database, temp_directory: Path) -> None:
    """Permanently forbid statements to open files outside `temp_directory`."""
    database.execute(
        f"SET temp_directory = {quote_literal(str(temp_directory))};"
        "SET enable_external_access = false;"
        f"SET allowed_configs = {list(ALLOWED_SETTINGS)};"
        "SET lock_configuration = true"
    )
