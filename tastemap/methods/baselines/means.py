"""Baselines that predict from means: each item's mean rating, and the bias baseline."""

from typing import Self

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.biases import Biases
from tastemap.methods.settings import Settings


class ItemMean(Method[Settings]):
    """r(u, i) = the mean rating of i. Lists are ranked by how many users liked the item."""

    def fit(self) -> Floats:
        ratings = self.ratings
        self.item_means = np.bincount(ratings.item, ratings.value) / ratings.item_counts
        self.like_counts = np.bincount(ratings.item, ratings.liked)
        return self.place(ratings)

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        return np.asarray(self.item_means[pairs.item])

    def rank(self, queries: Queries) -> Floats:
        return np.tile(self.like_counts.astype(np.float32), (len(queries), 1))

    def absorb(self, before: Self, changed: Ints) -> None:
        self.coordinates = self.fit()


class Bias(Method[Settings]):
    """r(u, i) = mean + b(u) + b(i)."""

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        return self.baseline(queries, pairs)

    def rank(self, queries: Queries) -> Floats:
        user_offsets = self.biases.mean + self.biases.compute_user_biases(queries.ratings)
        return np.add.outer(user_offsets, self.biases.item, dtype=np.float32)

    def absorb(self, before: Self, changed: Ints) -> None:
        self.biases = Biases.from_ratings(self.ratings)
        self.coordinates = self.fit()
