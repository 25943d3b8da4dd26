"""Extending a method that was fitted on a sample with the items and counts of all users."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tastemap._utils.arrays import Bools, Ints
from tastemap.methods.base import Method
from tastemap.methods.population import Population
from tastemap.ratings.ids import GUEST_PREFIX, Vocabulary
from tastemap.ratings.table import Ratings

MIN_ITEM_USERS = 5
"""An item with fewer users in the sample is given histories from the other partitions."""
MAX_SUPPLEMENT_FRACTION = 0.25
"""Those histories add at most this fraction to the sample, and one pair for each missing item."""


def extend_method(
    method: Method[Any], partitions: Iterable[Ratings], partition_count: int
) -> Method[Any]:
    """Return `method` with every item of `partitions`, and with their counts and trends.

    The histories that it gains are guest sessions, so they serve only as training data.
    """
    sample = method.ratings
    items = sample.items
    counts = sample.item_counts
    population = Population.create_empty(sample).pad_items(len(items))
    max_pairs = MAX_SUPPLEMENT_FRACTION * len(sample) / partition_count
    supplements = []
    for index, ratings in enumerate(filter(len, partitions)):
        items, item_rows = items.join(ratings.items)
        if len(items) > len(population.counts):
            population = population.pad_items(len(items))
        counts = np.pad(counts, (0, len(items) - len(counts)))
        mask = _select_supplement(ratings, counts[item_rows], max_pairs)
        counts += np.bincount(item_rows[ratings.item[mask]], minlength=len(items))
        supplement = ratings.take(mask)
        ids = (f"{GUEST_PREFIX}partition {index}, {row}" for row in range(len(supplement.users)))
        supplements.append(replace(supplement, users=Vocabulary.from_ids(ids)))
        remainder = ratings.take(~mask)
        population.add_users(remainder, items.get_rows(remainder.items))
    if not supplements:
        return method
    return method.with_population(population, Ratings.merge_all(supplements).reindex_items(items))


def _select_supplement(ratings: Ratings, counts: Ints, max_pairs: float) -> Bools:
    """Mask the histories of users of rare items, the rarest first. `counts` is by item."""
    pairs = np.flatnonzero(counts[ratings.item] < MIN_ITEM_USERS)
    pairs = pairs[np.argsort(ratings.item[pairs], kind="stable")]
    item = ratings.item[pairs]
    earlier_counts = counts[item] + np.arange(len(pairs)) - np.searchsorted(item, item)
    priorities = np.full(len(ratings.users), MIN_ITEM_USERS)
    np.minimum.at(priorities, ratings.user[pairs], earlier_counts)
    users = np.lexsort((ratings.user_counts, priorities))
    is_selected = np.zeros(len(users), bool)
    is_selected[users] = np.cumsum(ratings.user_counts[users]) <= max_pairs
    mask = (is_selected & (priorities < MIN_ITEM_USERS))[ratings.user]
    mask[pairs[earlier_counts == 0]] = True
    mask[0] = True  # `absorb` needs at least one changed user
    return np.asarray(mask)
