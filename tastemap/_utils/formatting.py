"""Format values for the terminal, for exports and for Dagster's UI."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

# An underscore inside a word is not emphasis; a bare address would become a link.
_MARKDOWN_SYNTAX = re.compile(r"[&<>\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_HTML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Bold(str):
    """A cell that is set in bold, where the format can do that."""


def strip_control_characters(text: str) -> str:
    """Replace line breaks and control characters, which a terminal would interpret, by spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def format_cell(value: Any) -> str:
    """Format a table cell. A missing value (None, NaN or NaT) is blank."""
    if isinstance(value, list | tuple):
        # Titles often hold commas.
        return ("; " if value and isinstance(value[0], str) else ", ").join(map(format_cell, value))
    if value is None or (value != value) is True:
        return ""
    if isinstance(value, float):
        return format(value, ".4f" if abs(value) >= 1e-3 or not value else ".2e")
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return (
        format(value, "f") if isinstance(value, Decimal) else strip_control_characters(str(value))
    )


def format_count(number: int, noun: str) -> str:
    """Return `1 user` or `1,200 users`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_markdown_table(
    columns: Sequence[str], rows: Iterable[Iterable[Any]], numeric: Sequence[bool] = ()
) -> Iterator[str]:
    """Yield the lines of a table with escaped cells. `numeric` columns align right."""
    yield _format_row(map(escape_markdown, columns))
    yield _format_row("---:" if right else "---" for right in numeric or [False] * len(columns))
    for row in rows:
        yield _format_row(map(escape_markdown, row))


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def escape_markdown(value: Any) -> str:
    text = _MARKDOWN_SYNTAX.sub(
        lambda match: _HTML_ENTITIES.get(match[0], f"\\{match[0]}"), format_cell(value)
    )
    return f"**{text}**" if isinstance(value, Bold) else text


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
