"""The interface of a recommendation method. Prediction, ranking and serving are built on it."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Matrix, Texts
from tastemap._utils.parallel import BLOCK_CELLS
from tastemap.methods.biases import Biases
from tastemap.methods.rows import build_user_rows
from tastemap.methods.settings import Settings
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.duplicates import TitleGroups
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.manifold.neighbors import NeighborIndex
    from tastemap.methods.population import Population

Notes = dict[str, int | float | str]
GENERIC_REASON = "Recommended for you"
"""The reason for a personalised entry whose evidence cannot be named."""


def get_state(instance: object) -> dict[str, Any]:
    """Return the attributes of `instance`, without the values of its cached properties."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


@dataclass(eq=False)
class NeighborCache:
    """Each query's neighbour indices and weights, so that `rate` and `rank` share one search."""

    neighborhoods: tuple[Ints, Floats] | None = None

    def select_rows(self, rows: Ints) -> NeighborCache:
        if self.neighborhoods is None:
            return NeighborCache()
        indices, weights = self.neighborhoods
        return NeighborCache((indices[rows], weights[rows]))


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of users to predict or rank for: training users, or new users that were folded in.

    Attributes:
        ratings: The users' histories, indexed by the method's items. A history may be empty.
            Its `repeats` is that of the request, which may differ from the fit's.
        own: Each user's index among the training users, or -1 for a new user.
        coordinates: One row for each user, from `Method.fit` or `Method.place`.
        in_session: Whether each history ends in a visit in progress or a cart, so that the list
            is for the next event.
    """

    ratings: Ratings
    user_indices: Ints
    coordinates: Floats
    neighbor_cache: NeighborCache = field(default_factory=NeighborCache)
    in_session: bool = False
    extended_ratings: Ratings | None = None
    """`ratings` over the rankable items, if a request's history has an unrated item."""

    @property
    def all_histories(self) -> Ratings:
        return self.ratings if self.extended_ratings is None else self.extended_ratings

    def __len__(self) -> int:
        return len(self.user_indices)

    def take(self, rows: Ints | slice) -> Queries:
        """Return the queries at `rows`."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        return Queries(
            self.ratings.take_users(rows),
            self.user_indices[rows],
            self.coordinates[rows],
            self.neighbor_cache.select_rows(rows),
            self.in_session,
            None if self.extended_ratings is None else self.extended_ratings.take_users(rows),
        )


@dataclass(frozen=True, eq=False)
class Pairs:
    """The user-item pairs to predict ratings for, sorted by user.

    Attributes:
        user: Indices into the accompanying `Queries`.
        item: Indices into the method's items.
        time: The timestamp of each rating, or NaN if it is unknown.
    """

    user: Ints
    item: Ints
    time: Floats


class Method[S: Settings](ABC):
    """Base class of recommendation methods. Constructing one fits it.

    A subclass must define `rank`. It may also define `fit`, `place`, `rate`, `absorb`, `explain`,
    `item_coordinates` and `memory`. Pass the class to `tastemap.fit` or `tastemap.study` instead of
    constructing it.

    The instance attributes are the saved form. Cached properties are not saved, and are computed
    again after loading or updating.

    Args:
        ratings: The training data.
        settings: An instance of the class's `Settings`.
        seed: The seed for all random numbers.

    Attributes:
        Settings: The class of the method's settings.
        ratings: The training data. Its arrays must not be modified.
        settings: The validated settings.
        seed: The seed for all random numbers.
        biases: The global `mean` and the `item` biases.
        coordinates: One row for each training user. It may have no columns.
        notes: Whatever the fit adapted to the data. It is stored with the results.

    Examples:
        >>> import numpy as np
        >>> import tastemap
        >>> from tastemap.methods.base import Method
        >>> class MostRated(Method):
        ...     def rank(self, queries):
        ...         return np.tile(self.ratings.item_counts, (len(queries), 1))
        >>> len(tastemap.fit(MostRated, "demo:2000").recommend(user=7, n=3))
        3
    """

    Settings: ClassVar[type[Settings]] = Settings
    predicts_ratings: bool = True
    """False for a method that only ranks, which then has no rating error."""
    uses_neighbors: ClassVar[bool] = False
    rated_fit: Method[S] | None = None
    """For a click log with some ratings, the same method fitted on the rated pairs alone."""
    training_batches: tuple[Ratings, ...] | None = None
    """Set to () to record the ratings of the fit and of each update, so they can be replayed."""
    fitted_items: int = 0
    """The item count at the fit. Items that an update adds follow them. 0 stands for all items."""
    population: Population | None = None
    """If `ratings` is a sample of the users, the item statistics of the others."""

    def __init__(self, ratings: Ratings, settings: S, seed: int) -> None:
        self.ratings = ratings
        self.settings = settings
        self.seed = seed
        self.notes: Notes = {}
        self.biases = Biases.from_ratings(ratings)
        if ratings.feedback == "clicks" or not self.can_rate():
            self.predicts_ratings = False
        coordinates: Floats | None = self.fit()
        self.coordinates = self.place(ratings) if coordinates is None else coordinates

    @classmethod
    def can_rate(cls) -> bool:
        return cls.predicts_ratings and cls.rate is not Method.rate

    @property
    def rating_predictor(self) -> Method[S] | None:
        """The fitted method that predicts ratings, if there is one."""
        return self if self.predicts_ratings else self.rated_fit

    @classmethod
    def memory(cls, ratings: Ratings, settings: S) -> int:
        """Estimate peak memory use. A fit that would exceed the memory limit is not started.

        Args:
            ratings: The training data.
            settings: The settings of the fit.

        Returns:
            The approximate peak number of bytes for fitting and scoring.
        """
        user_count, item_count = ratings.shape
        bytes_per_rating = 100 if ratings.feedback == "ratings" else 50
        score_bytes = 32 * min(user_count * item_count, BLOCK_CELLS)
        return bytes_per_rating * len(ratings) + 2_000 * (user_count + item_count) + score_bytes

    def fit(self) -> Floats:
        """Learn from `self.ratings`.

        Returns:
            One row of coordinates for each training user. If an override returns None, the
            coordinates come from `place`.

        Raises:
            CannotFit: If the data does not suit the method.
        """
        return self.place(self.ratings)

    def prepare_lists(self) -> None:  # noqa: B027
        """Run the part of the fit that only ranking needs. Rating-only evaluations skip it."""

    def place(self, histories: Ratings) -> Floats:
        """Compute coordinates for users from their histories, without modifying the method.

        Args:
            histories: The users' ratings, indexed by the method's items.

        Returns:
            One row for each user, with as many columns as `fit` returns.
        """
        return np.empty((len(histories.users), 0))

    def rate(self, queries: Queries, pairs: Pairs) -> Floats:
        """Predict ratings. A method that does not override this only ranks.

        Args:
            queries: The users.
            pairs: The pairs of a query and an item to predict.

        Returns:
            One rating for each pair. NaN falls back on the bias baseline, and lowers coverage.
        """
        return np.full(len(pairs.user), np.nan)

    def rate_unrated(self, queries: Queries, user: Ints, item_ids: Texts, time: Floats) -> Floats:
        """As `rate`, for items that have no training ratings."""
        return np.full(len(user), np.nan)

    @abstractmethod
    def rank(self, queries: Queries) -> Floats:
        """Score every item for a batch of users. The caller filters out each user's history.

        Args:
            queries: The users. Large batches are split into several calls.

        Returns:
            A new array of finite scores, of shape (len(queries), item count). Higher is better.
        """

    @cached_property
    def rankable_items(self) -> Vocabulary:
        """The items that a served list may contain: the rated items, then any unrated ones."""
        return self.ratings.items.union(Vocabulary.from_ids(self.ratings.catalogue.list_ids()))

    def explain(self, query: Queries, items: Ints) -> dict[str, Any]:
        """Supply extra columns for one user's list.

        Args:
            query: A batch of one user.
            items: The indices of the listed items.

        Returns:
            One value for each item under any of the keys `predicted_rating`, `low`, `high`,
            `because` (a list of titles) and `reason` (a phrase that those titles complete).
        """
        return {}

    def explain_all(self, queries: Queries, pairs: Pairs) -> dict[str, Any]:
        """Return the concatenated results of `explain` for the lists of many users."""
        if type(self).explain is Method.explain:
            return {}
        users, starts = np.unique(pairs.user, return_index=True)
        lists = zip(users[:, None], np.split(pairs.item, starts[1:]), strict=True)
        explanations = [self.explain(queries.take(user), items) for user, items in lists]
        return {
            column: [value for explanation in explanations for value in explanation[column]]
            for column in explanations[0]
        }

    def find_nearest_users(self, queries: Queries, k: int) -> tuple[Ints, Floats]:
        """Return the indices and distances of each query's `k` nearest other users, in order."""
        neighbors = self._neighbor_index.nearest(
            k, self.compute_points(queries), queries.user_indices
        )
        self.notes |= self._neighbor_index.notes
        return neighbors

    def get_neighbor_indices(self, queries: Queries, k: int) -> Ints:
        """Return each query's `k` nearest users, from the neighbour cache if it has enough."""
        cached = queries.neighbor_cache.neighborhoods
        if cached and cached[0].shape[1] >= k:
            return cached[0][:, :k]
        return self.find_nearest_users(queries, k)[0]

    def compute_points(self, queries: Queries) -> Matrix:
        """Return the vectors for neighbour search: the coordinates, or else the unreduced rows."""
        if self.coordinates.shape[1]:
            return queries.coordinates
        return build_user_rows(queries.ratings, self.biases)

    @cached_property
    def _neighbor_index(self) -> NeighborIndex:
        from tastemap.manifold.neighbors import NeighborIndex

        return NeighborIndex(self.compute_points(self.training_queries))

    @cached_property
    def title_groups(self) -> TitleGroups:
        """The rankable items that share a title."""
        return TitleGroups.from_catalogue(self.ratings.catalogue, self.rankable_items)

    @cached_property
    def popularity_rank(self) -> Ints:
        """Each item's rank by number of likes, from 0. It breaks ties between scores."""
        ratings = self.ratings
        like_counts = np.bincount(ratings.item, ratings.liked, len(ratings.items))
        return np.argsort(np.lexsort((-ratings.item_counts, -like_counts)))

    def item_coordinates(self) -> Floats:
        """Supply the item space in which similar items are found.

        Returns:
            One unit vector for each item. By default they come from the SVD of the binary
            user-item matrix.
        """
        from tastemap.methods.linalg.item_svd import get_item_vectors

        return get_item_vectors(self.ratings)

    def compute_item_similarity(self, rows: Ints) -> Floats:
        """Return a new array of similarities between the items at `rows` and all rated items.

        An item with a similarity of -inf is never listed.
        """
        return np.asarray(self._item_vectors[rows] @ self._item_vectors.T)

    @cached_property
    def _item_vectors(self) -> Floats:
        return self.item_coordinates()

    def absorb(self, before: Self, changed: Ints) -> None:
        """Learn from new ratings without a refit. By default, the changed users are folded in.

        `self` is a shallow copy of `before` whose `ratings` and `biases` already include the new
        users and items. Replace its arrays instead of writing into them.

        Args:
            before: The method before the update.
            changed: The ascending indices of the users who are new or have new ratings.
        """
        self.set_coordinates(changed, self.place(self.ratings.take_users(changed)))

    def limit_setting(self, name: str, maximum: int) -> int:
        """Return the setting `name`, capped at `maximum`. A capped value is added to `notes`."""
        value: int = getattr(self.settings, name)
        if value > maximum:
            self.notes[name] = maximum
        return min(value, maximum)

    def set_coordinates(self, users: Ints, coordinates: Floats) -> None:
        """Assign coordinates to existing or newly added users, in a copy of the array."""
        new_user_count = len(self.ratings.users) - len(self.coordinates)
        self.coordinates = np.pad(self.coordinates, ((0, new_user_count), (0, 0)))
        self.coordinates[users] = coordinates

    def with_new_ratings(self, new_ratings: Ratings) -> Self:
        """Return a copy that has absorbed `new_ratings`."""
        method = self._copy_with_ratings(self.ratings.merge(new_ratings))
        user_indices = self.ratings.users.get_rows(new_ratings.all_user_ids)
        new_users = np.arange(len(self.ratings.users), len(method.ratings.users))
        changed = np.append(np.sort(user_indices[user_indices >= 0]), new_users)
        # Only the changed users can have rated a new item.
        method.biases = self.biases.with_new_items(method.ratings.take_users(changed))
        method.fitted_items = self.fitted_items or len(self.ratings.items)
        method.population = self.population and self.population.pad_items(len(method.ratings.items))
        method.absorb(self, changed)
        if self.training_batches is not None:
            method.training_batches = (*(self.training_batches or [self.ratings]), new_ratings)
        if self.rated_fit and new_ratings.rated:
            method.rated_fit = self.rated_fit.with_new_ratings(new_ratings.rated)
        return method

    def with_population(self, population: Population, supplement: Ratings) -> Self:
        """Return a copy that has absorbed `supplement`, whose items do not count as new."""
        method = self._copy_with_ratings(self.ratings)
        method.population = population
        method = method.with_new_ratings(supplement)
        method.fitted_items = len(method.ratings.items)
        return method

    @cached_property
    def item_counts(self) -> Ints:
        """Each item's number of users, including those outside a sample."""
        return self.ratings.item_counts + (self.population.counts if self.population else 0)

    def with_catalogue(self, catalogue: Catalogue) -> Self:
        """Return a copy with the same fit and another item catalogue."""
        return self._copy_with_ratings(self.ratings.with_catalogue(catalogue))

    def without_guests(self) -> Self:
        """Return a view for coordinates and neighbour search only, without guest sessions."""
        return self._guestless_view if self.ratings.guest_count else self

    @cached_property
    def _guestless_view(self) -> Self:
        method = self._copy_with_ratings(self.ratings.without_guests())
        method.coordinates = self.coordinates[~self.ratings.guests]
        return method

    def _copy_with_ratings(self, ratings: Ratings) -> Self:
        method = copy(self)
        method.__dict__ = get_state(self) | {"ratings": ratings, "notes": dict(self.notes)}
        return method

    @cached_property
    def training_queries(self) -> Queries:
        """One query for each training user."""
        return Queries(self.ratings, np.arange(len(self.ratings.users)), self.coordinates)

    def fold_in_users(self, histories: Ratings) -> Queries:
        """Return queries for users outside the training data. Unknown items are dropped."""
        if histories.items is not self.ratings.items:
            histories = histories.reindex_items(self.ratings.items)
        return Queries(histories, np.full(len(histories.users), -1), self.place(histories))

    def extend_query(self, query: Queries, new_ratings: Ratings) -> Queries:
        """Return one user's `query` with `new_ratings` added to the history."""
        if not new_ratings.row_count:
            return query
        history = query.ratings.merge(replace(new_ratings, users=query.ratings.users))
        return Queries(history, query.user_indices, self.place(history))

    def baseline(self, queries: Queries, pairs: Pairs) -> Floats:
        """Predict ratings with the bias baseline.

        Args:
            queries: The users.
            pairs: The pairs of a query and an item to predict.

        Returns:
            mean + b(u) + b(i) for each pair.
        """
        user_biases = self.biases.compute_user_biases(queries.ratings)
        return np.asarray(self.biases.mean + user_biases[pairs.user] + self.biases.item[pairs.item])
