"""Text that the report and the terminal share: commands that rerun a study, and skipped methods."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from shlex import join
from typing import Any

import tomlkit

from tastemap._utils.option_names import format_flag
from tastemap.ratings.io.sources.urls import get_sqlite_path, is_url, redact_url
from tastemap.warehouse.config.settings import PATH_SETTINGS

FLAGS = (
    "table", "query", "k_core", "items", "test", "methods", "genres", "folds", "split", "tune",
    "backtest_windows", "seed",
)  # fmt: skip


def format_rerun_command(dataset: str, *flags: str) -> str:
    return join(["tastemap", "run", "--name", dataset, *flags])


def format_instructions(dataset: str, settings: dict[str, Any]) -> tuple[str, str]:
    """Return the TOML (empty if flags suffice) and the command that reproduce a study."""
    path_keys = [key for key in (*PATH_SETTINGS, "only") if isinstance(settings.get(key), str)]
    table = settings | {key: _strip_directories(settings[key]) for key in path_keys}
    if set(table) - {"source", "full", *FLAGS}:
        return tomlkit.dumps({"datasets": {dataset: table}}), format_rerun_command(dataset)
    arguments = ["tastemap", "run", table["source"], "--name", dataset]
    for key in filter(table.__contains__, FLAGS):
        value = table[key]
        arguments += [
            format_flag(key),
            ",".join(value) or "none" if isinstance(value, list) else str(value),
        ]
    return "", join(arguments + ["--full"] * ("full" in table))


def _strip_directories(source: str) -> str:
    """Make `source` relative to its own directory, since reports are shared with others."""
    if path := get_sqlite_path(source):
        return source.replace(path, PureWindowsPath(path).name, 1)
    if is_url(source):
        return redact_url(source)
    parts = PureWindowsPath(source).parts
    glob_indices = (index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
    return "/".join(parts[next(glob_indices, -1) :])


def describe_skipped_methods(skipped: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """Yield one line per method skipped on the whole matrix, then group genres by their skips."""
    whole_matrix_skips = {method: reason for genre, method, reason in skipped if genre == "(all)"}
    yield from (f"Skipped {method}: {reason}" for method, reason in whole_matrix_skips.items())
    methods_by_genre: dict[str, dict[str, None]] = {}
    for genre, method, _ in skipped:
        if method not in whole_matrix_skips:
            methods_by_genre.setdefault(genre, {})[method] = None
    genres_by_label: dict[str, list[str]] = {}
    for genre, names in methods_by_genre.items():
        label = ", ".join(names) if len(names) <= 4 else f"{len(names)} methods"
        genres_by_label.setdefault(label, []).append(genre)
    for label, genres in genres_by_label.items():
        suffix = f" and {len(genres) - 20} more" if len(genres) > 20 else ""
        yield f"Skipped {label} in {', '.join(genres[:20])}{suffix}. The table `skipped` says why."
