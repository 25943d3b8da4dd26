"""Sentinels: values that stand for "not rated", and must not be learned as ratings."""

from itertools import product

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.ratings.scale import Scale

_COMMON_SENTINELS = (99, 999, 9999, 99999, -9, -99, -999, -9999, -99999)
_MIN_RATINGS = 30
"""With fewer ratings than this, a gap in the scale may be chance."""


def find_sentinel(
    values: Floats, counts: Ints, real_ratings: tuple[float, ...], scale: Scale | None
) -> float | None:
    """Return a likely sentinel among the distinct `values`, which are in ascending order."""
    candidates = [*_find_outliers(values, counts), *_find_low_spikes(values, counts)]
    if scale:
        low, high = scale
        distance = np.maximum(low - values, values - high)
        is_common_zero = (values == 0) & (counts >= max(0.05 * counts.sum(), 3))
        is_code = (
            np.isin(values, _COMMON_SENTINELS) | is_common_zero | ((values == -1) & (low >= 0))
        )
        candidates += values[is_code | (distance > max(high - low, 5))].tolist()
        candidates = [value for value in candidates if not low <= value <= high]
    return next((float(value) for value in candidates if value not in real_ratings), None)


def _find_outliers(values: Floats, counts: Ints) -> list[float]:
    """Return up to three values at each end that lie over twice the others' range from them."""
    outliers = []
    for low_count, high_count in product(range(4), repeat=2):
        if not 0 < low_count + high_count < len(values):
            continue
        inner = slice(low_count, len(values) - high_count)
        low, high = values[inner][[0, -1]]
        outer = np.delete(values, inner)
        is_far = np.maximum(low - outer, outer - high) > 2 * (high - low)
        has_evidence = counts[inner].sum() >= _MIN_RATINGS and len(values[inner]) >= 3
        is_code = np.isin(outer, _COMMON_SENTINELS) & (abs(outer) > 4 * max(abs(low), abs(high), 2))
        if (is_code | (has_evidence & (is_far | ((outer == 9) & (high == 5))))).all():
            outliers += outer.tolist()
    return outliers


def _find_low_spikes(values: Floats, counts: Ints) -> list[float]:
    """Return -1 if a gap lies above it, and -1 or 0 if far more frequent than the low ratings."""
    spikes = []
    for sentinel in (-1, 0):
        is_above = values > sentinel
        if sentinel not in values or values[0] < -1 or is_above.sum() < 3 or values[-1] < 3:
            continue
        low, high = values[is_above][[0, -1]]
        count = counts[values == sentinel].sum()
        low_count = counts[is_above & (values <= low + (high - low) / 12)].sum()
        min_excess = max(low_count / 2, 2 * np.sqrt(count + low_count))
        is_spike = count >= 0.05 * counts.sum() and count - low_count > min_excess
        if low >= 0 and (is_spike or (sentinel == -1 and low > 0)):
            spikes.append(float(sentinel))
    return spikes
