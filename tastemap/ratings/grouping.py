"""Grouping rows by an integer key, with few copies of the columns."""

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints


def group_rows(keys: Ints) -> tuple[Ints | slice, Bools]:
    """Return the stable sort order of `keys`, and a mask of each group's first sorted row.

    `keys` may be overwritten.
    """
    if (keys[1:] >= keys[:-1]).all():
        return slice(None), mark_group_starts(keys)
    order, sorted_keys = _sort_stably(keys)
    return order, mark_group_starts(sorted_keys)


def mark_group_starts(sorted_keys: Ints) -> Bools:
    is_start = np.ones(len(sorted_keys), dtype=bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_start[1:])
    return is_start


def assign_group_indices(is_start: Bools) -> Ints:
    """Return each row's zero-based group index."""
    group = is_start.astype(np.int32)
    group[:1] = 0
    return np.cumsum(group, out=group)


def find_latest_rows(order: Ints | slice, is_start: Bools, time: Floats) -> Ints:
    """Return each group's latest row, or its last row if any of its times is NaN."""
    starts = np.flatnonzero(is_start)
    sorted_time = time[order]
    group_sizes = np.diff(starts, append=len(time))
    latest_time = np.repeat(np.maximum.reduceat(sorted_time, starts), group_sizes)
    rows = np.arange(len(time))[order]
    return np.asarray(np.maximum.reduceat(np.where(sorted_time < latest_time, -1, rows), starts))


def _sort_stably(keys: Ints) -> tuple[Ints, Ints]:
    # Sorting keys that carry their row index in the low bits is faster than argsort.
    index_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + index_bits > 63:
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    order = np.arange(len(keys))
    keys <<= index_bits
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << index_bits) - 1, out=order)
    keys >>= index_bits
    return order, keys
