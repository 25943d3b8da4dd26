"""The base class of methods that predict with a dot product of user and item factors."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import kernel, map_blocks
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.settings import Settings


class FactorSettings(Settings):
    popularity: Annotated[
        float,
        Field(ge=0, description="Weight of an item's popularity in lists; 0 ranks by rating."),
    ] = 0.3


class FactorModel[S: FactorSettings](Method[S]):
    """r(u, i) = p(u)·q(i).

    Ranking adds popularity * the scale's width * log(1 + users who liked i), because the rating
    alone favours items with one high rating. A fit to clicks already reflects popularity.
    """

    @abstractmethod
    def compute_user_factors(self, queries: Queries) -> Floats:
        """Return p, with any offsets as extra columns."""

    @abstractmethod
    def compute_item_factors(self) -> Floats:
        """Return q, with the same columns as p."""

    @cached_property
    def _item_factors(self) -> Floats:
        return np.ascontiguousarray(self.compute_item_factors(), np.float64)

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        user_factors = self.compute_user_factors(queries)
        return multiply_pairs(user_factors, self._item_factors, pairs.user, pairs.item)

    @cached_property
    def _ranking_factors(self) -> Floats:
        ratings = self.ratings
        low, high = ratings.scale
        like_counts = np.bincount(ratings.item, ratings.liked, len(ratings.items))
        weight = self.settings.popularity * (high - low or 1) * (ratings.feedback == "ratings")
        return np.vstack([self._item_factors.T, weight * np.log1p(like_counts)], dtype=np.float32)

    @limit_blas_to_one_thread()
    def rank(self, queries: Queries) -> Floats:
        user_factors = np.column_stack([self.compute_user_factors(queries), np.ones(len(queries))])
        return np.asarray(user_factors.astype(np.float32) @ self._ranking_factors)


def multiply_pairs(left: Floats, right: Floats, rows: Ints, columns: Ints) -> Floats:
    """Return `(left @ right.T)[rows, columns]`, without computing the other entries."""
    left = np.ascontiguousarray(left, np.float64)
    right = np.ascontiguousarray(right, np.float64)
    rows = np.ascontiguousarray(rows, np.int32)
    columns = np.ascontiguousarray(columns, np.int32)
    products = np.empty(len(rows))

    def multiply_block(pairs: slice) -> None:
        _multiply_pairs(left, right, rows[pairs], columns[pairs], products[pairs])

    map_blocks(multiply_block, len(rows), 500_000)
    return products


@kernel
def _multiply_pairs(left: Floats, right: Floats, rows: Ints, columns: Ints, out: Floats) -> None:
    for pair in range(len(rows)):
        row = np.uint32(rows[pair])
        column = np.uint32(columns[pair])
        total = 0.0
        for j in range(left.shape[1]):
            total += left[row, j] * right[column, j]
        out[pair] = total
