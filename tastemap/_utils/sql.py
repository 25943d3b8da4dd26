"""Helpers for SQL statements."""

from typing import Any


def disable_progress_bar(database: Any) -> None:
    """In Jupyter without ipywidgets, DuckDB's bar is off, and setting the option is an error."""
    if database.sql("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
        database.execute("SET enable_progress_bar = false")


def quote_literal(text: str) -> str:
    """Quote a string literal, for statements that cannot take parameters."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
