"""The reason for each list entry: a phrase, and the history titles that complete it."""

from typing import Any

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.methods.atlas.lists.activity import PERIOD_COUNT, Activity
from tastemap.methods.atlas.lists.content import Content
from tastemap.methods.atlas.lists.kernels import find_strongest_sources
from tastemap.methods.atlas.lists.signals import Signals, weight_by_recency
from tastemap.methods.base import GENERIC_REASON
from tastemap.methods.popularity import compute_influence, find_popular_items
from tastemap.ratings.events import expand_ranges
from tastemap.ratings.table import Ratings

MAX_SOURCES = 3
RISING_RATIO = 2.0
"""A rising item's fraction of the latest period's likes is this multiple of its earlier one."""
RISING_Z_SCORE = 3.0
"""The increase must also be this many Poisson standard deviations."""
MIN_CONTENT_COSINE = 0.25
"""The content similarity from which an item is called similar to a history item."""


class Explainer:
    def __init__(self, signals: Signals, content: Content) -> None:
        self.signals = signals
        self.content = content
        ratings = signals.ratings
        self.titles = np.array([*map(ratings.catalogue.get_title, ratings.items)], object)
        self.phrases = np.full(len(ratings.items), None, object)
        if signals.activity.forward:
            is_popular, is_rising = _classify_trends(ratings, signals.activity)
            self.phrases[is_popular] = "Popular lately"
            self.phrases[is_rising] = "Rising lately"
        else:
            self.phrases[find_popular_items(signals.activity.likes)] = "Popular"

    def explain_entries(self, histories: Ratings, user: Ints, item: Ints) -> dict[str, Any]:
        """Explain entries sorted by `user`: by links, else by popularity, else by content."""
        graph = self.signals.graph
        ages = self.signals.activity.compute_ages(histories.time)
        weights = weight_by_recency(self.signals.compute_weights(histories), ages)
        sources = find_strongest_sources(
            histories.indptr, histories.item, weights, graph.neighbors, graph.cosine,
            np.searchsorted(user, np.arange(len(histories.users) + 1)), item, MAX_SOURCES,
        )  # fmt: skip
        reason = self.phrases[item]
        is_linked = sources[:, 0] >= 0
        is_rising = reason[is_linked] == "Rising lately"
        reason[is_linked] = np.where(is_rising, "Rising lately, and because", "Because")
        rows = np.flatnonzero([phrase is None for phrase in reason])
        if len(rows):
            sources[rows] = self._find_similar_sources(histories, weights, user[rows], item[rows])
            reason[rows] = np.where(sources[rows, 0] >= 0, "Similar to", GENERIC_REASON)
        titles = np.append(self.titles[histories.item], np.array([None]))[sources].tolist()
        because = ([title for title in row if title is not None] for row in titles)
        return {"because": np.fromiter(because, object, len(titles)), "reason": reason}

    def _find_similar_sources(
        self, histories: Ratings, weights: Floats, user: Ints, item: Ints
    ) -> Ints:
        """Return each entry's most similar history pairs by content, padded with -1."""
        entry, pair = expand_ranges(histories.indptr[user], histories.user_counts[user])
        cosines = self.content.compute_paired_cosines(item[entry], histories.item[pair])
        matches = np.flatnonzero((cosines >= MIN_CONTENT_COSINE) & (weights[pair] > 0))
        matches = matches[np.lexsort((-cosines[matches], entry[matches]))]
        entry = entry[matches]
        rank = np.arange(len(entry)) - np.searchsorted(entry, entry)
        is_top = rank < MAX_SOURCES
        sources = np.full((len(item), MAX_SOURCES), -1, np.int32)
        sources[entry[is_top], rank[is_top]] = pair[matches[is_top]]
        return sources


def _classify_trends(ratings: Ratings, activity: Activity) -> tuple[Bools, Bools]:
    """Return masks of the recently popular items and of the rising items.

    A pair counts once in each period in which it has an event. Counting only its latest event
    would make every item with repeat purchases appear to rise.
    """
    events = ratings.events
    times = np.nan_to_num(ratings.mask_stray_times(events.time), nan=-np.inf)
    periods = np.minimum(activity.compute_ages(times), PERIOD_COUNT - 1).astype(np.uint32)
    period_bits = np.zeros(len(ratings), np.uint32)  # bit 0 is the latest period
    np.bitwise_or.at(period_bits, events.pair, np.uint32(1) << periods)
    weights = ratings.liked * compute_influence(ratings).user_weights[ratings.user]
    latest = ratings.sum_by_item(weights * (period_bits & 1))
    previous = ratings.sum_by_item(weights * (period_bits >> 1 & 1))
    older = ratings.sum_by_item(weights * np.bitwise_count(period_bits >> 1))

    expected = older * latest.sum() / max(older.sum(), 1)
    is_rising = latest >= RISING_RATIO * expected
    is_rising &= latest - expected > RISING_Z_SCORE * np.sqrt(expected + 1)
    is_rising &= latest * previous.sum() >= previous * latest.sum()
    is_rising &= latest >= np.quantile(latest, 0.9)
    recent = latest + previous
    return find_popular_items(recent) & (recent > 1), is_rising
