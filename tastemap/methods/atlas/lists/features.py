"""The features of a candidate item."""

from typing import NamedTuple

import numpy as np


class Feature(NamedTuple):
    name: str
    signal: str
    """The group that an ablation removes together."""
    weight: float = 0.0
    """The coefficient in the fixed ranker, to which training adds a correction."""
    log_scale: float = 0.0
    """If positive, the feature is log(1 + value / log_scale)."""
    trainable: bool = True
    next_weight: float = 0.0
    """Added to `weight` in the fixed ranker of the next event."""


# A saved ranker has coefficients for a prefix of `FEATURES`, so reordering needs a migration.
COMMON_FEATURES = (
    Feature("links_uniform", "links", 0.0, 5e-4),
    Feature("links_favorite", "links", 0.05, 5e-4),
    Feature("links_rare", "links", 0.2, 5e-4),
    Feature("links_central", "links", 0.0, 5e-4),
    Feature("links_outlying", "links", 0.0, 5e-4),
    Feature("links_recent", "recency", 0.0, 5e-4),
    Feature("links_latest", "recency", 0.05, 5e-4),
    Feature("sequence_uniform", "sequence", 0.05, 5e-4),
    Feature("sequence_latest", "sequence", 0.0, 5e-4),
    Feature("links_squared", "links", 0.0, 1e-5),
    Feature("linked_fraction", "links", 0.0, 2e-2),
    Feature("neighbor_votes", "nearest users", 0.3, 3e-3),
    Feature("genre_affinity", "content", 0.2, 5e-2),
    Feature("word_affinity", "content", 0.15, 5e-3),
    Feature("low_pass_narrow", "manifold", 0.1),
    Feature("low_pass_medium", "manifold", 0.4),
    Feature("low_pass_wide", "manifold", 0.3),
    Feature("low_pass_favorite", "manifold", 0.1),
    Feature("low_pass_recent", "manifold"),
    Feature("like_log_probability", "predicted rating", 0.7),
    # Single-genre histories are common in requests, but too rare in logs to train on.
    Feature("theme_probability", "content", 3.0, trainable=False),
    Feature("item_popularity", "item", 0.2),
    Feature("item_link_density", "item", -0.2),
    Feature("item_age", "trend", -0.4),
    Feature("item_trend_shortest", "trend", 0.25),
    Feature("item_trend_short", "trend", 0.35),
    Feature("item_trend_long", "trend"),
    Feature("item_trend_longest", "trend"),
    Feature("item_user_degree", "item"),
    Feature("item_embedding_norm", "manifold"),
    Feature("item_like_rate", "predicted rating"),
    Feature("item_repeat_rate", "habits"),
    Feature("habit_in_history", "habits", -1.0),
    Feature("habit_count", "habits", 0.5),
    Feature("habit_amount", "habits"),
    Feature("habit_age", "habits"),
    Feature("habit_count_fast_decay", "habits"),
    Feature("habit_count_slow_decay", "habits", 1.5),
    Feature("history_length", "history"),
    Feature("history_coherence", "history"),
    Feature("history_recency", "recency"),
    Feature("history_item_popularity", "history"),
    Feature("history_item_link_density", "history"),
    Feature("history_item_age", "trend"),
    Feature("history_item_trend_short", "trend"),
    Feature("history_habit_count", "habits"),
    Feature("ease", "ease"),
    Feature("ease_relative", "ease"),
    Feature("graph_filter_relative", "graph filter"),
    Feature("habit_purchased", "habits"),
    Feature("habit_in_cart", "habits"),
    Feature("habit_interval", "interval"),
    Feature("habit_overdue", "interval"),
    Feature("habit_frequency", "interval"),
)
NEXT_EVENT_FEATURES = (
    Feature("forward_last", "direction", 0.0, 1e-3, next_weight=0.1),
    Feature("forward_fast", "direction", 0.0, 1e-3, next_weight=0.1),
    Feature("backward_last", "direction", 0.0, 1e-3),
    Feature("backward_fast", "direction", 0.0, 1e-3),
    Feature("walk_last", "random walk", 0.0, 1e-3),
    Feature("walk_fast", "random walk", 0.0, 1e-3, next_weight=0.3),
    Feature("walk_slow", "random walk", 0.0, 1e-3),
    Feature("walk_session", "random walk", 0.0, 1e-3),
    Feature("embedding_last", "transition embedding"),
    Feature("embedding_fast", "transition embedding", next_weight=1.0),
    Feature("embedding_slow", "transition embedding"),
    Feature("embedding_session", "transition embedding"),
    Feature("links_last", "position", 0.0, 5e-4),
    Feature("links_fast", "position", 0.0, 5e-4, next_weight=0.2),
    Feature("links_session", "position", 0.0, 5e-4),
    Feature("habit_position", "position"),
    Feature("request_in_session", "request"),
    Feature("request_repeats", "request"),
    Feature("request_basket_size", "request"),
    Feature("request_session_size", "request"),
)
FEATURES = COMMON_FEATURES + NEXT_EVENT_FEATURES
FEATURE_INDEX = {feature.name: index for index, feature in enumerate(FEATURES)}
LOG_SCALES = np.array([feature.log_scale for feature in FEATURES], np.float32)
