"""The matrix view of ratings or clicks."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap._utils.cache import Cache
from tastemap.ratings.events import EventTable
from tastemap.ratings.ids import Vocabulary, is_guest


@dataclass(frozen=True, eq=False, repr=False)
class PairMatrix:
    """One value for each (user, item) pair, sorted by user row and then by item row."""

    users: Vocabulary
    """Includes one pseudo-user for each guest session: see `guests`."""
    items: Vocabulary
    user: Ints
    """int32 rows of `users`."""
    item: Ints
    """int32 rows of `items`."""
    value: Floats
    """float64: the rating or, for clicks, log2(1 + the total weight of the pair's events)."""
    time: Floats
    """float64 seconds since 1970 in UTC, or NaN. For clicks, the time of the latest event."""

    def __len__(self) -> int:
        return len(self.value)

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached properties when pickling for a worker."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @property
    def density(self) -> float:
        return len(self) / max(len(self.users) * len(self.items), 1)

    @cached_property
    def guests(self) -> Bools:
        """A mask of the user rows that are guest sessions. They serve only as training data."""
        return is_guest(self.users)

    @property
    def guest_count(self) -> int:
        return int(np.count_nonzero(self.guests))

    @property
    def user_count(self) -> int:
        """The number of users, excluding guest sessions."""
        return len(self.users) - self.guest_count

    def find_user(self, user_id: object) -> int | None:
        """Return the user's row, or None for an unknown id or a guest session."""
        row = int(self.users.get_rows([user_id])[0])
        return None if row < 0 or self.guests[row] else row

    @cached_property
    def indptr(self) -> Ints:
        """CSR row offsets: the pairs of user u are `indptr[u]:indptr[u + 1]`."""
        user_rows = np.arange(len(self.users) + 1, dtype=np.int32)
        return np.searchsorted(self.user, user_rows).astype(np.int32)

    @cached_property
    def user_counts(self) -> Ints:
        """The number of pairs of each user."""
        return np.diff(self.indptr)

    @cached_property
    def item_counts(self) -> Ints:
        """The number of pairs of each item."""
        counts = np.zeros(len(self.items), dtype=np.intp)
        np.add.at(counts, self.item, 1)  # np.bincount would copy the column to int64
        return counts

    def matrix(self, values: Floats | None = None) -> Sparse:
        """Return the users-by-items matrix. Zero values are stored explicitly.

        Args:
            values: One value for each pair. The default is `value`.

        Returns:
            A `scipy.sparse.csr_array` that shares its arrays with these ratings.

        Examples:
            >>> import tastemap
            >>> ratings = tastemap.read_ratings("demo")
            >>> ratings.matrix(ratings.liked.astype(float)).shape
            (600, 300)
        """
        from scipy.sparse import csr_array

        data = self.value if values is None else values
        return csr_array((data, self.item, self.indptr), shape=self.shape)

    def sum_by_user(self, values: Floats) -> Floats:
        """Sum one value for each pair by user, without the copies that np.bincount makes."""
        sums = np.zeros(len(self.users), values.dtype)
        has_pairs = self.user_counts > 0
        sums[has_pairs] = np.add.reduceat(values, self.indptr[:-1][has_pairs])
        return sums

    def sum_by_item(self, values: Floats) -> Floats:
        return np.asarray(self.matrix(values).T @ np.ones(len(self.users), values.dtype))

    def get_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached for all methods fitted on these ratings. Do not modify it."""
        return self.cache.get(key, compute)

    @cached_property
    def cache(self) -> Cache:
        return Cache()

    def get_pair_indices(self, user: Ints, item: Ints) -> Ints:
        """Return the index of each pair of rows, or -1. `user` and `item` broadcast."""
        keys = np.asarray(user, dtype=np.int64) * len(self.items) + item
        indices = np.searchsorted(self._pair_keys[:-1], keys)
        is_present = (self._pair_keys[indices] == keys) & (user >= 0) & (item >= 0)
        return np.where(is_present, indices, -1)

    def find_pairs(self, other: PairMatrix | EventTable) -> Ints:
        """Return the index here of each pair of `other`, matched by id, or -1."""
        user_rows = self.users.get_rows(other.users)
        item_rows = self.items.get_rows(other.items)
        return self.get_pair_indices(user_rows[other.user], item_rows[other.item])

    @cached_property
    def _pair_keys(self) -> Ints:
        """Sorted keys, followed by a sentinel of -1."""
        keys = np.full(len(self) + 1, -1)
        np.multiply(self.user, np.int64(len(self.items)), out=keys[:-1])
        keys[:-1] += self.item
        return keys
