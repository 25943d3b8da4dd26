"""Item popularity and its trend.

Time is measured in periods, each of which holds a twentieth of the training events. So the same
half-lives suit a log of any duration.
"""

from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import BLOCK_CELLS, split_blocks
from tastemap.methods.popularity import compute_first_times, compute_influence
from tastemap.methods.population import Population
from tastemap.ratings.table import Ratings

PERIOD_COUNT = 20
HALF_LIVES = {"shortest": 0.1, "short": 0.4, "long": 1.6, "longest": 6.4}
"""In periods."""
UNLIKED_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class Activity:
    quantiles: Floats
    """Quantiles of the event times. Empty if lists ignore time."""
    trend: Floats
    """Shape (items, half-lives): log(fraction of recent likes / fraction of all likes)."""
    item_ages: Floats
    """Periods since each item's first event."""
    likes: Floats
    repeat_rates: Floats
    """The shrunk fraction of each item's users who have more than one event with it."""
    user_degrees: Floats
    """The mean log degree of each item's users."""
    other_counts: Ints | int = 0
    """Each item's users outside the training sample. `likes` and `trend` include them."""

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, forward: bool, population: Population | None = None
    ) -> Activity:
        item_count = len(ratings.items)
        events = ratings.events
        influence = compute_influence(ratings)
        weights = np.where(ratings.liked, 1, UNLIKED_WEIGHT) * influence.user_weights[ratings.user]
        likes = ratings.sum_by_item(weights)
        other_counts: Ints | int = 0
        if population:
            likes += population.sum_likes(UNLIKED_WEIGHT)
            other_counts = population.counts
        is_repeated = np.zeros(len(ratings), np.float32)
        is_repeated[events.pair[1:][events.pair[1:] == events.pair[:-1]]] = 1
        repeat_rates = (ratings.sum_by_item(is_repeated) + 1) / (ratings.item_counts + 5)
        degree_sums = ratings.sum_by_item(np.log1p(ratings.user_counts)[ratings.user])
        user_degrees = degree_sums / np.maximum(ratings.item_counts, 1)
        if not forward:
            trend = np.zeros((item_count, len(HALF_LIVES)))
            ages = np.zeros(item_count)
            return cls(np.empty(0), trend, ages, likes, repeat_rates, user_degrees, other_counts)

        quantiles = _compute_quantiles(influence.event_times)
        pair_times = ratings.mask_stray_times(ratings.time)
        recent_likes = np.zeros((item_count, len(HALF_LIVES)))
        for block in split_blocks(len(ratings), BLOCK_CELLS):
            ages = _compute_ages(quantiles, pair_times[block], PERIOD_COUNT)
            for column, half_life in zip(recent_likes.T, HALF_LIVES.values(), strict=True):
                decayed = weights[block] * np.exp2(ages / -half_life)
                column += np.bincount(ratings.item[block], decayed, item_count)
        first_times = compute_first_times(ratings)
        if population:
            ages = _compute_ages(quantiles, population.times, PERIOD_COUNT)
            decays = np.exp2(np.divide.outer(-ages, [*HALF_LIVES.values()]))
            recent_likes += population.sum_likes(UNLIKED_WEIGHT, decays)
            first_times = np.fmin(first_times, population.first_times)
        expected = np.outer(likes, recent_likes.sum(axis=0) / likes.sum())
        trend = np.log((recent_likes + 0.5) / (expected + 0.5))
        item_ages = _compute_ages(quantiles, first_times, PERIOD_COUNT)
        return cls(quantiles, trend, item_ages, likes, repeat_rates, user_degrees, other_counts)

    @property
    def forward(self) -> bool:
        """Whether lists rank for future events, and so use time."""
        return bool(len(self.quantiles))

    def get_trend(self, half_life_name: str) -> Floats:
        return self.trend[:, list(HALF_LIVES).index(half_life_name)]

    def compute_ages(self, time: Floats) -> Floats:
        """Return the ages of history events in periods. An undated event has age 0."""
        return _compute_ages(self.quantiles, time, 0) if self.forward else np.zeros(len(time))


def _compute_quantiles(time: Floats) -> Floats:
    dated = time[~np.isnan(time)]
    dated.sort()
    return np.asarray(dated[np.linspace(0, len(dated) - 1, 2_001).astype(int)])


def _compute_ages(quantiles: Floats, time: Floats, undated_age: float) -> Floats:
    later_count = len(quantiles) - np.searchsorted(quantiles, time, "right")
    return np.where(np.isnan(time), undated_age, later_count * (PERIOD_COUNT / len(quantiles)))
