"""Complements: the items that share a basket with an item more often than by chance."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.rows import find_dislikes
from tastemap.ratings.events import EventKind
from tastemap.ratings.sequences import SESSION_GAP
from tastemap.ratings.table import Ratings

MIN_GROUPED_FRACTION = 0.2
"""A grouping is used if at least this fraction of its entries are in baskets of several items."""
MAX_BASKET_SIZE = 200
MAX_EVENT_COUNT = 10_000_000
"""A larger basket, or a larger log, is sampled down to about this size."""
SIZE_EXPONENT = 0.5
"""A basket's weight is its size to the power of minus this."""
SHRINKAGE = 8.0


@dataclass(frozen=True, eq=False)
class Complements:
    """score(i, j) = (c - n(i) n(j) / N) / √(n(i) n(j)) · c / (c + `SHRINKAGE`).

    c, n and N are the total weights of the baskets with both items, with one item, and of all
    baskets. The subtraction discounts bestsellers, and the shrinkage discounts rare pairs.
    """

    item_baskets: Sparse
    """The weight of each basket that contains the item."""
    basket_items: Sparse
    """A binary matrix."""
    item_totals: Floats
    total: float

    @classmethod
    def from_ratings(cls, ratings: Ratings, item_count: int) -> Complements:
        """`item_count` includes any unrated items, which have no complements."""
        rng = np.random.default_rng(0)
        if ratings.event_count > MAX_EVENT_COUNT:
            is_sampled = rng.random(len(ratings.users)) < MAX_EVENT_COUNT / ratings.event_count
            ratings = ratings.take_users(np.flatnonzero(is_sampled))
        for basket, item in _list_groupings(ratings):
            shape = basket.max(initial=0) + 1, item_count
            baskets = coo_array((np.ones(len(item), np.float32), (basket, item)), shape).tocsr()
            sizes = np.diff(baskets.indptr)
            if sizes[sizes > 1].sum() > MIN_GROUPED_FRACTION * baskets.nnz:
                break
        baskets.data[:] = rng.random(baskets.nnz) * np.repeat(sizes, sizes) < MAX_BASKET_SIZE
        baskets.eliminate_zeros()
        weights = (np.maximum(sizes, 1) ** -SIZE_EXPONENT).astype(np.float32)
        item_baskets = baskets.multiply(weights[:, None]).T.tocsr()
        # The extra basket keeps the score above 0 for two items that are in every basket.
        return cls(item_baskets, baskets, item_baskets.sum(axis=1), float(weights.sum()) + 1)

    def compute_scores(self, items: Ints) -> Floats:
        """Return a row for each of `items`, with -inf for the items that are not complements."""
        pairs = (self.item_baskets[items] @ self.basket_items).tocoo()
        product = self.item_totals[items[pairs.row]] * self.item_totals[pairs.col]
        excess = pairs.data - product / self.total
        values = excess / np.sqrt(product) * pairs.data / (pairs.data + SHRINKAGE)
        scores = np.full(pairs.shape, -np.inf, np.float32)
        scores[pairs.row, pairs.col] = np.where(excess > 0, values, -np.inf)
        return scores


def _list_groupings(ratings: Ratings) -> Iterator[tuple[Ints, Ints]]:
    """Yield each event's basket and item: by order, then by session, and last by user."""
    events = ratings.events
    user = ratings.user[events.pair]
    item = ratings.item[events.pair]
    session = events.get_column("session")
    is_positive = ~find_dislikes(ratings, ratings)[events.pair]
    is_purchase = is_positive & (events.get_column("kind") == EventKind.PURCHASE)
    is_groupable = (session >= 0) | (~np.isnan(events.time) & ratings.has_times)
    for mask in is_purchase & is_groupable, is_positive & is_groupable:
        yield _assign_baskets(user[mask], session[mask], events.time[mask]), item[mask]
    yield user[is_positive], item[is_positive]


def _assign_baskets(user: Ints, session: Ints, time: Floats) -> Ints:
    order = np.lexsort((time, session, user))
    is_start = np.zeros(len(order), dtype=bool)
    is_gap = (np.diff(time[order]) > SESSION_GAP) & (session[order][1:] < 0)
    is_start[1:] = (np.diff(user[order]) != 0) | (np.diff(session[order]) != 0) | is_gap
    basket = np.empty(len(order), np.int32)
    basket[order] = np.cumsum(is_start)
    return basket
