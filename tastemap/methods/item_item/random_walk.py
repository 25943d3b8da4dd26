"""A random walk on the graph of transitions from one item to the next."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, eye_array

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.base import Queries
from tastemap.methods.linalg.item_products import (
    gather_submatrix,
    multiply_dense,
    multiply_top_k,
    scale_matrix,
)
from tastemap.methods.ranking_method import RankingMethod, RankingSettings
from tastemap.methods.settings import Search
from tastemap.ratings.sequences import SESSION_GAP, compute_recency_ranks, sort_events
from tastemap.ratings.table import Ratings

MAX_DISTANCE = 10
CROSS_SESSION_WEIGHT = 0.3
BACKWARD_WEIGHT = 0.6
ROW_DAMPING = 2.0
"""Added to each row's sum, so that a single transition does not get probability 1."""
SECOND_STEP_WEIGHT = 0.5
EDGES_PER_ITEM = 100
MAX_EVENTS = 5_000_000
"""A longer log is represented by this many of its latest events."""


class RandomWalkSettings(RankingSettings):
    decay: Annotated[
        float,
        Field(gt=0, le=1, description="Multiplies an item's weight for each later event."),
        Search(0.2, 1),
    ] = 0.5


class RandomWalk(RankingMethod[RandomWalkSettings]):
    """score(u, ·) = h(u) (P + P² / 2), where h(u, i) = decay ^ (the user's events after i).

    P is F + 0.6 F' with normalised rows, and F is the result of `count_transitions`.
    """

    Settings = RandomWalkSettings

    @classmethod
    def memory(cls, ratings: Ratings, settings: RandomWalkSettings) -> int:
        return super().memory(ratings, settings) + estimate_transition_memory(ratings)

    def fit(self) -> Floats:
        self.walk = build_walk_matrix(count_transitions(self.ratings))
        return self.place(self.ratings)

    def build_query_matrix(self, ratings: Ratings) -> Sparse:
        user_items = super().build_query_matrix(ratings)
        user_items.data *= self.settings.decay ** compute_recency_ranks(ratings)[0]
        return user_items

    def compute_scores(self, queries: Queries) -> Floats:
        return multiply_dense(self.build_query_matrix(queries.ratings), self.walk)

    def compute_item_weights(self, history: Ints, history_weights: Floats, items: Ints) -> Floats:
        return gather_submatrix(self.walk, history, items).T

    def absorb(self, before: Self, changed: Ints) -> None:
        self.fit()
        super().absorb(before, changed)


def estimate_transition_memory(ratings: Ratings) -> int:
    event_bytes = 40 * MAX_DISTANCE * min(ratings.event_count, MAX_EVENTS)
    return event_bytes + 40 * EDGES_PER_ITEM * len(ratings.items)


def count_transitions(ratings: Ratings) -> Sparse:
    """Return F, where F[i, j] sums 1 / d over each time that j came d events after i for a user.

    Simultaneous events, such as the lines of an order, are taken in a seeded order.
    """
    events = ratings.events
    indices = None
    if len(events) > MAX_EVENTS:
        indices = np.argpartition(events.time, -MAX_EVENTS)[-MAX_EVENTS:]
    indices = sort_events(ratings, np.random.default_rng(0), indices)
    user = ratings.user[events.pair[indices]]
    item = ratings.item[events.pair[indices]]
    time = events.time[indices]
    # Row e holds the items that follow event e, so one product sums them by the item of e.
    next_items = np.zeros((len(item), MAX_DISTANCE), np.int32)
    weights = np.zeros(next_items.shape, np.float32)
    for distance in range(1, MAX_DISTANCE + 1):
        earlier = slice(None, -distance)
        later = slice(distance, None)
        mask = (user[earlier] == user[later]) & (item[earlier] != item[later])
        is_new_session = time[later] - time[earlier] > SESSION_GAP
        next_items[earlier, distance - 1] = item[later]
        weights[earlier, distance - 1] = (
            np.where(is_new_session, CROSS_SESSION_WEIGHT, 1) * mask / distance
        )
    shape = len(item), len(ratings.items)
    rows = np.arange(len(item) + 1, dtype=np.int32)
    sources = csr_array((np.ones(len(item), np.float32), item, rows), shape)
    return sources.T.tocsr() @ csr_array(
        (weights.ravel(), next_items.ravel(), rows * MAX_DISTANCE), shape
    )


def normalize_transitions(counts: Sparse) -> Sparse:
    """Return the largest transition probabilities of each row."""
    counts = counts.tocsr()
    probabilities = scale_matrix(counts, 1 / (counts.sum(axis=1) + np.float32(ROW_DAMPING)))
    return keep_largest_edges(probabilities)


def keep_largest_edges(graph: Sparse) -> Sparse:
    identity = eye_array(graph.shape[0], dtype=np.float32, format="csr")
    return multiply_top_k(identity, graph, EDGES_PER_ITEM)


def build_walk_matrix(counts: Sparse) -> Sparse:
    """Return the largest entries of each row of P + P² / 2."""
    step = normalize_transitions(counts + BACKWARD_WEIGHT * counts.T)
    identity = eye_array(step.shape[0], dtype=np.float32, format="csr")
    return multiply_top_k(identity + SECOND_STEP_WEIGHT * step, step, 2 * EDGES_PER_ITEM)
