"""The division of a data set's users into partitions, by a hash of their ids."""

from collections.abc import Iterable
from hashlib import blake2b
from math import ceil, floor, log2
from typing import NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats, Ints

WHOLE_BYTES_PER_ROW = 200
"""The peak memory of a study for each row. A source that would exceed the limit is partitioned."""
SAMPLE_BYTES_PER_ROW = 1_000
"""It leaves room for the libraries and for the part of a model that grows with the items."""
MIN_SAMPLE_ROWS = 1_000_000
PARTITION_ROWS = 1_000_000


class Partitioning(NamedTuple):
    """Partition 0 is the sample that a study runs on. The others share the remaining users.

    Samples are nested: a smaller `sample_fraction` selects a subset of the same users.
    """

    sample_fraction: float = 1.0
    partition_count: int = 1
    row_count: int = 0
    """The number of rows in the source."""

    @classmethod
    def from_row_count(cls, row_count: int, sample_rows: int | None) -> Partitioning:
        """Without `sample_rows`, the memory limit decides."""
        from tastemap._utils.memory import get_memory_limit

        max_rows = sample_rows or 0
        if not sample_rows:
            # Rounded down to a power of √2, so that a slightly different limit changes nothing.
            memory_limit = get_memory_limit()
            rounded_rows = 2 ** (floor(2 * log2(memory_limit / SAMPLE_BYTES_PER_ROW + 1)) / 2)
            sample_rows = max(int(rounded_rows), MIN_SAMPLE_ROWS)
            max_rows = max(int(memory_limit / WHOLE_BYTES_PER_ROW), sample_rows)
        if row_count <= max_rows:
            return cls(row_count=row_count)
        # Rounded likewise, so that a growing source keeps its sample for most reruns.
        sample_fraction = 2 ** (floor(8 * log2(sample_rows / row_count)) / 8)
        other_rows = (1 - sample_fraction) * row_count
        other_count = ceil(other_rows / min(sample_rows, PARTITION_ROWS))
        return cls(sample_fraction, 1 + other_count, row_count)

    @property
    def is_sampled(self) -> bool:
        return self.partition_count > 1

    def assign_users(self, user_ids: Iterable[str]) -> Ints:
        """Return the index of each user's partition."""
        if not self.is_sampled:
            return np.zeros(sum(1 for _ in user_ids), np.int32)
        offsets = (hash_users(user_ids) - self.sample_fraction) / (1 - self.sample_fraction)
        indices = 1 + np.floor(offsets * (self.partition_count - 1))
        return np.asarray(np.maximum(indices, 0), np.int32)


def hash_users(user_ids: Iterable[str]) -> Floats:
    """Return a number in [0, 1) for each id. Stored partitions depend on it, so it is fixed."""
    # The reader may turn the cell 120.0 into the id 120, so both must have the same hash.
    keys = (id_.rstrip("0.").encode(errors="replace") for id_ in user_ids)
    digests = (blake2b(key, digest_size=4).digest() for key in keys)
    return np.asarray(np.frombuffer(b"".join(digests), "<u4") / 2**32)
