"""New items in every method's lists: content is their prior, and the method's score the evidence.

Content gives a new item a position in each list. The item keeps the better of that position and
the one that the method gives it, so an event never has to outweigh the prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap._utils.parallel import BLOCK_CELLS
from tastemap.inference.interleaving import Ranking
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.methods.rows import find_dislikes
from tastemap.ratings.events import expand_ranges
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.content.space import ContentSpace
    from tastemap.inference.exposure import Exposure

ESTABLISHED_USER_COUNT = 20
"""The weight of an item's content falls to 0 as its user count rises to this."""
RECENT_FRACTION = 0.05
"""A new item's first event is in this latest fraction of the log."""
MAX_UNDATED_FRACTION = 0.05
"""Of the items with no dated event, the least popular are new, up to this fraction of all."""
SPACING = 5
"""Content gives new items at most every fifth position of a list."""
LIST_FRACTION = 0.03
SIMILAR_FRACTION = 0.1
"""The fraction of all positions that it gives them in users' lists, and among similar items."""
REFERENCE_COUNT = 500
"""A new item's similarity to a profile is compared with those of this many popular items."""
POPULAR_COUNT = 100
MAX_SAMPLE_SIZE = 2_000
RELATED_COUNT = 50
MIN_RELATED_FRACTION = 0.2
"""If new items are this fraction of a history, their neighbours take as much of its list."""
POPULARITY_BONUS = 0.1
"""The most that popularity adds to the similarity of such a neighbour."""
MAX_SOURCES = 3
MIN_SOURCE_SIMILARITY = 0.25
"""The similarity from which a reason calls an item similar to a history item."""

_FIT_LOCK = Lock()


def get_new_items(method: Method[Any]) -> NewItems:
    """Return the new items of `method`. Methods that share their ratings share the result."""
    ratings = method.ratings
    fitted_count = method.fitted_items or len(ratings.items)
    return ratings.get_cached(
        ("new_items", fitted_count), lambda: NewItems.from_method(method, fitted_count)
    )


def set_space_loader(method: Method[Any], load_space: Callable[[], Any]) -> None:
    """Have the content map loaded on first use, instead of fitted."""
    method.ratings.get_cached(_get_loader_key(method), lambda: load_space)


def _get_loader_key(method: Method[Any]) -> tuple[str, int]:
    return "content_space_loader", method.fitted_items or len(method.ratings.items)


