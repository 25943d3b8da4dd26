"""Item statistics of the users that a method's training sample omits."""

from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.methods.popularity import compute_first_times, compute_influence
from tastemap.ratings.table import Ratings

BIN_COUNT = 48
LATEST_BIN_FRACTION = 1e-4
"""The bins of time shrink geometrically down to this fraction of the pairs, so any half-life
is resolved."""


@dataclass(frozen=True, eq=False)
class Population:
    """Sums over partitions of users. Arrays have a row for each of the method's first items."""

    edges: Floats
    """The times that separate the bins."""
    times: Floats
    """The median time of each bin. The last bin holds undated pairs, and has NaN."""
    liked: Floats
    unliked: Floats
    """Shape (items, bins): the pairs, weighted by their users' influence."""
    counts: Ints
    first_times: Floats

    @classmethod
    def create_empty(cls, sample: Ratings) -> Population:
        """Return zero sums, with bins from the times of `sample`."""
        levels = 1 - np.geomspace(1, LATEST_BIN_FRACTION, 2 * BIN_COUNT + 1)[1:-1]
        quantiles = np.full(len(levels), np.nan)
        if sample.has_times:
            quantiles = np.nanquantile(sample.mask_stray_times(sample.time), levels)
        sums = np.zeros((0, BIN_COUNT + 1), np.float32)
        times = np.append(quantiles[::2], np.nan)
        return cls(quantiles[1::2], times, sums, sums, np.zeros(0, np.intp), np.zeros(0))

    def pad_items(self, item_count: int) -> Population:
        """Return a copy with `item_count` rows."""
        padding = 0, item_count - len(self.counts)
        return Population(
            self.edges,
            self.times,
            np.pad(self.liked, (padding, (0, 0))),
            np.pad(self.unliked, (padding, (0, 0))),
            np.pad(self.counts, padding),
            np.pad(self.first_times, padding, constant_values=np.nan),
        )

    def add_users(self, ratings: Ratings, item_rows: Ints) -> None:
        """Add `ratings` in place. `item_rows` maps its items to the rows here."""
        times = ratings.mask_stray_times(ratings.time)
        bins = np.where(np.isnan(times), BIN_COUNT, np.searchsorted(self.edges, times))
        cells = item_rows[ratings.item] * np.int64(BIN_COUNT + 1) + bins
        weights = compute_influence(ratings).user_weights[ratings.user].astype(np.float32)
        for sums, mask in (self.liked, ratings.liked), (self.unliked, ~ratings.liked):
            np.add.at(sums.reshape(-1), cells[mask], weights[mask])
        self.counts[item_rows] += ratings.item_counts
        first_times = compute_first_times(ratings)
        self.first_times[item_rows] = np.fmin(self.first_times[item_rows], first_times)

    def sum_likes(self, unliked_weight: float, bin_weights: Floats | None = None) -> Floats:
        """Return each item's likes, with the pairs of each bin multiplied by `bin_weights`."""
        bin_weights = np.ones(len(self.times)) if bin_weights is None else bin_weights
        return np.asarray(self.liked @ bin_weights + unliked_weight * (self.unliked @ bin_weights))
