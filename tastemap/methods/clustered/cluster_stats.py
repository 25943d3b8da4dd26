"""Sufficient statistics of each cluster's ratings of each item."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.ratings.table import Ratings

PRIOR_MEMBER_COUNT = 10


@dataclass(frozen=True, eq=False)
class ClusterStats:
    """Totals of shape (cluster count, item count). Users can be added and removed exactly."""

    member_counts: Floats
    sums: Floats
    counts: Floats
    like_counts: Floats

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, values: Floats, labels: Ints, n_clusters: int
    ) -> ClusterStats:
        """`values` has an entry for each rating, and `labels` a cluster for each user."""
        no_items = np.zeros((n_clusters, 0))
        empty = cls(np.zeros(n_clusters), no_items, no_items, no_items)
        return empty.with_users(ratings, values, labels)

    def with_users(
        self, ratings: Ratings, values: Floats, labels: Ints, sign: int = 1
    ) -> ClusterStats:
        """Return a copy with these users added, or removed if `sign` is -1."""
        n_clusters = len(self.member_counts)
        item_count = len(ratings.items)
        row_offsets = np.repeat(labels.astype(np.intp) * item_count, ratings.user_counts)
        flat_indices = row_offsets + ratings.item

        def add_totals(totals: Floats, weights: Floats | None) -> Floats:
            increments: Floats = np.bincount(flat_indices, weights, n_clusters * item_count)
            new_totals = float(sign) * increments.reshape(n_clusters, item_count)
            new_totals[:, : totals.shape[1]] += totals
            return new_totals

        return ClusterStats(
            self.member_counts + sign * np.bincount(labels, minlength=n_clusters),
            add_totals(self.sums, values),
            add_totals(self.counts, None),
            add_totals(self.like_counts, ratings.liked),
        )

    def pad_items(self, item_count: int) -> ClusterStats:
        """Return a copy with zero totals for new items."""
        padding = (0, 0), (0, item_count - self.sums.shape[1])
        totals = (np.pad(array, padding) for array in (self.sums, self.counts, self.like_counts))
        return ClusterStats(self.member_counts, *totals)

    def compute_means(self, shrinkage: float) -> Floats:
        """Return the means, as if `shrinkage` more members had given each item a zero."""
        return np.where(self.counts > 0, self.sums, 0) / np.maximum(self.counts + shrinkage, 1e-12)

    @cached_property
    def like_rates(self) -> Floats:
        """The fraction of each cluster that liked each item, shrunk towards the global fraction."""
        global_rates = self.like_counts.sum(axis=0) / self.member_counts.sum()
        smoothed_likes = self.like_counts + PRIOR_MEMBER_COUNT * global_rates
        rates = smoothed_likes / (self.member_counts + PRIOR_MEMBER_COUNT)[:, None]
        return np.asarray(rates, np.float32)
