"""Stored lists of all known users, so that a request is a lookup."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tastemap._utils.arrays import Bools, Floats, Ints, Texts
from tastemap.ratings.duplicates import TitleGroups
from tastemap.ratings.events import expand_ranges

NUMERIC_COLUMNS = "score", "predicted_rating", "low", "high"
Details = Mapping[str, Any]
"""Columns with one value per list entry: some of `NUMERIC_COLUMNS`, `because` and `reason`."""


@dataclass(frozen=True, eq=False)
class Precomputed:
    """Entries are in order of user, then of rank."""

    allowed: Bools | None
    diversity: float
    depth: int
    """The maximum list length. A shorter list holds every allowed item."""
    indptr: Ints
    """The index of each user's first entry."""
    item: Ints
    numbers: dict[str, Floats]
    text_bytes: Ints
    text_offsets: Ints
    """The distinct titles and phrases in UTF-8. As arrays they can be used from a mapping."""
    reason: Ints | None
    """Indices of texts. Index 0 stands for None."""
    because: Ints | None
    """For each entry, indices of texts, padded with zeros."""

    @classmethod
    def from_lists(
        cls,
        allowed: Bools | None,
        diversity: float,
        depth: int,
        items: Ints,
        blocks: Iterable[Details],
    ) -> Precomputed:
        """`blocks` yields the entries' details in order. `items`, padded with -1, is read last."""
        codes: dict[str | None, int] = {None: 0}

        def encode_texts(texts: Iterable[str | None]) -> Ints:
            return np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32)

        parts: dict[str, list[Any]] = {}
        for block in blocks:
            columns = {
                name: np.asarray(block[name], float) for name in NUMERIC_COLUMNS if name in block
            }
            if "reason" in block:
                columns["reason"] = encode_texts(block["reason"])
            if "because" in block:
                columns["titles"] = encode_texts(chain.from_iterable(block["because"]))
                columns["counts"] = np.fromiter(map(len, block["because"]), np.int32)
            for name, column in columns.items():
                parts.setdefault(name, []).append(column)
        joined = {name: np.concatenate(part) for name, part in parts.items()}
        because = None
        if "titles" in joined:
            is_filled = np.arange(joined["counts"].max()) < joined["counts"][:, None]
            because = np.zeros(is_filled.shape, np.int32)
            because[is_filled] = joined["titles"]
        texts = [(text or "").encode(errors="replace") for text in codes]
        return cls(
            allowed,
            diversity,
            depth,
            np.append(0, np.cumsum((items >= 0).sum(axis=1))),
            items[items >= 0].astype(np.int32),
            {
                name: joined.get(name, np.empty(0))
                for name in NUMERIC_COLUMNS
                if name in {"score", *joined}
            },
            np.frombuffer(b"".join(texts), np.uint8),
            np.cumsum([0, *map(len, texts)], dtype=np.int64),
            joined.get("reason"),
            because,
        )

    def can_serve(self, allowed: Bools | None, diversity: float) -> bool:
        """Return whether filtering the stored lists gives a prefix of the requested lists."""
        stored = True if self.allowed is None else self.allowed
        requested = True if allowed is None else allowed
        # Diversity reranking depends on all allowed items, so it needs the same mask.
        is_covered = stored == requested if diversity else stored >= requested
        return diversity == self.diversity and bool(np.all(is_covered))

    def find_entries(
        self, user: int, n: int, allowed: Bools | None, title_groups: TitleGroups | None = None
    ) -> Ints | None:
        """Return the indices of a user's top `n` allowed entries, or None if they are unknown."""
        entries = self.find_prefix(user, allowed, title_groups)
        is_complete = self.indptr[user + 1] - self.indptr[user] < self.depth
        return entries[:n] if len(entries) >= n or (is_complete and len(entries)) else None

    def find_prefix(
        self, user: int, allowed: Bools | None, title_groups: TitleGroups | None = None
    ) -> Ints:
        """Return the indices of the entries with which a user's filtered list starts."""
        entries = np.arange(self.indptr[user], self.indptr[user + 1])
        if allowed is None:
            return entries
        items = self.item[entries]
        # A filtered entry may have displaced an allowed item with the same title.
        if title_groups and (title_groups.group[items[~allowed[items]]] >= 0).any():
            return entries[:0]
        return entries[allowed[items]]

    def get_top_entries(self, n: int) -> tuple[Ints, Ints, Ints]:
        """Return the user, rank and index of every user's top `n` entries."""
        user, offset = np.nonzero(np.arange(n) < np.diff(self.indptr)[:, None])
        return user, offset + 1, self.indptr[user] + offset

    def get_details(self, entries: Ints) -> Details:
        details: dict[str, Any] = {name: values[entries] for name, values in self.numbers.items()}
        if self.reason is not None:
            details["reason"] = self._decode_texts(self.reason[entries]).tolist()
        if self.because is not None:
            rows = self._decode_texts(self.because[entries]).tolist()
            details["because"] = [[text for text in row if text is not None] for row in rows]
        return details

    def replace_users(self, rows: Ints, newer: Precomputed) -> Precomputed:
        """Return these lists, with those of `newer` for the users at `rows` and for added users."""
        added_count = len(newer.indptr) - len(self.indptr)
        starts = np.append(self.indptr[:-1], np.zeros(added_count, np.intp))
        lengths = np.append(np.diff(self.indptr), np.zeros(added_count, np.intp))
        starts[rows] = len(self.item) + newer.indptr[rows]
        lengths[rows] = np.diff(newer.indptr)[rows]
        entries = expand_ranges(starts, lengths)[1]

        def merge_columns(old: Any, new: Any, null: float, shape: tuple[int, ...] = ()) -> Any:
            """A side has no column, or a narrower one, if none of its entries needs it."""
            merged = np.full((len(self.item) + len(newer.item), *shape), null)
            for column, part in zip((old, new), np.split(merged, [len(self.item)]), strict=True):
                if column is not None:
                    part[tuple(map(slice, column.shape))] = column
            return merged[entries]

        def merge_texts(old: Ints | None, new: Ints | None) -> Ints | None:
            if old is None and new is None:
                return None
            shape = max(column.shape[1:] for column in (old, new) if column is not None)
            new = None if new is None else np.where(new, new + len(self.text_offsets) - 1, 0)
            return np.asarray(merge_columns(old, new, 0, shape), np.int32)

        return replace(
            self,
            indptr=np.append(0, np.cumsum(lengths)),
            item=np.append(self.item, newer.item)[entries],
            numbers={
                name: merge_columns(self.numbers.get(name), newer.numbers.get(name), np.nan)
                for name in self.numbers | newer.numbers
            },
            text_bytes=np.append(self.text_bytes, newer.text_bytes),
            text_offsets=np.append(
                self.text_offsets, newer.text_offsets[1:] + len(self.text_bytes)
            ),
            reason=merge_texts(self.reason, newer.reason),
            because=merge_texts(self.because, newer.because),
        )

    def _decode_texts(self, indices: Ints) -> Texts:
        texts = self._texts.take(indices.ravel()).to_numpy(zero_copy_only=False)
        return np.asarray(np.where(indices, texts.reshape(indices.shape), np.array(None)))

    @cached_property
    def _texts(self) -> Any:
        buffers = map(pa.py_buffer, (self.text_offsets, self.text_bytes))
        return pa.LargeStringArray.from_buffers(len(self.text_offsets) - 1, *buffers)
