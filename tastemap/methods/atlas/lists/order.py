"""The signals that depend on the order of events: transitions, and recency by position."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap.methods.rows import normalize_rows
from tastemap.ratings.sequences import compute_recency_ranks
from tastemap.ratings.table import Ratings

SELF_LOOP_WEIGHT = 0.3
"""Relative to an item's degree. It makes adjacent items similar, not only their neighbours."""
FAST_DECAY = 0.6
SLOW_DECAY = 0.9


@dataclass(frozen=True, eq=False)
class Transitions:
    forward: Sparse
    """Row i holds the probabilities of the items that follow i."""
    backward: Sparse
    """Row i holds the probabilities of the items that precede i."""
    walk: Sparse
    """The matrix of `random_walk`."""
    embedding: Floats
    """Unit vectors from the spectrum of the undirected transition graph."""

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> Transitions:
        from tastemap.methods.item_item import random_walk
        from tastemap.methods.linalg.item_products import scale_matrix
        from tastemap.methods.linalg.item_svd import compute_item_svd
        from tastemap.methods.ranking_method import choose_rank

        counts = random_walk.count_transitions(ratings)
        strongest = random_walk.keep_largest_edges(counts)  # a dense graph would slow the SVD
        undirected = strongest + strongest.T
        degrees = undirected.sum(axis=1)
        scales = (degrees + random_walk.ROW_DAMPING) ** -0.5
        affinity = (undirected + diags_array(SELF_LOOP_WEIGHT * degrees)).tocsr()
        singular_values, vectors = compute_item_svd(
            scale_matrix(affinity, scales, scales),
            choose_rank(ratings, None),
            oversampling=16,
            iterations=2,
        )
        return cls(
            random_walk.normalize_transitions(counts),
            random_walk.normalize_transitions(counts.T),
            random_walk.build_walk_matrix(counts),
            normalize_rows(vectors * singular_values).astype(np.float32),
        )

    @classmethod
    def create_empty(cls) -> Transitions:
        no_edges = csr_array((0, 0), dtype=np.float32)
        return cls(no_edges, no_edges, no_edges, np.zeros((0, 0), np.float32))

    def pad_items(self, item_count: int) -> Transitions:
        """Add items without transitions, such as those that arrived after the fit."""
        padding = 0, item_count - len(self.embedding)
        if not padding[1]:
            return self

        def pad_matrix(matrix: Sparse) -> Sparse:
            indptr = np.pad(matrix.indptr, padding, mode="edge")
            return csr_array((matrix.data, matrix.indices, indptr), (item_count, item_count))

        embedding = np.pad(self.embedding, (padding, (0, 0)))
        return Transitions(
            pad_matrix(self.forward), pad_matrix(self.backward), pad_matrix(self.walk), embedding
        )


@dataclass(frozen=True, eq=False)
class HistoryOrder:
    """The position of each pair in its history, for a request about the next event."""

    positions: Ints
    """The number of distinct later times."""
    is_current: Bools
    """Whether the pair is in the cart, or is the item being viewed."""
    weightings: dict[str, Floats]
    """Pair weights by recency, each of which sums to 1 per user."""
    request_features: dict[str, Floats]

    @classmethod
    def from_histories(cls, histories: Ratings, weights: Floats, in_session: Bools) -> HistoryOrder:
        user_count = len(histories.users)
        positions, sessions = compute_recency_ranks(histories)

        def sum_by_user(values: Floats) -> Floats:
            return np.bincount(histories.user, values, user_count)

        def normalize_weights(decay: Floats) -> Floats:
            decayed = decay * weights
            return np.asarray(decayed / (sum_by_user(decayed) + 1e-9)[histories.user], np.float32)

        weightings = {
            "last": normalize_weights(positions == 0),
            "fast": normalize_weights(FAST_DECAY**positions),
            "slow": normalize_weights(SLOW_DECAY**positions),
            "session": normalize_weights(sessions == 0),
        }
        request_features = {
            "request_in_session": in_session,
            "request_repeats": np.full(user_count, histories.repeats),
            "request_basket_size": np.log1p(sum_by_user(positions == 0)),
            "request_session_size": np.log1p(sum_by_user(sessions == 0)),
        }
        is_current = in_session[histories.user] & (positions == 0)
        return cls(positions, is_current, weightings, request_features)
