"""The same list for everyone: the items that most users liked, ever or lately."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.popularity import Influence, compute_influence, find_popular_items
from tastemap.methods.settings import Settings
from tastemap.ratings.table import Ratings

DAY = 86_400
WINDOW_EDGES = (0.8, 0.85, 0.9, 0.95, 1)
"""The validation windows, as quantiles of the events' times."""
VALIDATION_CUTOFF = 50
"""The list length at which half-lives are compared. DCG@10 would be too noisy."""
MAX_PAIRS = 3_000_000
"""A larger log selects the half-life on a seeded sample of about this many pairs."""
MIN_EFFECTIVE_USERS = 30
"""A half-life is eligible only if the users' decayed weights sum to at least this."""
MAX_HALVINGS = 20
"""The decay is capped, so that items with no recent event keep the order of their counts."""


class PopularSettings(Settings):
    unliked_weight: Annotated[
        float, Field(ge=0, le=1, description="What a rating that is not liked counts for.")
    ] = 0.0


class Popular[S: PopularSettings](Method[S]):
    """score(u, i) = the number of users who liked i, or had it in a log of clicks."""

    Settings: ClassVar[type[PopularSettings]] = PopularSettings
    predicts_ratings = False

    def fit(self) -> Floats:
        influence = compute_influence(self.ratings)
        weights = np.where(self.ratings.liked, 1, self.settings.unliked_weight)
        self.counts = self.count_likes(
            weights * influence.user_weights[self.ratings.user], influence
        )
        return self.place(self.ratings)

    def count_likes(self, weights: Floats, influence: Influence) -> Floats:
        return self.sum_weights(weights, np.ones_like)

    def sum_weights(self, weights: Floats, compute_decay: Callable[[Floats], Floats]) -> Floats:
        """Sum the pairs' `weights` by item, each times `compute_decay` of its time."""
        ratings = self.ratings
        weights = weights * compute_decay(ratings.mask_stray_times(ratings.time))
        counts = np.bincount(ratings.item, weights, len(ratings.items))
        if self.population is None:
            return counts
        bin_weights = compute_decay(self.population.times)
        return counts + self.population.sum_likes(self.settings.unliked_weight, bin_weights)

    def rank(self, queries: Queries) -> Floats:
        return np.tile(self.counts.astype(np.float32), (len(queries), 1))

    def explain(self, query: Queries, items: Ints) -> dict[str, Any]:
        phrase = "Popular lately" if "half_life_days" in self.notes else "Popular"
        reasons = np.where(self._is_popular[items], phrase, "Next by popularity")
        return {"reason": reasons.tolist()}

    def explain_all(self, queries: Queries, pairs: Pairs) -> dict[str, Any]:
        return self.explain(queries, pairs.item)

    def absorb(self, before: Self, changed: Ints) -> None:
        self.coordinates = self.fit()

    @cached_property
    def _is_popular(self) -> Bools:
        return find_popular_items(self.counts)


class TrendingSettings(PopularSettings):
    half_life: Annotated[
        float | None,
        Field(gt=0, description="In days. By default it is chosen on the latest training events."),
    ] = None


class Trending(Popular[TrendingSettings]):
    """score(u, i) = Σ 2^(-age / half-life), over the latest event of each user who liked i."""

    Settings = TrendingSettings

    def count_likes(self, weights: Floats, influence: Influence) -> Floats:
        ratings = self.ratings
        if ratings.timeless or not ratings.has_times:
            return super().count_likes(weights, influence)
        start, now = np.nanquantile(influence.event_times, [0.001, 0.999], method="nearest")
        ages = now - ratings.mask_stray_times(ratings.time)
        if self.settings.half_life:
            half_life = self.settings.half_life * DAY
        else:
            half_life = ratings.get_cached(
                ("half_life", self.settings.unliked_weight),
                lambda: _select_half_life(
                    ratings,
                    weights,
                    _list_half_lives(ratings, ages, max(now - start, 1)),
                    np.nanquantile(influence.event_times, WINDOW_EDGES),
                ),
            )
        self.notes["half_life_days"] = half_life / DAY
        return self.sum_weights(weights, lambda times: _compute_decay(now - times, half_life))


def _compute_decay(age: Floats, half_life: float) -> Floats:
    """An undated event gets the maximum decay."""
    return np.asarray(np.exp2(-np.fmin(np.maximum(age, 0) / half_life, MAX_HALVINGS)))


def _list_half_lives(ratings: Ratings, ages: Floats, span: float) -> Floats:
    """Return successive halvings, without those so short that a few users would set the list."""
    user_ages = np.fmin.reduceat(ages, ratings.indptr[:-1][ratings.user_counts > 0])
    half_lives = span / 2.0 ** np.arange(-2, 11)
    eligible_count = sum(
        _compute_decay(user_ages, half_life).sum() >= MIN_EFFECTIVE_USERS
        for half_life in half_lives
    )
    return np.asarray(half_lives[: max(eligible_count, 1)])


def _select_half_life(
    ratings: Ratings, weights: Floats, half_lives: Floats, window_edges: Floats
) -> float:
    """Return the half-life with the highest DCG over the validation windows; ties go to longer."""
    if len(ratings) > MAX_PAIRS:
        mask = np.random.default_rng(0).random(len(ratings), np.float32) < MAX_PAIRS / len(ratings)
        ratings = ratings.take(mask)
        weights = weights[mask]
    time = ratings.events.time
    item_count = len(ratings.items)
    pair_starts = np.searchsorted(ratings.events.pair, np.arange(len(ratings)))
    gains = np.zeros(len(half_lives))
    for cutoff, end in pairwise(window_edges):
        latest = np.fmax.reduceat(np.where(time <= cutoff, time, np.nan), pair_starts)
        train_mask = ~np.isnan(latest)
        test_mask = np.logical_or.reduceat((time > cutoff) & (time <= end), pair_starts)
        test_mask &= ratings.liked & (ratings.repeats | ~train_mask)
        hits = np.bincount(ratings.item[test_mask], weights[test_mask], item_count)
        train_items = ratings.item[train_mask]
        train_weights = weights[train_mask]
        decay = _compute_decay(cutoff - latest[train_mask], half_lives[0])
        for index in range(len(half_lives)):
            counts = np.bincount(train_items, train_weights * decay, item_count)
            top = np.argsort(-counts, kind="stable")[:VALIDATION_CUTOFF]
            gains[index] += hits[top] @ (1 / np.log2(np.arange(len(top)) + 2))
            decay = np.maximum(decay * decay, 2.0**-MAX_HALVINGS)  # squaring halves the half-life
    return float(half_lives[gains.argmax()])
