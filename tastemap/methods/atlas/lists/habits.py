"""Features of the items that a user has had before."""

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.methods.atlas.lists.activity import Activity
from tastemap.ratings.events import EventKind
from tastemap.ratings.table import Ratings

PRIOR_INTERVAL = 4.0
"""The assumed number of periods between two events of a pair that has only one."""


def compute_habit_features(
    histories: Ratings, activity: Activity, has_kinds: bool
) -> dict[str, Floats]:
    """Return one value per pair. `has_kinds` adds whether it was bought or put in a cart."""
    events = histories.events
    ages = activity.compute_ages(histories.time)
    event_ages = activity.compute_ages(events.time)

    def sum_by_pair(values: Floats | None) -> Floats:
        return np.bincount(events.pair, values, len(histories))

    counts = sum_by_pair(None)
    max_counts = np.zeros(len(histories.users), counts.dtype)
    np.maximum.at(max_counts, histories.user, counts)
    first_ages = np.zeros(len(histories))
    np.maximum.at(first_ages, events.pair, event_ages)
    intervals = (first_ages - ages + PRIOR_INTERVAL) / counts
    habits = {
        "habit_in_history": np.ones(len(histories)),
        "habit_count": np.log(counts),
        "habit_age": np.log(ages + 0.1),
        "habit_count_fast_decay": np.log1p(4 * sum_by_pair(0.5 ** (event_ages / 2))),
        "habit_count_slow_decay": np.log1p(4 * sum_by_pair(0.5 ** (event_ages / 8))),
        "habit_interval": np.log(intervals),
        "habit_overdue": np.log((ages + 0.1) / intervals),
        "habit_frequency": counts / (max_counts[histories.user] + 1),
    }
    if histories.feedback == "clicks":
        habits["habit_amount"] = np.log1p(histories.value)
    if has_kinds and events.kind is not None:
        habits["habit_purchased"] = histories.purchased
        habits["habit_in_cart"] = sum_by_pair(events.kind == EventKind.CART) > 0
    return habits
