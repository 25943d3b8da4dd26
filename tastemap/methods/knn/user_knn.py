"""The user kNN predictor that every neighbourhood method shares, and its cosine baseline."""

from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap._utils.parallel import kernel, map_blocks
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.biases import Biases
from tastemap.methods.rows import build_user_rows, find_dislikes, get_neighbor_graph
from tastemap.methods.settings import RowSetting, Search, Settings
from tastemap.ratings.table import Ratings


class UserKnnSettings(Settings):
    n_voters: Annotated[
        int, Field(ge=1, description="Neighbours that a prediction averages."), Search(20, 600)
    ] = 300
    shrinkage: Annotated[
        float, Field(gt=0, description="Added to the sum of the weights."), Search(1, 40)
    ] = 10.0


class UserKnn[S: UserKnnSettings](Method[S]):
    """r(u, i) = baseline(u, i) + Σ w(v) residual(v, i) / (Σ w(v) + shrinkage).

    The sums run over those of u's nearest users v who rated i. Lists are ranked by the weighted
    fraction of the nearest users who liked the item.
    """

    Settings: ClassVar[type[Settings]] = UserKnnSettings
    uses_neighbors = True

    @classmethod
    def memory(cls, ratings: Ratings, settings: S) -> int:
        user_count = len(ratings.users)
        neighbor_bytes = 40 * user_count * min(settings.n_voters, user_count)
        return super().memory(ratings, settings) + neighbor_bytes

    def compute_weights(self, distances: Floats) -> Floats:
        """Return weights that fall with squared distance, to zero just past the last neighbour."""
        squared = distances.astype(np.float64) ** 2
        nearest = squared[:, :1]
        farthest = squared[:, -1:]
        margin = (farthest - nearest) / squared.shape[1] + 1e-6 * farthest + 1e-30
        return np.asarray(farthest - squared + margin)

    def get_neighborhoods(self, queries: Queries) -> tuple[Ints, Floats]:
        """Return each query's neighbours, and their weights normalised to a mean of one."""
        cache = queries.neighbor_cache
        if cache.neighborhoods is None:
            neighbors, distances = self.find_nearest_users(queries, self.settings.n_voters)
            weights = self.compute_weights(distances) if neighbors.size else distances
            totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
            weights = weights / totals * neighbors.shape[1]
            cache.neighborhoods = np.ascontiguousarray(neighbors), weights.astype(np.float32)
        return cache.neighborhoods

    @cached_property
    def _residuals(self) -> Floats:
        return self.biases.compute_residuals(self.ratings).astype(np.float32)

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        neighbors, weights = self.get_neighborhoods(queries)
        pair_indptr = np.searchsorted(pairs.user, np.arange(len(queries) + 1))
        totals = np.empty((len(pairs.user), 2), dtype=np.float32)
        training = self.ratings.indptr, self.ratings.item, self._residuals, len(self.ratings.items)

        def sum_block(rows: slice) -> None:
            block_indptr = pair_indptr[rows.start :]
            _sum_residuals(
                neighbors[rows], weights[rows], *training, block_indptr, pairs.item, totals
            )

        map_blocks(sum_block, len(queries), 512)
        residual_sums, weight_sums = totals.T
        offsets = residual_sums / (weight_sums + self.settings.shrinkage)
        return np.where(weight_sums > 0, self.baseline(queries, pairs) + offsets, np.nan)

    def rank(self, queries: Queries) -> Floats:
        neighbors, weights = self.get_neighborhoods(queries)
        # A small multiple of the item bias orders the items that no neighbour liked.
        low, high = self.ratings.scale
        prior = (1e-3 * self.biases.item / (high - low or 1)).astype(np.float32)
        scores = np.tile(prior, (len(queries), 1))
        weights = self._compute_ranking_weights(queries.ratings, neighbors, weights)
        _add_likes(neighbors, weights, *self._liked_items, scores)
        return scores

    def _compute_ranking_weights(
        self, histories: Ratings, neighbors: Ints, weights: Floats
    ) -> Floats:
        """Return weights that sum to one, reduced for neighbours who overlap in disliked items.

        Users who rated an item tend to like its sequels, even if they rated it low. Without the
        reduction, a dislike would raise the sequels' scores.
        """
        dislike_mask = find_dislikes(histories, self.ratings)
        if dislike_mask.any():
            training = self.ratings.indptr, self.ratings.item, len(self.ratings.items)
            fractions = _compute_disliked_fractions(
                neighbors, *training, histories.indptr, histories.item, dislike_mask
            )
            weights = weights * (1 - fractions) ** 2
        return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30))

    @cached_property
    def _liked_items(self) -> tuple[Ints, Ints]:
        """The CSR `indptr` and `indices` of the liked training ratings."""
        liked_mask = self.ratings.liked
        indptr = np.append(0, np.cumsum(liked_mask))[self.ratings.indptr]
        return indptr, self.ratings.item[liked_mask]


