"""Titles and genres by item. In each function, `item` holds each row's index into `ids`."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from warnings import catch_warnings

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Ints
from tastemap.ratings.io.values.cells import Column, is_missing, to_text

_NO_GENRE = ("(no genres listed)", "no genres listed", "unknown", "(all)")
_LITERAL_ERRORS = ValueError, SyntaxError, TypeError, MemoryError, RecursionError


def collect_titles(ids: list[str], item: Ints, title: Column) -> dict[str, str]:
    """Return each item's most frequent title."""
    return dict(sorted(dict(_list_distinct_pairs(ids, item, title)).items()))


def collect_genres(
    ids: list[str], item: Ints, columns: list[Column], separator: str | None = None
) -> dict[str, tuple[str, ...]]:
    """Return each item's genres, each in its most frequent spelling."""
    pairs = [pair for column in columns for pair in _list_distinct_pairs(ids, item, column)]
    texts = {text for _, text in pairs}
    # If the table lists several genres in another way, a comma is part of a name.
    separator = separator or next((s for s in "|;" if any(s in text for text in texts)), None)
    separator = separator or ("|" if len(dict(pairs)) < 0.9 * len(pairs) else ",")
    names = {text: _split_genres(text, separator) for text in texts}
    counts = Counter(name for _, text in pairs for name in names[text])
    spellings = {
        _normalize_genre(name): name for name in sorted(counts, key=lambda n: (counts[n], n))
    }
    names = {text: [spellings[_normalize_genre(name)] for name in names[text]] for text in texts}
    genres: dict[str, set[str]] = {}
    for item_id, text in pairs:
        genres.setdefault(item_id, set()).update(names[text])
    return {
        item_id: tuple(sorted(genres[item_id])) for item_id in sorted(genres) if genres[item_id]
    }


def _list_distinct_pairs(ids: list[str], item: Ints, column: Column) -> list[tuple[str, str]]:
    """Return the distinct pairs of an id and a text, the most frequent last."""
    size = len(column.values)
    codes, keys = pd.factorize(item.astype(np.int64) * size + column.codes)
    counted_keys = zip(np.bincount(codes).tolist(), keys.tolist(), strict=True)
    pairs = [(count, ids[key // size], column.values[key % size]) for count, key in counted_keys]
    return [(item_id, text) for _, item_id, text in sorted(pairs) if item_id and text]


def _normalize_genre(name: str) -> str:
    return name.casefold().replace("\u2019", "'").replace("\u2013", "-")


def _split_genres(text: str, separator: str) -> list[str]:
    values: list[object] = [] if is_missing(text) else [*text.split(separator)]
    if re.fullmatch(r"(?s)\[.*\]|\{.*\}", text):  # a list as Python, NumPy, JSON or SQL prints it
        values = [name.strip(" '\"") for name in text[1:-1].split(",")]
        with suppress(*_LITERAL_ERRORS), catch_warnings(action="ignore"):
            with_commas = re.sub(r"""(['"])\s+(['"])""", r"\1,\2", text)  # NumPy prints none
            values = list(_flatten_names(ast.literal_eval(with_commas)))
    names = (" ".join(to_text(value).split()) for value in values)
    return [name for name in names if not is_missing(name) and name.casefold() not in _NO_GENRE]


def _flatten_names(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        yield from [value["name"]] if "name" in value else value
    elif isinstance(value, list | tuple | set):
        yield from (name for element in value for name in _flatten_names(element))
    else:
        yield value
