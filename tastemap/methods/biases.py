"""The bias baseline, mean + b(u) + b(i), which every method builds on or falls back on."""

from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.ratings.table import Ratings

# Each bias is shrunk as if it had this many more zero residuals, which is independent of the scale.
ITEM_DAMPING = 4.0
USER_DAMPING = 4.0
N_EPOCHS = 5


@dataclass(frozen=True, eq=False)
class Biases:
    """The global mean and the item biases.

    User biases are computed from a history on demand, so training and new users are treated alike.
    """

    mean: float
    item: Floats

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> Biases:
        """Return the biases of `ratings`. They are cached for all methods."""
        biases_class = ClickBiases if ratings.feedback == "clicks" else Biases
        return ratings.get_cached("biases", lambda: biases_class._fit_ratings(ratings))

    @classmethod
    def _fit_ratings(cls, ratings: Ratings) -> Biases:
        biases = cls(float(ratings.value.mean()), np.zeros(len(ratings.items)))
        user_biases = np.zeros(len(ratings.users))
        for _ in range(N_EPOCHS):
            biases = cls(biases.mean, biases._compute_item_biases(ratings, user_biases))
            user_biases = biases.compute_user_biases(ratings)
        return biases

    def _compute_item_biases(self, ratings: Ratings, user_biases: Floats) -> Floats:
        residuals = ratings.value - np.repeat(self.mean + user_biases, ratings.user_counts)
        sums = np.bincount(ratings.item, residuals, len(ratings.items))
        return sums / (ratings.item_counts + ITEM_DAMPING)

    def compute_user_biases(self, ratings: Ratings) -> Floats:
        residuals = ratings.value - (self.mean + self.item)[ratings.item]
        sums = np.bincount(ratings.user, residuals, len(ratings.users))
        return sums / (ratings.user_counts + USER_DAMPING)

    def compute_residuals(self, ratings: Ratings) -> Floats:
        """Return each rating minus the mean and both biases."""
        user_biases = np.repeat(self.compute_user_biases(ratings), ratings.user_counts)
        return np.asarray(ratings.value - (self.mean + self.item)[ratings.item] - user_biases)

    def with_new_items(self, ratings: Ratings) -> Biases:
        """Return a copy with biases for the items that `ratings` adds. The others are unchanged."""
        old_count = len(self.item)
        new_count = len(ratings.items) - old_count
        if not new_count:
            return self
        padded = Biases(self.mean, np.pad(self.item, (0, new_count)))
        item_biases = padded._compute_item_biases(ratings, padded.compute_user_biases(ratings))
        return Biases(self.mean, np.concatenate([self.item, item_biases[old_count:]]))


class ClickBiases(Biases):
    """For clicks, an item's bias is the log of the fraction of users who clicked it.

    A click's residual is its confidence times the item's inverse document frequency, so a rare
    item makes two users more similar than a popular one does.
    """

    @classmethod
    def _fit_ratings(cls, ratings: Ratings) -> ClickBiases:
        counts = np.maximum(ratings.item_counts, 1)  # a return may leave an item no pair
        return cls(0.0, np.log(counts / (len(ratings.users) + 1)))

    def compute_user_biases(self, ratings: Ratings) -> Floats:
        return np.zeros(len(ratings.users))

    def compute_residuals(self, ratings: Ratings) -> Floats:
        return np.asarray(-self.item[ratings.item] * ratings.value)

    def with_new_items(self, ratings: Ratings) -> ClickBiases:
        """Give each new item the bias of the rarest item."""
        new_count = len(ratings.items) - len(self.item)
        if not new_count:
            return self
        return ClickBiases(0.0, np.pad(self.item, (0, new_count), "minimum"))
