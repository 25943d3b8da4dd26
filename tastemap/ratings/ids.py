"""Ids, which are text, and the row indices that represent them in matrices."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from numbers import Real

import numpy as np

from tastemap._utils.arrays import Bools, Ints, Texts

GUEST_PREFIX = "(guest) "
"""A guest session is stored as a user whose id is this prefix followed by the session id."""

_NUMBER_TYPES = int, Real  # `int` short-circuits the slower abstract check


def to_id(value: object) -> str:
    """Convert `value` to an id. An integral float such as 12.0 becomes "12"."""
    if isinstance(value, str):
        return value
    if isinstance(value, _NUMBER_TYPES) and value % 1 == 0:
        return str(int(value))  # type: ignore[arg-type]
    return str(value)


def is_guest(user_ids: Iterable[str]) -> Bools:
    """Return a mask of the ids that denote guest sessions."""
    return np.array([user_id.startswith(GUEST_PREFIX) for user_id in user_ids], dtype=bool)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct ids. An id's position in `ids` is its row index."""

    ids: Texts

    @classmethod
    def from_ids(cls, ids: Iterable[str]) -> Vocabulary:
        return cls(np.array(list(ids), dtype=object))

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, id_: object) -> bool:
        return to_id(id_) in self._row_by_id

    def __getstate__(self) -> dict[str, Texts]:
        """Omit the cached index when pickling for a worker."""
        return {"ids": self.ids}

    @cached_property
    def _row_by_id(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    def get_rows(self, ids: Iterable[object]) -> Ints:
        """Return each id's row index, or -1 for an unknown id."""
        if ids is self:
            return np.arange(len(self), dtype=np.int32)
        row_by_id = self._row_by_id
        texts = ids.ids.tolist() if isinstance(ids, Vocabulary) else list(map(to_id, ids))
        return np.fromiter(map(row_by_id.get, texts, repeat(-1)), np.int32, len(texts))

    def take(self, rows: Ints | Bools | slice) -> Vocabulary:
        return Vocabulary(self.ids[rows])

    def union(self, other: Vocabulary) -> Vocabulary:
        """Return these ids in their rows, followed by those that only `other` has."""
        return self.join(other)[0]

    def join(self, other: Vocabulary) -> tuple[Vocabulary, Ints]:
        """Return the union with `other`, and the row in it of each id of `other`."""
        rows = self.get_rows(other)
        is_new = rows < 0
        if not is_new.any():
            return self, rows
        union = Vocabulary(np.concatenate([self.ids, other.ids[is_new]]))
        rows[is_new] = np.arange(len(self), len(union))
        return union, rows

    def compact(self, rows: Ints) -> tuple[Vocabulary, Ints]:
        """Drop the ids that `rows` does not reference. Return the rest, and `rows` renumbered.

        A row of -1 stays -1.
        """
        is_used = np.zeros(len(self) + 1, dtype=bool)
        is_used[rows] = True
        if is_used[:-1].all():
            return self, rows
        new_rows = np.cumsum(is_used, dtype=np.int32) - 1
        new_rows[-1] = -1
        return self.take(is_used[:-1]), new_rows[rows]

    def sort(self, rows: Ints) -> tuple[Vocabulary, Ints]:
        """Return the ids in ascending order, and `rows` renumbered. A row of -1 stays -1."""
        if self.is_sorted():
            return self, rows
        order = np.argsort(self.ids)
        return self.take(order), np.append(np.argsort(order), -1).astype(np.int32)[rows]

    def is_sorted(self) -> bool:
        return bool((self.ids[1:] > self.ids[:-1]).all())


def normalize_spelling(id_: str) -> str:
    return id_.casefold().lstrip("0")


def index_spellings(ids: Collection[str]) -> dict[str, str]:
    """Return distinct `ids` by normalized spelling, or none if the spelling tells two apart."""
    ids_by_spelling = {normalize_spelling(id_): id_ for id_ in ids}
    return ids_by_spelling if len(ids_by_spelling) == len(ids) else {}


def match_respelled_ids(ids: Iterable[str], reference_ids: Collection[str]) -> dict[str, str]:
    """Map each id that differs from a known id only in case or leading zeros to that id.

    If either side contains both spellings, they are distinct ids.
    """
    new_ids = set(ids)
    known_ids = set(reference_ids)
    unknown_ids = new_ids - known_ids
    if not unknown_ids:
        return {}
    known_by_key = index_spellings(known_ids)
    matches = {id_: known_by_key.get(normalize_spelling(id_)) for id_ in sorted(unknown_ids)}
    return {
        id_: match for id_, match in matches.items() if match is not None and match not in new_ids
    }
