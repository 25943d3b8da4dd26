"""A data set replayed as a base of early users and waves of later ones."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.options import Options
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import filter_test_set, mask_first_events
from tastemap.ratings.events import EventTable
from tastemap.ratings.table import Ratings


class Waves(Options):
    waves: Annotated[int, Field(ge=1, le=99, description="Waves of simulated new users.")] = 10
    base_share: Annotated[
        float, Field(gt=0, lt=1, description="The share of users who precede the first wave.")
    ] = 0.5
    arrival_reveal: Annotated[
        int, Field(ge=1, description="First ratings that an arriving user shows.")
    ] = 10


@dataclass(frozen=True, eq=False)
class Timeline:
    """Wave 0 is the base. A wave's cut-off is when the next wave's first user first rates.

    A rating without a time counts as the latest, so where none has a time users come in seeded
    order and bring all their ratings. Guest sessions and returns arrive by their time.
    """

    ratings: Ratings
    plan: Waves
    seed: int

    def __getstate__(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    def __len__(self) -> int:
        return len(self.ratings)

    def count_new_users(self, wave: int) -> int:
        return int((self._user_wave == wave).sum())

    def get_batch(self, wave: int) -> Ratings:
        """Return the new events of a wave's users and of earlier users, up to its cut-off."""
        return self.ratings.take_original_events(self._event_wave == wave)

    @cached_property
    def get_ratings_through(self) -> Callable[[int], Ratings]:
        """Every batch up to a wave's, as a refit takes them."""
        take = self.ratings.take_original_events
        return lru_cache(2)(lambda wave: take(self._event_wave <= wave).resolve_scale())

    @cached_property
    def get_merged_ratings(self) -> Callable[[int], Ratings]:
        """The same ratings, in the order in which an updated model holds them."""
        return lru_cache(2)(
            lambda wave: (
                self.get_merged_ratings(wave - 1).merge(self.get_batch(wave))
                if wave
                else self.get_ratings_through(0)
            )
        )

    @cached_property
    def get_evaluator(self) -> Callable[[int], Evaluator]:
        """A wave's users reveal their first ratings, and are tested on all the rest."""
        return lru_cache(2)(self._build_evaluator)

    def _build_evaluator(self, wave: int) -> Evaluator:
        wave_ratings = self.ratings.take(self._user_wave[self.ratings.user] == wave)
        reveal_mask = mask_first_events(wave_ratings, self.plan.arrival_reveal, self.seed)
        revealed = wave_ratings.take_events(reveal_mask)
        test = filter_test_set(wave_ratings.take_events(~reveal_mask), revealed)
        return Evaluator(test, self.get_ratings_through(wave - 1), revealed, self.seed)

    @cached_property
    def _events(self) -> EventTable:
        table = self.ratings.to_events()
        time = self.ratings.mask_stray_times(table.time)
        return replace(table, time=np.where(np.isnan(time), np.inf, time))

    @cached_property
    def _first_times(self) -> Floats:
        first_times = np.full(len(self._events.users), np.inf)
        np.minimum.at(first_times, self._events.user, self._events.time)
        return first_times

    @cached_property
    def _user_wave(self) -> Ints:
        """-1 for guests, and for users whose purchases were all returned."""
        rows = np.flatnonzero(~self.ratings.guests)
        tie_breakers = np.random.default_rng(self.seed).random(len(rows))
        order = rows[np.lexsort((tie_breakers, self._first_times[rows]))]
        base_size = max(min(round(len(rows) * self.plan.base_share), len(rows) - 1), 1)
        wave = np.full(len(self._events.users), -1, dtype=np.int8)
        wave[order[:base_size]] = 0
        for number, users in enumerate(np.array_split(order[base_size:], self.plan.waves), 1):
            wave[users] = number
        return wave

    @cached_property
    def _event_wave(self) -> Ints:
        cutoffs = [
            self._first_times[self._user_wave > wave].min(initial=np.inf)
            for wave in range(self.plan.waves + 1)
        ]
        wave_by_time = np.searchsorted(cutoffs, self._events.time).astype(np.int8)
        return np.maximum(wave_by_time, self._user_wave[self._events.user])
