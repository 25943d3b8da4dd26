"""The rating scale, the threshold for a liked rating, and detection of values off the scale."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import TastemapError

Scale = tuple[float, float]

MIN_RATINGS_FOR_OUTLIERS = 50
"""With fewer ratings, a gap in the scale may be due to chance."""


def count_values(ratings: Floats) -> tuple[Floats, Ints]:
    """Return the distinct ratings in ascending order, and their counts."""
    counts = pd.Series(ratings, copy=False).value_counts(sort=False).sort_index()
    return counts.index.to_numpy(float), counts.to_numpy()


def infer_scale(values: Floats, counts: Ints) -> Scale:
    """Return the range of the distinct `values`, without rare outliers."""
    if not len(values):
        return 0.0, 1.0
    total = counts.sum()
    if total < MIN_RATINGS_FOR_OUTLIERS:
        return float(values[0]), float(values[-1])
    rare_count = max(total // 100, 1)
    low, high = values[np.searchsorted(np.cumsum(counts), [rare_count + 1, total - rare_count])]
    floor, ceiling = _widen_to_standard((low, high), standard_low=0)
    span = high - _widen_to_standard((low, high))[0] or np.inf

    def find_maximum(values: Floats, counts: Ints, standard_end: float) -> float:
        # A wide gap cuts off up to 1% of the ratings. A narrower one cuts off up to 0.1%, as does
        # any step past a frequent value.
        gap = values[1:] - np.maximum(values[:-1], standard_end)
        count_above = total - np.cumsum(counts)[:-1]
        is_wide = gap > span / 3
        is_narrow = gap > np.where(counts[:-1] > rare_count, 0, span / 5)
        is_end = (is_wide & (count_above <= rare_count)) | (
            is_narrow & (count_above <= total / 1000)
        )
        return float(values[np.append(is_end, True).argmax()])

    return -find_maximum(-values[::-1], counts[::-1], -floor), find_maximum(values, counts, ceiling)


def infer_liked_threshold(scale: Scale, is_stated: bool) -> float:
    """Return the start of the scale's top quarter: 4 out of 5, even if nobody gave a 1."""
    low, high = scale
    if not is_stated and low != high:
        low = _widen_to_standard(scale)[0]
    return low + 0.75 * (high - low)


def check_scale(
    values: Floats,
    scale: Scale,
    is_stated: bool,
    make_error: Callable[[str, int], TastemapError],
    allowed_values: Collection[float] = (),
) -> None:
    """Raise `make_error(message, index)` for the first value off the scale.

    An inferred scale is only the range seen so far, so it has a margin.
    """
    low, high = scale
    if not is_stated:
        margin = (high - low) / 5 or np.inf
        floor, ceiling = _widen_to_standard(scale)
        low = min(low - margin, floor)
        high = max(high + margin, ceiling)
    is_off_scale = ((values < low) | (values > high)) & ~np.isin(values, list(allowed_values))
    if is_off_scale.any():
        index = int(is_off_scale.argmax())
        other_count = np.count_nonzero(is_off_scale) - 1
        suffix = f", and so are {other_count:,} more" if other_count else ""
        message = f"the rating {values[index]:g} is off the scale of {scale[0]:g} to {scale[1]:g}"
        raise make_error(f"{message}{suffix}.", index)


def _widen_to_standard(scale: Scale, standard_low: float = 1) -> Scale:
    """Return the standard scale, 1 to 5 or 1 to 10, that contains most of `scale`."""
    low, high = scale
    standard_high = next((end for end in (5, 10) if 0.75 * end <= high <= end), high)
    return min(low, standard_low) if high <= 10 else low, standard_high
