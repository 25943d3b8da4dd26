"""The size of a data set, summed over its partitions."""

from dataclasses import dataclass

import numpy as np

from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings


@dataclass(frozen=True)
class Counts:
    pairs: int
    events: int
    rated_pairs: int
    rating_sum: float
    users: int
    guests: int
    items: Vocabulary
    first_time: float
    last_time: float

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> Counts:
        values = ratings.rated.value if ratings.rated else np.empty(0)
        time = ratings.time if ratings.log is None else ratings.log.time
        return cls(
            len(ratings),
            ratings.event_count,
            len(values),
            float(values.sum()),
            ratings.user_count,
            ratings.guest_count,
            ratings.items,
            np.fmin.reduce(time, initial=np.nan),
            np.fmax.reduce(time, initial=np.nan),
        )

    def __add__(self, other: Counts) -> Counts:
        """`other` must count different users."""
        return Counts(
            self.pairs + other.pairs,
            self.events + other.events,
            self.rated_pairs + other.rated_pairs,
            self.rating_sum + other.rating_sum,
            self.users + other.users,
            self.guests + other.guests,
            self.items.union(other.items),
            np.fmin(self.first_time, other.first_time),
            np.fmax(self.last_time, other.last_time),
        )

    @property
    def density(self) -> float:
        return self.pairs / max((self.users + self.guests) * len(self.items), 1)