class CosineSettings(UserKnnSettings):
    row: RowSetting = "unit"


class Cosine(UserKnn[CosineSettings]):
    """User kNN on the unreduced rows. For unit rows, distance² = 2 - 2 cosine."""

    Settings = CosineSettings

    def find_nearest_users(self, queries: Queries, k: int) -> tuple[Ints, Floats]:
        if queries is self.training_queries and self.biases is Biases.from_ratings(self.ratings):
            return get_neighbor_graph(self.ratings, self.settings.row, k)
        return super().find_nearest_users(queries, k)

    def compute_points(self, queries: Queries) -> Sparse:
        return build_user_rows(queries.ratings, self.biases, self.settings.row)


@kernel
def _sum_residuals(
    neighbors: Ints,
    weights: Floats,
    indptr: Ints,
    items: Ints,
    residuals: Floats,
    item_count: int,
    pair_indptr: Ints,
    pair_items: Ints,
    totals: Floats,
) -> None:
    """Write each pair's weighted sum of residuals, and its sum of weights, to `totals`."""
    sums = np.zeros((item_count, 2), dtype=np.float32)
    for query in range(len(neighbors)):
        if pair_indptr[query] == pair_indptr[query + 1]:
            continue
        # Only the requested items are read, so only they need to be reset.
        for pair in range(pair_indptr[query], pair_indptr[query + 1]):
            sums[pair_items[pair], 0] = sums[pair_items[pair], 1] = 0
        for position in range(neighbors.shape[1]):
            neighbor = neighbors[query, position]
            weight = weights[query, position]
            for entry in range(np.uint32(indptr[neighbor]), np.uint32(indptr[neighbor + 1])):
                item = np.uint32(items[entry])
                sums[item, 0] += weight * residuals[entry]
                sums[item, 1] += weight
        for pair in range(pair_indptr[query], pair_indptr[query + 1]):
            totals[pair, 0] = sums[pair_items[pair], 0]
            totals[pair, 1] = sums[pair_items[pair], 1]


@kernel
def _compute_disliked_fractions(
    neighbors: Ints,
    indptr: Ints,
    items: Ints,
    item_count: int,
    history_indptr: Ints,
    history_items: Ints,
    dislike_mask: Bools,
) -> Floats:
    """For each query and neighbour, return the fraction of co-rated items that are dislikes."""
    fractions = np.zeros(neighbors.shape, dtype=np.float32)
    # Two packed counters: the low 32 bits count co-rated items, and the high 32 bits dislikes.
    increments = np.zeros(item_count, dtype=np.int64)
    for query in range(len(neighbors)):
        history = slice(history_indptr[query], history_indptr[query + 1])
        if not dislike_mask[history].any():
            continue
        for entry in range(history.start, history.stop):
            increments[history_items[entry]] = 1 + (np.int64(dislike_mask[entry]) << 32)
        for position in range(neighbors.shape[1]):
            neighbor = neighbors[query, position]
            counters = 0
            for entry in range(np.uint32(indptr[neighbor]), np.uint32(indptr[neighbor + 1])):
                counters += increments[np.uint32(items[entry])]
            fractions[query, position] = (counters >> 32) / max(counters & 0xFFFFFFFF, 1)
        for entry in range(history.start, history.stop):
            increments[history_items[entry]] = 0
    return fractions


@kernel
def _add_likes(
    neighbors: Ints, weights: Floats, indptr: Ints, liked_items: Ints, scores: Floats
) -> None:
    for query in range(len(neighbors)):
        query_scores = scores[query]
        for position in range(neighbors.shape[1]):
            neighbor = neighbors[query, position]
            weight = weights[query, position]
            for entry in range(np.uint32(indptr[neighbor]), np.uint32(indptr[neighbor + 1])):
                query_scores[np.uint32(liked_items[entry])] += weight
