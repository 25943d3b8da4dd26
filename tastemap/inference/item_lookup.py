"""A model's items, found by id, title, genre or any other column of the items table."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Ints, Texts
from tastemap.errors import TastemapError, resolve_name
from tastemap.ratings.duplicates import normalize_title
from tastemap.ratings.ids import Vocabulary, to_id
from tastemap.ratings.table import Ratings
from tastemap.ratings.title_search import TitleSearch
from tastemap.ratings.titles import MAX_TITLE_LENGTH, TitleIndex

Names = str | int | os.PathLike[str] | Iterable[object] | None
"""One id, title or genre, or several."""
MAX_FUZZY_MATCHES = 1_000
"""More unmatched names than this are taken for ids, and skip the slow title matching."""


@dataclass(frozen=True, eq=False)
class ItemLookup:
    ratings: Ratings
    vocabulary: Vocabulary
    """The rated items, followed by any unrated items that can be recommended."""

    @cached_property
    def titles(self) -> Texts:
        return np.array([self.ratings.catalogue.get_title(id_) for id_ in self.vocabulary], object)

    @cached_property
    def genres(self) -> dict[str, Ints]:
        """The item rows of each genre."""
        members: dict[str, list[str]] = {}
        for id_, genres in self.ratings.catalogue.genres.items():
            for genre in genres:
                members.setdefault(genre, []).append(id_)
        rows = {genre: self.vocabulary.get_rows(members[genre]) for genre in sorted(members)}
        return {genre: indices[indices >= 0] for genre, indices in rows.items()}

    def get_column(self, name: str) -> pd.Series[Any]:
        """Return a column of the items table, with one cell per item. Text is case-folded."""
        return self._table[resolve_name("column", name, self._table)]

    def describe_rows(self, rows: Ints) -> dict[str, Any]:
        return {"item_id": self.vocabulary.ids[rows].tolist(), "title": self.titles[rows].tolist()}

    def resolve_rows(self, items: Sequence[Any]) -> Ints:
        """Return the row of each id or title, or -1. For a shared title, rated items go first."""
        rows = self.vocabulary.get_rows(items)
        if (rows < 0).any():
            for index, matches in enumerate(self._index.resolve([to_id(item) for item in items])):
                ids = [id_ for id_ in matches if id_ in self.ratings.items] or matches
                if len(ids) > 1:
                    raise TastemapError(
                        f"{items[index]!r} is the title of items {format_id_list(ids)}: "
                        "give the id."
                    )
                rows[index] = self.vocabulary.get_rows(ids)[0] if ids else -1
        return rows

    def resolve_row(self, item: object) -> int:
        text = to_id(item)
        if (row := int(self.resolve_rows([text])[0])) >= 0:
            return row
        raise self.make_unknown_error(text)

    def make_unknown_error(self, text: str) -> TastemapError:
        from rapidfuzz import fuzz, process

        matches = list(self.titles[self.search_rows(text)[:3]]) if text.strip() else []
        if not matches:  # The search forgives no typo in a number, such as a stock code.
            names = list(dict.fromkeys([*self.vocabulary, *self.titles]))
            results = process.extract(
                text[:MAX_TITLE_LENGTH], names, scorer=fuzz.ratio, limit=3, score_cutoff=75
            )
            matches = [name for name, _, _ in results]
        hint = f" Close matches: {format_id_list(matches)}." if matches else ""
        return TastemapError(f"Unknown item {text!r}.{hint}")

    def match_names(self, names: Sequence[str]) -> tuple[Ints, list[str]]:
        """Return the rows of all items with these ids or titles, and the names of no item."""
        rows = self.vocabulary.get_rows(names)
        catalogue = self.ratings.catalogue
        matches = {
            name: self._by_title.get(normalize_title(name), [])
            for name in compress(names, rows < 0)
            if name not in catalogue.titles and name not in catalogue.ignored
        }
        unmatched = [name for name in matches if not matches[name]]
        if len(unmatched) <= MAX_FUZZY_MATCHES:
            matches |= {name: self._index.match(name) for name in unmatched}
        rows = np.append(rows, self.vocabulary.get_rows(chain.from_iterable(matches.values())))
        unknown_names = [name for name in unmatched if not matches[name]]
        return rows[rows >= 0], unknown_names

    def search_rows(self, text: str) -> Ints:
        """Return all matches, best first. An empty `text` gives every item, by popularity."""
        return self.by_popularity[self._search.search(text)] if text.strip() else self.by_popularity

    def split_names(self, texts: Iterable[str]) -> list[str]:
        """Split each text at its commas, unless it is the id or title of one item."""
        names: list[str] = []
        for text in texts:
            is_one_item = text in self.vocabulary or ("," in text and self._index.match(text))
            names += [text] if is_one_item else filter(None, map(str.strip, text.split(",")))
        return names

    def read_if_file(self, only: Names) -> Names:
        """Return the ids in the file `only`, or `only` itself if it is an item id or no path."""
        may_be_path = isinstance(only, str) and only not in self.vocabulary
        if isinstance(only, os.PathLike) or (may_be_path and os.path.isfile(str(only))):  # noqa: PTH113
            from tastemap.ratings.io.id_lists import read_ids

            return read_ids(str(only))
        return only

    @cached_property
    def _table(self) -> dict[str, pd.Series[Any]]:
        columns: dict[str, Any] = {"item_id": self.vocabulary.ids, "title": self.titles}
        for name, values in self.ratings.catalogue.columns.items():
            columns[name] = [values.get(id_) for id_ in self.vocabulary]
        table = {}
        for name, values in columns.items():
            cells = pd.Series(pd.array(values))
            is_text = cells.dtype.kind not in "biuf"
            table[name] = cells.astype("string").str.strip().str.casefold() if is_text else cells
        return table

    @cached_property
    def _by_title(self) -> dict[str, list[str]]:
        ids: dict[str, list[str]] = {}
        catalogue = self.ratings.catalogue
        titles = dict(zip(self.vocabulary, self.titles, strict=True))
        for id_, title in (catalogue.ignored | catalogue.titles | titles).items():
            ids.setdefault(normalize_title(title), []).append(id_)
        return ids

    @cached_property
    def by_popularity(self) -> Ints:
        counts = np.bincount(self.ratings.item, minlength=len(self.vocabulary))
        return np.argsort(-counts, kind="stable")

    @cached_property
    def _index(self) -> TitleIndex:
        return TitleIndex(self.ratings.catalogue, self.vocabulary.ids[self.by_popularity])

    @cached_property
    def _search(self) -> TitleSearch:
        return TitleSearch(self._index.parsed_titles)


def to_list(names: object) -> list[object]:
    """Convert one name, an iterable of names, or None."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]


def format_id_list(ids: Iterable[object]) -> str:
    """Quote the first ten ids, and count the others."""
    all_ids = list(ids)
    text = ", ".join(repr(to_id(id_)) for id_ in all_ids[:10])
    return text + (f" and {len(all_ids) - 10:,} more" if len(all_ids) > 10 else "")
