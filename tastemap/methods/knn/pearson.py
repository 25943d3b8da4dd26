"""User kNN by Pearson correlation on co-rated items."""

from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import BLOCK_CELLS, kernel, map_blocks
from tastemap.methods.base import Queries
from tastemap.methods.knn.user_knn import UserKnn, UserKnnSettings
from tastemap.methods.linalg.item_products import select_largest
from tastemap.methods.settings import Search
from tastemap.ratings.table import Ratings

DENSE_FRACTION = 0.3
"""For an item that more than this fraction of users rated, BLAS beats the sparse kernel."""
DISTANCE_SCALE = 2**29
"""Distances are fixed-point with this scale, so that one integer sort also breaks ties."""
MAX_DISTANCE = 3 * DISTANCE_SCALE
"""Greater than any fixed-point distance, rounding included."""
MOMENT_POWERS = [(1, 1), (2, 0), (0, 2), (0, 0)]
"""The powers of x and y in Σxy, Σx², Σy² and the number of co-rated items."""


class PearsonSettings(UserKnnSettings):
    overlap: Annotated[
        float,
        Field(ge=0, description="Number of co-rated items at which a correlation is halved."),
        Search(5, 500),
    ] = 100.0


class Pearson(UserKnn[PearsonSettings]):
    """w(u, v) = the correlation of their residuals on n co-rated items, times n / (n + overlap).

    The distance is 1 - w. Neighbours with a negative weight are ignored.
    """

    Settings = PearsonSettings

    def compute_weights(self, distances: Floats) -> Floats:
        return np.asarray(np.maximum(1 - distances, 0))

    def find_nearest_users(self, queries: Queries, k: int) -> tuple[Ints, Floats]:
        user_count = len(self.ratings.users)
        k = min(k, user_count - 1)
        training_powers = self._compute_dense_powers(self.ratings)
        sparse_columns = self._sparse_columns
        has_dense_items = len(self._dense_items) > 0
        overlap = self.settings.overlap

        def search_block(rows: slice) -> Ints:
            batch = queries.take(rows)
            query_powers = self._compute_dense_powers(batch.ratings)
            moments = np.empty((4, len(batch), user_count if has_dense_items else 0), np.float32)
            if has_dense_items:
                for moment, (x_power, y_power) in zip(moments, MOMENT_POWERS, strict=True):
                    np.dot(query_powers[x_power], training_powers[y_power].T, out=moment)
            histories = batch.ratings.indptr, batch.ratings.item, self._get_residuals(batch.ratings)
            keys = np.empty((len(batch), k), np.int64)
            user_indices = batch.user_indices.astype(np.int64)
            _select_nearest_keys(
                *histories, user_indices, *sparse_columns, user_count, moments, overlap, keys
            )
            return np.sort(keys, axis=1)

        block_size = min(128, BLOCK_CELLS // 4 // user_count)
        keys = np.concatenate(map_blocks(search_block, len(queries), block_size))
        return (keys & 0xFFFFFFFF).astype(np.int32), (keys >> 32) / DISTANCE_SCALE

    def _get_residuals(self, ratings: Ratings) -> Floats:
        if ratings is self.ratings:
            return self._residuals
        return self.biases.compute_residuals(ratings).astype(np.float32)

    @cached_property
    def _dense_items(self) -> Ints:
        return np.flatnonzero(self.ratings.item_counts > DENSE_FRACTION * len(self.ratings.users))

    def _compute_dense_powers(self, ratings: Ratings) -> Floats:
        """Return powers 0, 1 and 2 of the residuals on the dense items, with 0 where unrated."""
        columns = np.full(len(ratings.items), -1)
        columns[self._dense_items] = np.arange(len(self._dense_items))
        entries = np.flatnonzero(columns[ratings.item] >= 0)
        residuals = self._get_residuals(ratings)[entries]
        entry_powers = np.ones_like(residuals), residuals, residuals**2
        powers = np.zeros((3, len(ratings.users), len(self._dense_items)), dtype=np.float32)
        powers[:, ratings.user[entries], columns[ratings.item[entries]]] = entry_powers
        return powers

    @cached_property
    def _sparse_columns(self) -> tuple[Ints, Ints, Ints, Floats]:
        """The CSC starts, stops, users and residuals, with the dense items' columns empty."""
        by_item = self.ratings.matrix(self._residuals).tocsc()
        starts = by_item.indptr[:-1].astype(np.uint32)
        stops = by_item.indptr[1:].astype(np.uint32)
        stops[self._dense_items] = starts[self._dense_items]
        return starts, stops, by_item.indices.astype(np.uint32), by_item.data


@kernel
def _select_nearest_keys(
    query_indptr: Ints,
    query_items: Ints,
    query_residuals: Floats,
    query_users: Ints,
    starts: Ints,
    stops: Ints,
    users: Ints,
    residuals: Floats,
    user_count: int,
    dense_moments: Floats,
    overlap: float,
    keys: Ints,
) -> None:
    """Write distance << 32 | user for each query's nearest users, unsorted.

    `dense_moments` has the dense items' sums, or no columns if no item is dense.
    """
    moments = np.empty((4, user_count), np.float32)
    xy = moments[0]
    xx = moments[1]
    yy = moments[2]
    n = moments[3]
    closeness = np.empty(user_count, np.int32)
    for query in range(len(keys)):
        for moment in range(4):
            sums = moments[moment]
            sums[:] = 0
            dense_sums = dense_moments[moment, query]
            for user in range(len(dense_sums)):
                sums[user] = dense_sums[user]
        for query_entry in range(query_indptr[query], query_indptr[query + 1]):
            item = query_items[query_entry]
            x = query_residuals[query_entry]
            for entry in range(starts[item], stops[item]):
                rater = users[entry]
                y = residuals[entry]
                xy[rater] += x * y
                xx[rater] += x * x
                yy[rater] += y * y
                n[rater] += np.float32(1)
        for user in range(user_count):
            denominator = np.sqrt(xx[user] * yy[user]) * (n[user] + np.float32(overlap))
            weight = xy[user] * n[user] / (denominator + np.float32(1e-30))
            distance = max(np.float32(1) - weight, np.float32(0)) * np.float32(DISTANCE_SCALE)
            closeness[user] = MAX_DISTANCE - np.int32(distance)
        if query_users[query] >= 0:  # a training user is not their own neighbour
            closeness[query_users[query]] = 0
        # Non-negative integers sort like the floats that have their bit patterns.
        for position, nearest in enumerate(
            select_largest(closeness.view(np.float32), keys.shape[1])
        ):
            keys[query, position] = np.int64(MAX_DISTANCE - closeness[nearest]) << 32 | nearest
