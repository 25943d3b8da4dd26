"""Matching recorded events to their copies in exports, whose times may come from another clock."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd

CLOCK_MARGIN_SECONDS = 86_400
"""The most by which two clocks may differ on the time of one event, as in two time zones."""
ROUNDING_SECONDS = 60
KEY_COLUMNS = ["user_id", "item_id", "weight"]


def find_rows_in_source(
    recorded: pd.DataFrame, is_new: pd.Series, source_events: pd.DataFrame, resolution: float
) -> list[int]:
    """Return the labels of the `recorded` rows whose copy the source gained after they arrived.

    Rows without `is_new` were matched by their exact time. They are paired first, so that no other
    row takes their copy. `resolution` is the unit of the source's times, in seconds.
    """
    exact = _match_copies(recorded[~is_new], source_events, ROUNDING_SECONDS)
    remaining = recorded.drop(index=list(exact))
    copies = source_events.drop(index=list(exact.values()))
    last_times = remaining["source_time"].fillna(-np.inf).to_dict()
    times = copies["time"].to_dict()
    # A truncated time stands for the middle of its period.
    pairs = _match_copies(
        remaining,
        copies.assign(time=copies["time"] + resolution / 2),
        CLOCK_MARGIN_SECONDS + resolution / 2,
        lambda row, copy: times[copy] > last_times[row],
    )
    return list(pairs)


def find_copies_in_files(recorded: pd.DataFrame, file_rows: pd.DataFrame) -> list[int]:
    """Return the labels of the `file_rows` that repeat a `recorded` row which arrived earlier."""
    numbers = pd.concat([recorded["file"], file_rows["file"]]).to_dict()
    pairs = _match_copies(
        recorded, file_rows, CLOCK_MARGIN_SECONDS, lambda row, copy: numbers[copy] > numbers[row]
    )
    return list(pairs.values())


def _match_copies(
    rows: pd.DataFrame,
    copies: pd.DataFrame,
    tolerance: float,
    is_eligible: Callable[[int, int], bool] = lambda row, copy: True,
) -> dict[int, int]:
    """Map row labels one to one to those of copies with the same key, within `tolerance` seconds.

    Each row takes the earliest copy, not the nearest, so that a constant offset pairs all rows.
    """
    unpaired: dict[tuple[object, ...], list[tuple[float, int]]] = defaultdict(list)
    for label, time, *key in _list_events(copies):
        unpaired[tuple(key)].append((time, label))
    pairs = {}
    for label, time, *key in _list_events(rows):
        candidates = unpaired[tuple(key)]
        start = bisect_left(candidates, (time - tolerance, -np.inf))
        for index in range(start, bisect_left(candidates, (time + tolerance, np.inf))):
            if is_eligible(label, candidates[index][1]):
                pairs[label] = candidates.pop(index)[1]
                break
    return pairs


def _list_events(events: pd.DataFrame) -> list[tuple[int, float, str, str, float]]:
    """Return the dated events in time order. Weights are compared as the source stores them."""
    events = events[["time", *KEY_COLUMNS]].dropna().astype({"weight": np.float32})
    return list(events.sort_values("time", kind="stable").itertuples(name=None))
