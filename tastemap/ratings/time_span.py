"""Where a log ends, ignoring mistyped dates and the activity of a few isolated users."""

import numpy as np

from tastemap._utils.arrays import Floats

DAY = 86_400
MAX_OUTLIER_USERS = 3
MAX_OUTLIER_FRACTION = 0.01
"""In a large log, this fraction of the users may be outliers."""
MIN_REFERENCE_USERS = 20


def find_log_end(last_times: Floats) -> float:
    """Return the latest of the users' last event times that is not an outlier, or NaN.

    Each user counts once, however many events they have. The latest times are outliers if a gap
    separates them from the rest, and either

    - they belong to a few users, and the gap is longer than the interval that holds the preceding
      tenth of the users' last events; or
    - they belong to a minority and lie within one day, as one mistyped date does, and the gap is
      longer than a year and than the whole interval before it.
    """
    times = np.sort(last_times[~np.isnan(last_times)])
    if not len(times):
        return np.nan
    candidates = np.arange(len(times) // 2, len(times) - 1)
    end = times[candidates]
    gap = times[candidates + 1] - end
    span = end - times[len(times) // 100]
    reference_count = max(len(times) // 10, MIN_REFERENCE_USERS)
    reference_interval = end - times[np.maximum(candidates - reference_count, 0)]

    later_user_count = len(times) - 1 - candidates
    is_few = later_user_count <= max(MAX_OUTLIER_USERS, MAX_OUTLIER_FRACTION * len(times))
    is_isolated = gap > np.maximum(reference_interval, np.maximum(span / 50, DAY / 24))
    is_one_date = times[-1] - times[candidates + 1] < DAY
    is_distant = gap > np.maximum(span, 365 * DAY)
    is_end = (is_few & is_isolated) | (is_one_date & is_distant)
    return float(end[is_end][0] if is_end.any() else times[-1])
