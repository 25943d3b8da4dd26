"""The base class of methods that cluster the users and predict from cluster statistics."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.clustered.cluster_stats import ClusterStats
from tastemap.methods.clustered.partitions import KMeans, Rectangles
from tastemap.methods.settings import Search, Settings
from tastemap.ratings.table import Ratings

Clustering = Annotated[
    Literal["rectangles", "kmeans"], Field(description="How the users are clustered.")
]
Shrinkage = Annotated[
    float, Field(ge=0, description="Neutral ratings added to each cluster's mean."), Search(1, 50)
]


class ClusteredSettings(Settings):
    clustering: Clustering = "rectangles"
    levels: Annotated[int, Field(ge=1, le=20, description="Recursion depth of rectangles.")] = 4
    n_clusters: Annotated[int, Field(ge=1, description="Clusters for k-means.")] = 16
    shrinkage: Shrinkage = 15.0


class Clustered[S: ClusteredSettings](Method[S]):
    """r(u, i) = baseline(u, i) + Σ residual(v, i) / (n + shrinkage).

    The sum runs over the n users v in u's cluster who rated i. Lists are ranked by the fraction of
    the cluster that liked the item.
    """

    @classmethod
    def memory(cls, ratings: Ratings, settings: S) -> int:
        cluster_count = max(min(settings.n_clusters, len(ratings.users)), 12 * settings.levels)
        return super().memory(ratings, settings) + 24 * cluster_count * len(ratings.items)

    @abstractmethod
    def fit_projection(self) -> None:
        """Learn the parameters that `place` needs."""

    def compute_residuals(self, ratings: Ratings) -> Floats:
        """Return each rating minus `compute_baseline`."""
        return self.biases.compute_residuals(ratings)

    def compute_baseline(self, queries: Queries, pairs: Pairs) -> Floats:
        return self.baseline(queries, pairs)

    def fit(self) -> Floats:
        self.fit_projection()
        coordinates = self.place(self.ratings)
        self.partition: Rectangles | KMeans
        if self.settings.clustering == "rectangles":
            self.partition = Rectangles.fit(coordinates, self.settings.levels)
        else:
            self.partition = KMeans.fit(coordinates, self.settings.n_clusters, self.seed)
            self.limit_setting("n_clusters", len(self.partition))
        residuals = self.compute_residuals(self.ratings)
        labels = self.partition.predict(coordinates)
        self.cluster_stats = ClusterStats.from_ratings(
            self.ratings, residuals, labels, len(self.partition)
        )
        return coordinates

    @cached_property
    def _cluster_means(self) -> Floats:
        means = self.cluster_stats.compute_means(self.settings.shrinkage)
        return np.where(self.cluster_stats.counts > 0, means, np.nan)

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        labels = self.partition.predict(queries.coordinates)[pairs.user]
        offsets = self._cluster_means[labels, pairs.item]
        return np.asarray(self.compute_baseline(queries, pairs) + offsets)

    def rank(self, queries: Queries) -> Floats:
        labels = self.partition.predict(queries.coordinates)
        return np.asarray(self.cluster_stats.like_rates[labels])

    def absorb(self, before: Self, changed: Ints) -> None:
        """Move the changed users between clusters. The projection and the partition are fixed."""
        existing_users = changed[changed < len(before.coordinates)]
        if len(existing_users):
            old_histories = before.ratings.take_users(existing_users)
            old_labels = self.partition.predict(self.coordinates[existing_users])
            self.cluster_stats = self.cluster_stats.with_users(
                old_histories, before.compute_residuals(old_histories), old_labels, sign=-1
            )
        histories = self.ratings.take_users(changed)
        self.set_coordinates(changed, self.place(histories))
        labels = self.partition.predict(self.coordinates[changed])
        self.cluster_stats = self.cluster_stats.with_users(
            histories, self.compute_residuals(histories), labels
        )
