"""The users that a model serves: its training users, and those of a large source's partitions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tastemap._utils.arrays import Ints
from tastemap.errors import make_unknown_name_error
from tastemap.inference.precomputed import Precomputed
from tastemap.methods.base import Method, Queries
from tastemap.ratings.ids import Vocabulary, to_id
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.table import Ratings


class UserPartition(NamedTuple):
    ratings: Ratings
    lists: Precomputed | None = None


class User(NamedTuple):
    partition: UserPartition
    row: int


@dataclass(frozen=True)
class OtherPartitions:
    """The partitions outside the training sample, which stay on disk."""

    partitioning: Partitioning
    user_count: int
    load_partition: Callable[[int], UserPartition]

    def find_user(self, user_id: str) -> User | None:
        if index := int(self.partitioning.assign_users([user_id])[0]):
            partition = self.load_partition(index)
            if (row := partition.ratings.find_user(user_id)) is not None:
                return User(partition, row)
        return None

    def select_rated(self) -> OtherPartitions:
        """Return the rated pairs of a partly rated log."""

        def load_rated(index: int) -> UserPartition:
            ratings = self.load_partition(index).ratings
            return UserPartition(ratings.rated or ratings.take(slice(0)))

        return replace(self, load_partition=load_rated)


@dataclass(frozen=True)
class UserLookup:
    method: Method[Any]
    training: UserPartition
    other_partitions: OtherPartitions | None

    @property
    def user_count(self) -> int:
        return self.training.ratings.user_count + (
            self.other_partitions.user_count if self.other_partitions else 0
        )

    def find_user(self, user_id: object) -> User | None:
        """Return None for an unknown id or a guest session."""
        if (row := self.training.ratings.find_user(user_id)) is not None:
            return User(self.training, row)
        return self.other_partitions.find_user(to_id(user_id)) if self.other_partitions else None

    def resolve_user(self, user_id: object) -> User:
        if user := self.find_user(user_id):
            return user
        ratings = self.training.ratings
        raise make_unknown_name_error("user", to_id(user_id), ratings.users.take(~ratings.guests))

    def iter_partitions(self) -> Iterator[tuple[UserPartition, Ints]]:
        """Yield each partition with the rows of its users who get lists."""
        training = self.training.ratings
        yield self.training, np.flatnonzero(~training.guests)
        if self.other_partitions is None:
            return
        for index in range(1, self.other_partitions.partitioning.partition_count):
            partition = self.other_partitions.load_partition(index)
            # `Model.update` moves a user into the training data.
            is_moved = training.users.get_rows(partition.ratings.users) >= 0
            yield partition, np.flatnonzero(~partition.ratings.guests & ~is_moved)

    def build_queries(self, ratings: Ratings, rows: Ints) -> Queries:
        """`ratings` are those of a partition. Users outside the training data are folded in."""
        if ratings is self.method.ratings or not len(rows):
            return self.method.training_queries.take(rows)
        return self.method.fold_in_users(ratings.take_users(rows))

    def find_queries(self, user_ids: Vocabulary) -> Queries:
        """Return a query for each of `user_ids` that is known, in any order."""
        rows = self.training.ratings.users.get_rows(user_ids)
        queries = self.method.training_queries.take(np.sort(rows[rows >= 0]))
        if (histories := self.load_other_histories(user_ids)) is None:
            return queries
        folded_queries = self.method.fold_in_users(histories)
        return Queries(
            queries.ratings.merge(folded_queries.ratings),
            np.append(queries.user_indices, folded_queries.user_indices),
            np.concatenate([queries.coordinates, folded_queries.coordinates]),
        )

    def load_other_histories(self, user_ids: Vocabulary) -> Ratings | None:
        """Return the ratings of those of `user_ids` that only another partition has."""
        if self.other_partitions is None:
            return None
        user_ids = user_ids.take(self.training.ratings.users.get_rows(user_ids) < 0)
        indices = self.other_partitions.partitioning.assign_users(user_ids)
        parts = []
        for index in np.unique(indices[indices > 0]).tolist():
            ratings = self.other_partitions.load_partition(index).ratings
            rows = ratings.users.get_rows(user_ids.take(indices == index))
            if (rows >= 0).any():
                parts.append(ratings.take_users(rows[rows >= 0]))
        return Ratings.merge_all(parts) if parts else None
