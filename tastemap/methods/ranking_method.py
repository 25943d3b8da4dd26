"""The base class of methods that rank from a weighted user-item matrix, and predict no ratings."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Floats, Ints, Sparse, Texts
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.rows import find_dislikes
from tastemap.methods.settings import Search, Settings
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.table import Ratings

DISLIKE_WEIGHT = -0.1
MAX_REASONS = 3

AutoComponents = Annotated[
    int | None,
    Field(ge=1, description="Dimensions. By default √(number of ratings) / 3, and at most 256."),
]


class RankingSettings(Settings):
    unliked_weight: Annotated[
        float,
        Field(ge=0, le=1, description="Weight of a rating that is not liked."),
        Search(0.05, 1),
    ] = 0.4


class RankingMethod[S: RankingSettings](Method[S]):
    """score(u, j) = Σ x(u, i) W(j, i), over the items i in the user's history."""

    predicts_ratings = False

    @abstractmethod
    def compute_scores(self, queries: Queries) -> Floats:
        """Return a new float32 array of shape (query count, item count)."""

    @abstractmethod
    def compute_item_weights(self, history: Ints, history_weights: Floats, items: Ints) -> Floats:
        """Return W[items, history] for one user, so that W @ history_weights scores `items`."""

    def build_training_matrix(self, ratings: Ratings) -> Sparse:
        """Return X: 1 for a rating, or a click's confidence divided by its user's mean.

        Entries that are not liked are multiplied by `unliked_weight`.
        """
        if ratings.feedback == "ratings":
            weights = np.ones(len(ratings))
            liked_mask = ratings.value >= self.ratings.liked_from
        else:
            totals = np.bincount(ratings.user, ratings.value, len(ratings.users))
            weights = ratings.value * ratings.user_counts[ratings.user] / totals[ratings.user]
            liked_mask = ratings.liked
        weights[~liked_mask] *= self.settings.unliked_weight
        return ratings.matrix(weights.astype(np.float32))

    def build_query_matrix(self, ratings: Ratings) -> Sparse:
        """Return X with dislikes set to `DISLIKE_WEIGHT`, so that similar items score lower."""
        user_items = self.build_training_matrix(ratings)
        user_items.data[find_dislikes(ratings, self.ratings)] = DISLIKE_WEIGHT
        return user_items

    @limit_blas_to_one_thread()
    def find_changed_items(self, before: Self, changed: Ints) -> Ints:
        """Return the new items, and those that the changed users have or had before a return."""
        old_user_count, old_item_count = before.ratings.shape
        old_items = before.ratings.take_users(changed[changed < old_user_count]).item
        new_items = np.arange(old_item_count, len(self.ratings.items), dtype=np.int32)
        return np.unique(np.concat([old_items, self.ratings.take_users(changed).item, new_items]))

    def without_events(self) -> Self:
        """Return a copy that keeps the items and the scale, and can only `compute_scores`."""
        method = self._copy_with_ratings(
            self.ratings.take_users(np.empty(0, np.int32)).with_catalogue(Catalogue())
        )
        method.coordinates = self.coordinates[:0]
        return method

    def rank(self, queries: Queries) -> Floats:
        scores = self.compute_scores(queries)
        scores += self._popularity_prior
        return scores

    def explain(self, query: Queries, items: Ints) -> dict[str, Any]:
        pairs = Pairs(np.zeros_like(items), items, np.full(len(items), np.nan))
        return self.explain_all(query, pairs)

    @limit_blas_to_one_thread()
    def explain_all(self, queries: Queries, pairs: Pairs) -> dict[str, Any]:
        """Return `because`: the titles of the history items that contribute most to each score."""
        user_items = self.build_query_matrix(queries.ratings)
        starts = np.searchsorted(pairs.user, np.arange(1, len(queries)))
        because = []
        for user, items in enumerate(np.split(pairs.item, starts)):
            entries = slice(*user_items.indptr[user : user + 2])
            history = user_items.indices[entries]
            weights = user_items.data[entries]
            terms = self.compute_item_weights(history, weights, items) * np.maximum(weights, 0)
            top_terms = np.argsort(-terms, axis=1, kind="stable")[:, :MAX_REASONS]
            titles = self._titles[history[top_terms]].tolist()
            positive_counts = (terms > 0).sum(axis=1).tolist()
            because += [row[:count] for row, count in zip(titles, positive_counts, strict=True)]
        return {"because": np.fromiter(because, object, len(because))}

    @cached_property
    def _titles(self) -> Texts:
        return np.array([*map(self.ratings.catalogue.get_title, self.ratings.items)], object)

    @cached_property
    def _popularity_prior(self) -> Floats:
        """A small term that orders the items whose scores are otherwise equal."""
        totals = self.build_training_matrix(self.ratings).sum(axis=0)
        return np.asarray(1e-5 * totals / max(totals.max(), 1), np.float32)


def choose_rank(ratings: Ratings, n_components: int | None) -> int:
    """Return `n_components`, or a default that grows with the data, capped by the matrix shape."""
    default_rank = min(int(len(ratings) ** 0.5 / 3) + 1, 256)
    return min(n_components or default_rank, *ratings.shape)
