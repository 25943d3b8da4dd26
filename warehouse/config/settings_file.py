"""Read tastemap.toml leniently, and edit it while preserving comments and order."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from tastemap._utils.files import write_bytes
from tastemap.errors import TastemapError

HEADER = "# Settings for tastemap. Edit them, then rerun; `tastemap settings` lists every one.\n"
BACKSLASH_HINT = "Put a Windows path in 'single quotes': in double ones, a backslash is an escape."
_SYNTAX_HINTS = {
    r'=\s*"[^"]*\\': BACKSLASH_HINT,
    "[\u201c\u201d\u2018\u2019]": 'Use straight quotes ("), not curly ones.',
    r"(?i)=\s*(true|false|yes|no)\b": "Write true or false, in lower case.",
    r"=\s*-?\d+,\d": "Write a decimal with a point, and a list in [brackets].",
    r"=\s*\[?\s*[^\s\"'\d\[]": 'Put text in "quotes".',
    r"^\s*\[.*[^\w\s.\"'\[\]-]|^\s*\[.*\w +\w": 'Put the name in quotes: [datasets."my films"].',
}
"""Keyed by a pattern that matches the line with the syntax error."""


def read_document(path: Path) -> tomlkit.TOMLDocument:
    text = _read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomlkit.parse(text)
    except TOMLKitError as error:
        line = "".join(text.split("\n")[getattr(error, "line", 0) - 1 :][:1])
        hints = (hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line))
        message = f"{path}: {str(error).rstrip('.')}. {next(hints, '')}"
        raise TastemapError(message.strip()) from None


def write_document(path: Path, document: tomlkit.TOMLDocument) -> None:
    """Write UTF-8 with the file's existing line endings, unless no value has changed."""
    if document.unwrap() != read_document(path).unwrap():
        newline = "\r\n" if "\r\n" in _read_text(path) else "\n"
        write_bytes(path, document.as_string().replace("\n", newline).encode())


def normalize_key(key: str) -> str:
    """Return `test_share` for `Test-Share`."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def normalize_keys(table: Mapping[str, Any], label: str) -> dict[str, Any]:
    keys = [normalize_key(key) for key in table]
    if duplicate := next((key for key in keys if keys.count(key) > 1), None):
        raise TastemapError(f"{label}: {duplicate} is set twice.")
    return dict(zip(keys, table.values(), strict=True))


def flatten_dataset_tables(
    tables: Mapping[str, Any], setting_names: Collection[str]
) -> dict[tuple[str, ...], Any]:
    """Return each data set's table by key path: `[datasets.films.v2]` is ("films", "v2")."""
    flattened: dict[tuple[str, ...], Any] = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            flattened[name,] = table
            continue
        nested = {
            key: value
            for key, value in table.items()
            if normalize_key(key) not in setting_names and _has_source(value)
        }
        if len(nested) < len(table) or not nested:
            flattened[name,] = {key: value for key, value in table.items() if key not in nested}
        for key_path, nested_table in flatten_dataset_tables(nested, setting_names).items():
            flattened[name, *key_path] = nested_table
    return flattened


def set_dataset(
    document: Any, name: str, table: Mapping[str, Any] | None, setting_names: Collection[str]
) -> None:
    """Update the data set's table in `document` to equal `table`, or remove it if that is None."""
    root_key = next((key for key in document if normalize_key(key) == "datasets"), "datasets")
    parent = document.setdefault(root_key, tomlkit.table(is_super_table=True))
    tables = flatten_dataset_tables(parent.unwrap(), setting_names)
    key_path = next((keys for keys in tables if ".".join(keys) == name), (name,))
    *parent_keys, table_key = key_path
    for key in parent_keys:
        parent = parent[key]
    if table_key not in parent and table is not None:
        is_inline = isinstance(parent, tomlkit.items.InlineTable)
        parent[table_key] = tomlkit.inline_table() if is_inline else tomlkit.table()
    pending = dict(table or {})
    for key, old_value in tables.get(key_path, {}).items():
        if normalize_key(key) not in pending:
            del parent[table_key][key]
        elif (new_value := pending.pop(normalize_key(key))) != old_value:
            parent[table_key][key] = new_value
    for key, value in pending.items():
        parent[table_key][key] = value
    if table is None:
        _remove_empty_tables(document[root_key], key_path)


def _remove_empty_tables(parent: Any, key_path: tuple[str, ...]) -> None:
    if key_path and key_path[0] in parent:
        _remove_empty_tables(parent[key_path[0]], key_path[1:])
        if not parent[key_path[0]]:
            del parent[key_path[0]]


def _has_source(table: object) -> bool:
    return isinstance(table, dict) and any(
        normalize_key(key) == "source" or _has_source(value) for key, value in table.items()
    )


def _read_text(path: Path) -> str:
    content = path.read_bytes() if path.exists() else HEADER.encode()
    try:
        return content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32; the BOM is optional
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise TastemapError(f"{path}, line {line_number}: save the file as UTF-8.") from None
