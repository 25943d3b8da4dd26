"""Candidate retrieval, and the computation of each candidate's features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.methods.atlas.lists import kernels
from tastemap.methods.atlas.lists.activity import HALF_LIVES, Activity
from tastemap.methods.atlas.lists.content import Content
from tastemap.methods.atlas.lists.features import (
    COMMON_FEATURES,
    FEATURE_INDEX,
    FEATURES,
    LOG_SCALES,
)
from tastemap.methods.atlas.lists.graph import ItemGraph, compute_edge_weights
from tastemap.methods.atlas.lists.habits import compute_habit_features
from tastemap.methods.atlas.lists.order import HistoryOrder, Transitions
from tastemap.methods.atlas.posterior import Posterior
from tastemap.methods.linalg.item_products import get_csr_arrays
from tastemap.methods.ranking_method import RankingMethod
from tastemap.methods.rows import find_dislikes
from tastemap.ratings.table import Ratings

CANDIDATE_COUNT = 250
NEUTRAL_WEIGHT = 0.6
"""The history weight of a rating that is neither liked nor disliked."""
RECENT_AGE = 3.0
LATEST_AGE = 0.2
"""The ages, in periods, at which the `recent` and `latest` weightings fall to a quarter."""
HISTORY_MEANS = "item_popularity", "item_link_density", "item_age", "item_trend_short"
"""The item features that are also averaged over the history."""
METHOD_SCORE_SCALE = 0.03
EPSILON = np.float32(1e-9)

Columns = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Candidates:
    retrieval_scores: Floats
    """Shape (users, all items)."""
    items: Ints
    """Shape (users, candidates)."""
    allowed: Bools
    """False for padding: a history item that may not be recommended."""
    features: Floats
    """Shape (users, features, candidates)."""


class Signals:
    """The per-item arrays of a fit, from which any history's candidates are computed."""

    def __init__(
        self,
        ratings: Ratings,
        graph: ItemGraph,
        activity: Activity,
        content: Content,
        transitions: Transitions,
        methods: Mapping[str, RankingMethod[Any]],
        posterior: Posterior | None,
    ) -> None:
        self.ratings = ratings
        self.graph = graph
        self.activity = activity
        self.content = content
        self.methods = methods
        self.posterior = posterior

        transitions = transitions.pad_items(len(ratings.items))
        self.transition_embedding = transitions.embedding
        self.transition_arrays = {
            "forward": get_csr_arrays(transitions.forward),
            "backward": get_csr_arrays(transitions.backward),
            "walk": get_csr_arrays(transitions.walk),
        }
        edge_weights = compute_edge_weights(ratings)
        by_item = ratings.matrix(edge_weights).tocsc()
        user_scales = ((ratings.user_counts + 1) ** -0.5).astype(np.float32)
        self.item_users = by_item.indptr, by_item.indices
        self.user_items = ratings.indptr, ratings.item, edge_weights, user_scales

        likes = activity.likes
        self.item_scales = ((likes + 5) ** 0.4).astype(np.float32)
        genre_fractions = likes @ content.genres.sign() / likes.sum()
        self.genre_fractions = genre_fractions.clip(1e-4, kernels.THEME_FRACTION)

        growth = np.exp(activity.get_trend("short"))
        self.boost = ((likes + 2) ** 0.15 * growth**0.5).astype(np.float32)
        demand = (likes + 0.1) * growth
        prior = (demand / demand.max()) ** 0.6 * (0.8 if activity.forward else 0.15)
        self.prior = prior.astype(np.float32)
        self.popular_items = np.argsort(-prior, kind="stable")[:CANDIDATE_COUNT]

        self.item_features = self._compute_item_features()
        # Centring makes a history's means comparable between the inner fits and the final fit.
        self.centered_item_features = {
            name: self.item_features[name] - likes @ self.item_features[name] / likes.sum()
            for name in HISTORY_MEANS
        }

    def compute_weights(self, histories: Ratings) -> Floats:
        """Return each pair's weight: 1 if liked, 0 if disliked, and else `NEUTRAL_WEIGHT`."""
        neutral = NEUTRAL_WEIGHT * ~find_dislikes(histories, self.ratings)
        return np.maximum(histories.liked, neutral, dtype=np.float32)

    def retrieve_candidates(
        self, histories: Ratings, user_factors: Floats, in_session: Bools | None = None
    ) -> Candidates:
        """With `in_session`, a flag for each user, the candidates are for the next event."""
        user_count = len(histories.users)
        weights = self.compute_weights(histories)
        ages = self.activity.compute_ages(histories.time)
        order = None
        if in_session is not None:
            order = HistoryOrder.from_histories(histories, weights, in_session)
        habits = {}
        if histories.repeats or order:
            has_kinds = not self.ratings.is_purchase_log
            habits = compute_habit_features(histories, self.activity, has_kinds)
        # The last entry stands for any item outside the history.
        repeat_scores = np.zeros(len(histories) + 1, np.float32)
        repeat_scores[:-1] = habits["habit_count_slow_decay"] if histories.repeats else -1
        repeat_scores[:-1][weights == 0] = -1
        if order:
            repeat_scores[:-1][order.is_current] = -1
            habits["habit_position"] = np.log1p(order.positions)

        retrieval_scores = np.repeat(self.prior[None], user_count, axis=0)
        items, history_pairs = np.empty((2, user_count, len(self.popular_items)), np.int32)
        centrality = np.empty(len(histories), np.float32)
        walk_weights = order.weightings["fast"] if order else np.zeros_like(weights)
        kernels.retrieve_candidates(
            histories.indptr, histories.item, weight_by_recency(weights, ages), repeat_scores,
            self.graph.neighbors, self.graph.cosine, self.transition_arrays["walk"], walk_weights,
            self.boost, self.prior, self.popular_items,
            retrieval_scores, items, history_pairs, centrality,
        )  # fmt: skip

        weightings, user_features = self._summarize_histories(
            histories, weights, ages, centrality, habits.get("habit_count", 0)
        )
        columns: Columns = {}
        if order:
            weightings |= _select_weightings(order.weightings, "links")
            user_features |= order.request_features
            columns |= self._compute_transition_features(histories, order.weightings, items)
        columns |= {
            **self._compute_link_features(histories, weightings, items),
            **self._compute_affinity_features(histories, weights, weightings["uniform"], items),
            **self._compute_manifold_features(histories, weightings, items),
            **self._compute_method_features(histories, items),
            **self._compute_rating_features(user_factors, items),
            **{name: values.take(items) for name, values in self.item_features.items()},
            **{name: np.append(values, 0)[history_pairs] for name, values in habits.items()},
            **{name: values[:, None] for name, values in user_features.items()},
        }
        if habits:
            columns["item_repeat_rate"] = self.activity.repeat_rates[items]
        features = _stack_features(columns, items, len(FEATURES if order else COMMON_FEATURES))
        return Candidates(retrieval_scores, items, repeat_scores[history_pairs] >= 0, features)

    def _compute_item_features(self) -> Columns:
        activity = self.activity
        like_rates = (activity.likes + 3) / (self.ratings.item_counts + activity.other_counts + 4)
        columns = {
            "item_popularity": np.log((activity.likes + 0.5) / activity.likes.mean()),
            "item_link_density": np.log(self.graph.cosine.sum(axis=1) + 0.01),
            "item_age": np.log(activity.item_ages + 0.1),
            **{f"item_trend_{name}": activity.get_trend(name) for name in HALF_LIVES},
            "item_user_degree": activity.user_degrees,
            "item_embedding_norm": np.log(np.linalg.norm(self.graph.eigenvectors, axis=1) + 1e-3),
            "item_like_rate": like_rates * (self.posterior is not None),
        }
        return {name: values.astype(np.float32) for name, values in columns.items()}

    def _summarize_histories(
        self,
        histories: Ratings,
        weights: Floats,
        ages: Floats,
        centrality: Floats,
        habit_counts: Floats | float,
    ) -> tuple[Columns, Columns]:
        """Return the pair weightings, each of which sums to 1 per user, and the user features."""
        weightings = {
            "uniform": 1,
            "favorite": self._compute_preference(histories),
            "rare": 1 / self.item_scales[histories.item],
            "central": centrality,
            "outlying": 1 / (centrality + 0.3),
            "recent": self.activity.forward / (1 + ages / RECENT_AGE) ** 2,
            "latest": self.activity.forward / (1 + ages / LATEST_AGE) ** 2,
        }
        averaged = {
            **{name: item[histories.item] for name, item in self.centered_item_features.items()},
            "habit_count": habit_counts,
        }
        columns = weightings | averaged
        index = {name: position for position, name in enumerate(columns)}
        pair_values = np.empty((len(histories), len(columns)), np.float32)
        for name, values in columns.items():
            pair_values[:, index[name]] = values
        pair_values *= weights[:, None]
        totals = kernels.sum_by_user(histories.indptr, pair_values) + EPSILON
        means = totals / totals[:, index["uniform"], None]
        pair_values /= totals[histories.user]
        history_features = {
            "history_length": np.log1p(totals[:, index["uniform"]]),
            "history_coherence": np.log(means[:, index["central"]] + 1e-2),
            "history_recency": np.log(means[:, index["latest"]] + 1e-2),
            **{f"history_{name}": means[:, index[name]] for name in averaged},
        }
        return {name: pair_values[:, index[name]].copy() for name in weightings}, history_features

    def _compute_preference(self, histories: Ratings) -> Floats:
        if histories.feedback == "clicks":
            return histories.value**2
        low, high = self.ratings.scale
        margin = (histories.value - self.ratings.liked_from) / (high - low or 1)
        return np.asarray((margin >= 0) * (1 + 4 * margin))

    def _compute_link_features(
        self, histories: Ratings, weightings: Columns, items: Ints
    ) -> Columns:
        cosines, sequence, latest_sequence, squares, linked_fraction = kernels.sum_links(
            histories.indptr, histories.item, np.array([*weightings.values()]),
            weightings["uniform"], weightings["latest"],
            self.graph.neighbors, self.graph.cosine, self.graph.sequence, items,
        )  # fmt: skip
        return {
            **{f"links_{name}": cosines[:, index] for index, name in enumerate(weightings)},
            "sequence_uniform": sequence,
            "sequence_latest": latest_sequence,
            "links_squared": squares,
            "linked_fraction": linked_fraction,
        }

    def _compute_transition_features(
        self, histories: Ratings, weightings: Columns, items: Ints
    ) -> Columns:
        columns: Columns = {}
        for prefix in *self.transition_arrays, "embedding":
            selected = _select_weightings(weightings, prefix)
            history = histories.indptr, histories.item, np.array([*selected.values()])
            if prefix == "embedding":
                sums = kernels.sum_inner_products(*history, self.transition_embedding, items)
            else:
                sums = kernels.sum_rows(*history, self.transition_arrays[prefix], items)
            columns |= {f"{prefix}_{name}": sums[index] for index, name in enumerate(selected)}
        return columns

    def _compute_method_features(self, histories: Ratings, items: Ints) -> Columns:
        columns = {}
        for name, method in self.methods.items():
            fitted_items = method.ratings.items
            if len(fitted_items) == len(histories.items):  # equal, so no id needs a lookup
                histories = replace(histories, items=fitted_items)
            scores = method.compute_scores(method.fold_in_users(histories))
            # Items that arrived after the fit score 0.
            is_fitted = items < len(fitted_items)
            scores = scores[np.arange(len(items))[:, None], items * is_fitted] * is_fitted
            scale = np.sqrt(np.mean(scores**2, axis=1, keepdims=True)) + EPSILON
            columns[f"{name}_relative"] = np.arcsinh(scores / scale)
            if name in FEATURE_INDEX:
                columns[name] = np.arcsinh(scores / METHOD_SCORE_SCALE)
        return columns

    def _compute_affinity_features(
        self, histories: Ratings, weights: Floats, normalized_weights: Floats, items: Ints
    ) -> Columns:
        history = histories.indptr, histories.item
        genres = self.content.genres
        columns = {
            "neighbor_votes": kernels.count_neighbor_votes(
                *history, weights, *self.item_users, *self.user_items, items
            ),
            "theme_probability": kernels.match_themes(
                *history, weights, genres.indptr, genres.indices, self.genre_fractions, items
            ),
        }
        for name, vectors in ("genre_affinity", genres), ("word_affinity", self.content.words):
            tokens = vectors.indptr, vectors.indices, vectors.data, vectors.shape[1]
            columns[name] = kernels.sum_token_cosines(*history, normalized_weights, *tokens, items)
        return columns

    def _compute_manifold_features(
        self, histories: Ratings, weightings: Columns, items: Ints
    ) -> Columns:
        rank = len(self.graph.eigenvalues)
        filters = {
            "low_pass_narrow": ("uniform", rank // 16 + 1),
            "low_pass_medium": ("uniform", (rank + 3) // 4),
            "low_pass_wide": ("uniform", rank),
            "low_pass_favorite": ("favorite", rank),
            "low_pass_recent": ("recent", rank),
        }
        weights = np.array([weightings[weighting] for weighting, _ in filters.values()])
        cutoffs = np.array([cutoff for _, cutoff in filters.values()])
        smoothed = kernels.apply_low_pass(
            histories.indptr, histories.item, weights, cutoffs, self.graph.eigenvectors,
            self.item_scales, items,
        )  # fmt: skip
        return dict(zip(filters, np.arcsinh(smoothed).swapaxes(0, 1), strict=True))

    def _compute_rating_features(self, user_factors: Floats, items: Ints) -> Columns:
        posterior = self.posterior
        if posterior is None:
            return {}
        item_factors = posterior.item_factors.take(items, axis=0)
        margin = (user_factors[:, None].astype(np.float32) @ item_factors.mT)[:, 0]
        margin += posterior.item_means[items] - self.ratings.liked_from
        log_sigmoid = -np.log1p(np.exp(np.minimum(margin * (-2 / posterior.std), 30)))
        return {"like_log_probability": log_sigmoid}


def weight_by_recency(weights: Floats, ages: Floats) -> Floats:
    """Return the pair weights for retrieval, which decay to a quarter of `weights` with age."""
    return weights * (0.25 + 0.75 / (1 + ages / 2)).astype(np.float32)


def _select_weightings(weightings: Columns, prefix: str) -> Columns:
    """Return the weightings for which `FEATURES` has a feature with that prefix."""
    return {
        name: values for name, values in weightings.items() if f"{prefix}_{name}" in FEATURE_INDEX
    }


def _stack_features(columns: Columns, items: Ints, feature_count: int) -> Floats:
    """Return an array in `FEATURES` order. A feature that is not in `columns` is 0."""
    features = np.zeros((len(items), feature_count, items.shape[1]), np.float32)
    for name, values in columns.items():
        features[:, FEATURE_INDEX[name]] = values
    log_rows = np.flatnonzero(LOG_SCALES[:feature_count])
    features[:, log_rows] = np.log(features[:, log_rows] / LOG_SCALES[log_rows, None] + 1)
    return features
