"""Deduplication of the inbox's click events against the source and earlier inbox files."""

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.ratings.events import EventTable
from tastemap.ratings.returns import RELATIVE_TOLERANCE
from tastemap.ratings.table import Ratings
from tastemap.warehouse.inbox.copies import find_copies_in_files, find_rows_in_source

# Times are compared in microseconds.
MILLISECOND = 1e3
SECOND = 1e6
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND
EVENT_COLUMNS = ["user_id", "item_id", "is_return"]


def get_source_weights(rows: pd.DataFrame, source: Ratings) -> Floats:
    """Return the absolute weight of the source's events that each row cannot be told from."""
    return _match_events(rows, source.to_events())["source_weight"].to_numpy()


def select_new_events(rows: pd.DataFrame, source: Ratings) -> pd.DataFrame:
    """Return `rows` with only the weight that is in neither `source` nor an earlier file.

    A user, an item and either a time of day or a session identify one event. Any other event is
    new on arrival; weight that the source later gains for its pair and date is matched to it.
    A recorded event is also matched to a later copy whose time is slightly different.
    """
    table = source.to_events()
    matches = _match_events(rows, table)
    is_in_earlier_file = rows["file"] > rows["file"].groupby(matches["file_key"]).cummin()
    full_weights = rows["weight"].abs()
    weights = full_weights.mask(matches["is_identified"] & is_in_earlier_file, 0)
    cumulative_weights = weights.groupby(matches["source_key"]).cumsum()
    weights_on_arrival = rows["source_rating"].mask(matches["is_identified_in_source"], 0)
    source_lead = weights_on_arrival - (cumulative_weights - weights)
    # The weight that the source would have if it contained this row and all earlier ones.
    expected_weights = cumulative_weights + source_lead.groupby(matches["source_key"]).cummax()
    fraction = (expected_weights - matches["source_weight"]).clip(upper=weights) / full_weights
    new_rows = rows.assign(weight=rows["weight"] * fraction, quantity=rows["quantity"] * fraction)
    is_new = fraction > RELATIVE_TOLERANCE
    is_recorded = rows["is_recorded"]
    if is_recorded.any():
        recorded = rows[is_recorded]
        source_events = _select_source_events(recorded, table)
        resolution = _get_resolution(np.round(table.time * SECOND)) / SECOND
        labels = find_rows_in_source(recorded, is_new[is_recorded], source_events, resolution)
        is_new &= ~rows.index.isin(labels)
        has_exact_copy = matches["file_key"].isin(matches["file_key"][~is_recorded])
        labels = find_copies_in_files(
            rows[is_new & is_recorded & ~has_exact_copy], rows[is_new & ~is_recorded]
        )
        is_new &= ~rows.index.isin(labels)
    return new_rows[is_new]


def _select_source_events(rows: pd.DataFrame, table: EventTable) -> pd.DataFrame:
    is_relevant = np.isin(table.user, table.users.get_rows(rows["user_id"].unique()))
    is_relevant &= np.isin(table.item, table.items.get_rows(rows["item_id"].unique()))
    return table.take(is_relevant).to_frame()


def _match_events(rows: pd.DataFrame, table: EventTable) -> pd.DataFrame:
    """Group the rows that are indistinguishable among files, and those that are in the source.

    A row and the source are compared at the precision that both have.
    """
    source_resolution = _get_resolution(np.round(table.time * SECOND))
    has_sessions = bool(table.sessions)
    # The source's copy of such a row has another time, and perhaps another kind of session id.
    rows = rows.assign(
        time=rows["time"].mask(rows["is_time_estimated"]),
        session_id=rows["session_id"].mask(rows["is_time_estimated"]),
    )
    events = pd.concat([rows, _select_source_events(rows, table)], ignore_index=True)
    is_row = events.index < len(rows)
    events["is_return"] = events["weight"] < 0
    pair = events.groupby(EVENT_COLUMNS).ngroup().to_numpy()
    raw_time = np.round(events["time"].to_numpy(float) * SECOND)
    time = _align_subsecond_times(pair, raw_time)
    source_weights = events["weight"].abs().mask(is_row, 0)

    is_dated = ~np.isnan(time)
    has_session = events["session_id"].notna().to_numpy()
    is_timed_file = events["file"].isin(events["file"][raw_time % DAY > 0]).to_numpy()
    is_timed = is_dated & (is_timed_file | (source_resolution < DAY))
    file_key = _assign_group_indices(pair, time, events["session_id"].mask(is_timed))

    # In a file of dates, midnight stands for the whole day, unless the source has that very time.
    is_in_source = source_weights.groupby(_assign_group_indices(pair, time)).transform("sum") > 0
    resolution = np.where(is_timed_file | is_in_source, 0, DAY).clip(min=source_resolution)
    resolution = np.where(is_dated, resolution, np.inf)
    by_session = has_session & has_sessions & (resolution >= DAY)

    source_key = np.zeros(len(events), dtype=np.int64)
    source_weight = np.zeros(len(events))
    levels = pd.DataFrame({"resolution": resolution, "by_session": by_session})[is_row]
    for level, (_, group) in enumerate(levels.groupby(["resolution", "by_session"])):
        unit, uses_session = group.iloc[0]
        period = np.zeros(len(time)) if unit == np.inf else time // unit
        keys = _assign_group_indices(pair, period, *[events["session_id"]] * bool(uses_session))
        source_key[group.index] = level * len(events) + keys[group.index]
        source_weight[group.index] = np.bincount(keys, source_weights)[keys[group.index]]
    matches = {
        "file_key": file_key,
        "is_identified": is_timed | has_session,
        "source_key": source_key,
        "is_identified_in_source": (resolution < DAY) | by_session,
        "source_weight": source_weight,
    }
    return pd.DataFrame(matches)[is_row].set_axis(rows.index)


def _get_resolution(times: Floats) -> float:
    """Return the coarsest unit that all `times` are multiples of; infinity if none is known."""
    times = times[~np.isnan(times)]
    if not len(times):
        return np.inf
    return next((unit for unit in (DAY, MINUTE) if not (times % unit).any()), 1)


def _align_subsecond_times(pair: Ints, time: Floats) -> Floats:
    """Replace each time by its truncated or rounded form, if the same pair has an event then."""
    present = pd.MultiIndex.from_arrays([pair, time])

    def is_present(candidates: Floats) -> Bools:
        return pd.MultiIndex.from_arrays([pair, candidates]).isin(present)

    for unit in MILLISECOND, SECOND:
        truncated = time // unit * unit
        rounded = (time + unit / 2) // unit * unit
        time = np.select([is_present(truncated), is_present(rounded)], [truncated, rounded], time)
    return time


def _assign_group_indices(*columns: object) -> Ints:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return frame.groupby(list(frame), dropna=False).ngroup().to_numpy()
