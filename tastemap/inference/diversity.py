"""Re-ranking for variety: maximal marginal relevance, with a penalty for popularity."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import map_blocks
from tastemap.methods.base import Method

POOL_SIZE = 200
"""The candidate count. It is independent of `n`, so a top-n list is a prefix of any longer one."""


@dataclass(frozen=True, eq=False)
class Diversifier:
    vectors: Floats
    """A unit vector per item, or zeros for an unrated item."""
    popularity: Floats
    """For each item, the fraction of all ratings that belong to items at most as popular."""

    @classmethod
    def from_method(cls, method: Method[Any]) -> Diversifier:
        counts = method.ratings.item_counts
        popularity = np.cumsum(np.bincount(counts, counts))[counts] / counts.sum()
        padding = 0, len(method.rankable_items) - len(counts)
        vectors = np.pad(method.item_coordinates(), (padding, (0, 0)))
        # Unrated items have no redundancy, so without the full penalty they would fill every list.
        return cls(vectors.astype(np.float32), np.pad(popularity, padding, constant_values=1))

    def rerank_lists(
        self, items: Ints, scores: Floats, n: int, diversity: float
    ) -> tuple[Ints, Floats]:
        """Reorder the first `POOL_SIZE` items of each list, and return its first `n`."""
        order = np.tile(np.arange(min(n, items.shape[1])), (len(items), 1))

        def rerank_block(rows: slice) -> None:
            order[rows, :POOL_SIZE] = self._select_indices(items[rows, :POOL_SIZE], n, diversity)

        map_blocks(rerank_block, len(items), 64)
        return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)

    def _select_indices(self, pool: Ints, n: int, diversity: float) -> Ints:
        rows = np.arange(len(pool))
        width = pool.shape[1]
        # Relevance is derived from the rank, since methods' scores have different scales.
        relevance = 1 - np.log(np.arange(1, width + 1)) / np.log(POOL_SIZE)
        utility = relevance - diversity * self.popularity[pool]
        utility[pool < 0] = -1e9
        vectors = self.vectors[pool]
        redundancy = np.zeros(pool.shape)
        selected = np.empty((len(pool), min(n, width)), dtype=np.intp)
        for rank in range(selected.shape[1]):
            best = (utility - diversity * redundancy).argmax(axis=1)
            selected[:, rank] = best
            utility[rows, best] = -np.inf
            np.maximum(redundancy, np.matvec(vectors, vectors[rows, best]), out=redundancy)
        return selected