@dataclass(frozen=True, eq=False)
class NewItems:
    """Arrays have one entry for each of `items`: the rated items, followed by the unrated ones."""

    ratings: Ratings
    items: Vocabulary
    user_counts: Ints
    is_new: Bools
    is_duplicate: Bools
    """Whether an established item has the same title."""
    load_space: Callable[[], ContentSpace] | None

    @classmethod
    def from_method(cls, method: Method[Any], fitted_count: int) -> NewItems:
        ratings = method.ratings
        items = method.rankable_items
        is_new = np.zeros(len(items), bool)
        is_new[items.get_rows(ratings.catalogue.list_ids())] = True
        if is_new.any():
            is_new[: len(ratings.items)] &= _find_recent_items(method, fitted_count)
        user_counts = np.pad(method.item_counts, (0, len(items) - len(ratings.items)))
        group = method.title_groups.group
        is_duplicate = (group >= 0) & np.isin(group, group[~is_new])
        load_space = ratings.get_cached(_get_loader_key(method), lambda: None)
        # The copy has no cache, so the cached result forms no reference cycle.
        return cls(replace(ratings), items, user_counts, is_new, is_duplicate, load_space)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def rows(self) -> Ints:
        return np.flatnonzero(self.is_new)

    @cached_property
    def space(self) -> ContentSpace:
        """New items' events are not learnt from, so a sale does not move its item's prior."""
        from tastemap.content.space import ContentSpace

        is_established = ~self.is_new[: len(self.ratings.items)]
        with _FIT_LOCK:  # concurrent blocks and requests wait for one fit
            fit_space = partial(ContentSpace.fit, self.ratings, self.items, is_established)
            return self.ratings.get_cached("content_space", self.load_space or fit_space)

    def insert_into_lists(self, scores: Floats, queries: Queries) -> Floats:
        """Return `scores` with the new items, and the neighbours of a history's new items.

        `scores` has a column for each of `items`, with -inf for those that a list must omit. An
        unrated item's score is otherwise ignored.
        """
        histories = queries.all_histories
        weights = (~find_dislikes(histories, self.ratings)).astype(np.float32)
        totals = histories.sum_by_user(weights)
        weights /= np.maximum(totals, 1)[histories.user]
        item_weights = histories.indptr.astype(np.int64), histories.item, weights
        if not totals.all():  # an empty history gets the profile of the most popular items
            is_empty = csr_array((totals == 0)[:, None], dtype=np.float32)
            matrix = self._to_matrix(histories, weights) + is_empty @ self._popular_profile
            item_weights = _get_arrays(matrix)

        result = scores.astype(np.float64)
        has_changed = self._insert_neighbors(result, histories, weights, queries.in_session)
        # The original scores are float32, which sorts twice as fast.
        ranking = Ranking.from_scores(
            (result if has_changed else scores)[:, : len(self.ratings.items)]
        )
        positions = self._list_exposure.compute_positions(item_weights)
        is_listable = scores[:, self.rows] > -np.inf
        self._apply_priors(result, positions, ranking, is_listable, is_personal=totals > 0)
        return result

    def compute_similarities(self, method: Method[Any], items: Ints) -> Floats:
        """Return `method.compute_item_similarity` for any of `self.items`, over all of them."""
        rated_count = len(self.ratings.items)
        scores = np.full((len(items), len(self.items)), -np.inf)
        if (is_rated := items < rated_count).any():
            scores[is_rated, :rated_count] = method.compute_item_similarity(items[is_rated])
        has_content = self._has_content[items]
        new_rows = np.flatnonzero(self.is_new[items] & has_content)
        evidence = np.maximum(scores[new_rows], 0)
        evidence[np.arange(len(new_rows)), items[new_rows]] = 0

        positions = self._similar_exposure.compute_positions(
            _get_arrays(self._to_indicators(items))
        )
        ranking = Ranking.from_scores(scores[:, :rated_count])
        is_listable = (self.rows != items[:, None]) & self._has_content[self.rows]
        self._apply_priors(scores, positions, ranking, is_listable & is_rated[:, None], has_content)
        if len(new_rows):
            indicators = _get_arrays(self._to_indicators(items[new_rows]))
            content = self.space.compute_similarities(indicators, self.space)
            evidence /= evidence.max(axis=1, keepdims=True) + 1e-12
            weights = self._prior_weights[items[new_rows], None]
            blend = weights * content + (1 - weights) * evidence
            scores[new_rows] = np.where(blend != 0, blend, -np.inf)
        return scores

    def find_sources(self, histories: Ratings, pairs: Pairs) -> dict[int, Ints]:
        """Return the most similar history items, by the index of each entry that has any.

        Only an entry that is a new item, or a history item that is one, is explained by content.
        """
        starts = histories.indptr[pairs.user]
        entry, pair = expand_ranges(starts, histories.user_counts[pairs.user])
        item = pairs.item[entry]
        source = histories.item[pair]
        mask = self.is_new[item] | self.is_new[source]
        mask &= ~find_dislikes(histories, self.ratings)[pair] & (item != source)
        if not mask.any():
            return {}
        entry, source = entry[mask], source[mask]
        similarities = self.space.compute_paired_similarities(item[mask], source)
        matches = np.flatnonzero(similarities >= MIN_SOURCE_SIMILARITY)
        matches = matches[np.lexsort((-similarities[matches], entry[matches]))]
        entries, starts = np.unique(entry[matches], return_index=True)
        sources = np.split(source[matches], starts)[1:]
        return {int(i): rows[:MAX_SOURCES] for i, rows in zip(entries, sources, strict=True)}

    def _apply_priors(
        self,
        scores: Floats,
        positions: Floats,
        ranking: Ranking,
        is_listable: Bools,
        is_personal: Bools,
    ) -> None:
        """Raise each new item's score to that of its position, where `is_listable`.

        In a row that is not `is_personal`, the positions only order them after the rated items.
        """
        positions /= self._lifts
        is_promoted = is_personal[:, None] & (self._has_content & ~self.is_duplicate)[self.rows]
        last_position = positions.max(axis=1, keepdims=True) + len(self.items)
        positions += np.where(is_listable, ~is_promoted, 2) * last_position

        order = np.argsort(positions, axis=1)
        new_counts = np.arange(1, len(self) + 1)
        positions = np.maximum(np.take_along_axis(positions, order, 1), SPACING * new_counts)
        preceding_counts = np.maximum.accumulate(positions.astype(np.intp) - new_counts, axis=1)
        priors = np.empty(positions.shape)
        np.put_along_axis(
            priors, order, ranking.compute_inserted_scores(preceding_counts, 1e-13), axis=1
        )
        scores[:, len(self.ratings.items) :] = -np.inf
        scores[:, self.rows] = np.fmax(scores[:, self.rows], np.where(is_listable, priors, -np.inf))

    def _insert_neighbors(
        self, scores: Floats, histories: Ratings, weights: Floats, in_session: bool
    ) -> bool:
        """Raise the neighbours of each history's new items, and return whether there are any.

        They take the fraction of the list that the method knows nothing about.
        """
        novelty = self.is_new[histories.item] / np.maximum(self.user_counts[histories.item], 1)
        if not novelty.any():
            return False
        fractions = histories.sum_by_user(weights * novelty)
        if in_session:  # the latest event, or the cart, counts as half of the history
            latest_times = np.full(len(fractions), -np.inf)
            np.fmax.at(latest_times, histories.user, histories.time)
            latest = weights * (histories.time == latest_times[histories.user])
            latest /= np.maximum(histories.sum_by_user(latest), 1e-9)[histories.user]
            fractions = np.maximum(fractions, histories.sum_by_user(latest * novelty) / 2)
            weights = weights + latest
        users = np.flatnonzero(fractions >= MIN_RELATED_FRACTION)
        if not len(users):
            return False
        item_weights = _get_arrays(self._to_matrix(histories, weights * novelty)[users])
        similarities = self.space.compute_similarities(item_weights, self.space)
        is_related = (similarities > 0) & ~self.is_new & (scores[users] > -np.inf)
        similarities = np.where(is_related, similarities + self._popularity_bonus, -np.inf)
        neighbors = np.argsort(-similarities, axis=1)[:, :RELATED_COUNT]
        gaps = 1 / np.minimum(fractions[users, None] + 1e-6, 1) - 1
        preceding_counts = (np.arange(neighbors.shape[1]) * gaps).astype(np.intp)
        ranking = Ranking.from_scores(scores[users, : len(self.ratings.items)])
        inserted = ranking.compute_inserted_scores(preceding_counts, 1e-6)
        inserted[~np.take_along_axis(is_related, neighbors, 1)] = -np.inf
        cells = users[:, None], neighbors
        scores[cells] = np.maximum(scores[cells], inserted)
        return True

    def _to_matrix(self, histories: Ratings, values: Floats | Bools) -> Sparse:
        arrays = values.astype(np.float32), histories.item, histories.indptr
        return csr_array(arrays, (len(histories.users), len(self.items)), copy=True)

    def _to_indicators(self, rows: Ints) -> Sparse:
        arrays = np.ones(len(rows), np.float32), rows, np.arange(len(rows) + 1)
        return csr_array(arrays, (len(rows), len(self.items)))

    @cached_property
    def _has_content(self) -> Bools:
        return np.asarray(np.diff(self.space.features.indptr) > 0)

    @cached_property
    def _prior_weights(self) -> Floats:
        return np.asarray(np.maximum(1 - self.user_counts / ESTABLISHED_USER_COUNT, 0) ** 2)

    @cached_property
    def _lifts(self) -> Floats:
        """1 without users. It rises for the first few, and then falls to 0 with the prior."""
        return np.asarray((np.sqrt(1 + self.user_counts) * self._prior_weights)[self.rows])

    @cached_property
    def _popularity_bonus(self) -> Floats:
        log_counts = np.log1p(self.user_counts, dtype=np.float32)
        return np.asarray(POPULARITY_BONUS * log_counts / log_counts.max())

    @cached_property
    def _list_exposure(self) -> Exposure:
        histories = self.ratings.take_users(self._sample_rows(self.ratings.users))
        weights = ~find_dislikes(histories, self.ratings) & ~self.is_new[histories.item]
        return self._calibrate_exposure(self._to_matrix(histories, weights), LIST_FRACTION)

    @cached_property
    def _similar_exposure(self) -> Exposure:
        sample = self._to_indicators(self._sample_rows(self.items))
        return self._calibrate_exposure(sample, SIMILAR_FRACTION)

    def _sample_rows(self, ids: Vocabulary) -> Ints:
        """Select by a hash of the id, so that the sample is stable while the data grows."""
        size = np.clip(BLOCK_CELLS // (len(self) + REFERENCE_COUNT), 50, MAX_SAMPLE_SIZE)
        return np.sort(np.argsort(pd.util.hash_array(ids.ids, categorize=False))[:size])

    def _calibrate_exposure(self, sample: Sparse, fraction: float) -> Exposure:
        from tastemap.inference.exposure import Exposure

        return Exposure.calibrate(self.space, self.rows, self._references, sample, fraction)

    @cached_property
    def _references(self) -> Ints:
        established = np.flatnonzero(~self.is_new)
        order = np.argsort(-self.user_counts[established], kind="stable")
        return established[order[:REFERENCE_COUNT]]

    @cached_property
    def _popular_profile(self) -> Sparse:
        rows = self._references[:POPULAR_COUNT]
        arrays = self.user_counts[rows].astype(np.float32), rows, [0, len(rows)]
        return csr_array(arrays, (1, len(self.items)))


def _get_arrays(matrix: Sparse) -> tuple[Ints, Ints, Floats]:
    """The import of the kernels waits, so that a stored list needs no Numba."""
    from tastemap.methods.linalg.item_products import get_csr_arrays

    return get_csr_arrays(matrix)


def _find_recent_items(method: Method[Any], fitted_count: int) -> Bools:
    """Return a mask of the rated items that have few users and that arrived lately."""
    ratings = method.ratings
    counts = method.item_counts
    is_rare = counts < ESTABLISHED_USER_COUNT
    is_recent = (np.arange(len(counts)) >= fitted_count) | (counts == 0)
    first_times = np.full(len(counts), np.nan)
    if ratings.has_times:
        events = ratings.events
        indices = np.flatnonzero(is_rare[ratings.item][events.pair])
        np.fmin.at(first_times, ratings.item[events.pair[indices]], events.time[indices])
        if method.population:
            first_times = np.fmin(first_times, method.population.first_times)
        times = events.time[~np.isnan(events.time)]
        is_recent |= first_times >= np.quantile(times, 1 - RECENT_FRACTION, method="higher")
    is_undated = is_rare & np.isnan(first_times)
    cumulative_counts = np.bincount(counts[is_undated], minlength=ESTABLISHED_USER_COUNT).cumsum()
    count_limit = np.searchsorted(cumulative_counts, MAX_UNDATED_FRACTION * len(counts), "right")
    return np.asarray(is_rare & (is_recent | (is_undated & (counts < count_limit))))
