"""From a method's scores to top-N lists."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.inference.new_items import get_new_items
from tastemap.methods.base import Method, Queries
from tastemap.methods.rows import find_dislikes
from tastemap.plugins.fitting import compute_scores
from tastemap.ratings.events import expand_ranges


def find_top_items(
    method: Method[Any],
    queries: Queries,
    n: int,
    allowed: Bools | None = None,
    excluded: Sparse | None = None,
    serving: bool = False,
    omit_purchases: bool = False,
) -> tuple[Ints, Floats]:
    """Return each query's top `n` allowed items and their scores. Short lists are padded with -1.

    The other arguments are those of `compute_masked_scores`.
    """

    def score_block(rows: slice) -> Floats:
        return compute_masked_scores(method, queries.take(rows), excluded, serving, omit_purchases)

    width = len(method.rankable_items if serving else method.ratings.items)
    return _rank_in_blocks(method, score_block, (len(queries), width), n, allowed, serving)


def compute_masked_scores(
    method: Method[Any],
    queries: Queries,
    excluded: Sparse | None,
    serving: bool,
    omit_purchases: bool,
) -> Floats:
    """Return each query's item scores, with -inf for the items that its list omits.

    History items are omitted. If `queries.ratings.repeats`, only the disliked ones are and, with
    `omit_purchases`, the purchased ones. `excluded` has a row of further items to omit for each
    training user.

    `serving` adds the new items and treats items with one title as one item. An evaluation
    must not set it, because the catalogue may list items from after its cut-off.
    """
    scores = compute_scores(method, queries)
    if serving and (unrated_count := len(method.rankable_items) - scores.shape[1]):
        scores = np.pad(scores, ((0, 0), (0, unrated_count)))
    histories = queries.all_histories
    omitted: Bools | slice = slice(None)
    if histories.repeats:
        omitted = find_dislikes(histories, method.ratings) | (
            omit_purchases and histories.purchased
        )
    scores[histories.user[omitted], histories.item[omitted]] = -np.inf
    if serving:
        method.title_groups.mask_same_titles(
            scores, histories.user[omitted], histories.item[omitted]
        )
    if excluded is not None:
        train_queries = np.flatnonzero(queries.user_indices >= 0)
        users = queries.user_indices[train_queries]
        starts = excluded.indptr[users]
        row, entries = expand_ranges(starts, excluded.indptr[users + 1] - starts)
        scores[train_queries[row], excluded.indices[entries]] = -np.inf
    if serving and (new_items := get_new_items(method)):
        return new_items.insert_into_lists(scores, queries)
    return scores


def find_nearest_items(
    method: Method[Any],
    items: Ints,
    n: int,
    allowed: Bools | None = None,
    compute_similarity: Callable[[Ints], Floats] | None = None,
) -> tuple[Ints, Floats]:
    """Return each item's most similar allowed items of other titles, and their scores.

    `compute_similarity` replaces the method's own similarity.
    """
    if compute_similarity is None and (new_items := get_new_items(method)):
        compute_similarity = partial(new_items.compute_similarities, method)

    def score_block(rows: slice) -> Floats:
        scores = (compute_similarity or method.compute_item_similarity)(items[rows])
        scores[np.arange(len(scores)), items[rows]] = -np.inf
        method.title_groups.mask_same_titles(scores, np.arange(len(scores)), items[rows])
        return scores

    shape = len(items), len(method.rankable_items)
    return _rank_in_blocks(method, score_block, shape, n, allowed, distinct_titles=True)


def _rank_in_blocks(
    method: Method[Any],
    score_block: Callable[[slice], Floats],
    shape: tuple[int, int],
    n: int,
    allowed: Bools | None,
    distinct_titles: bool,
) -> tuple[Ints, Floats]:
    row_count, width = shape
    popularity_rank = method.popularity_rank
    if width > len(popularity_rank):
        popularity_rank = np.append(popularity_rank, np.arange(len(popularity_rank), width))
    n = min(n, width)
    if not row_count:
        return np.empty((0, n), dtype=np.intp), np.empty((0, n))
    penalty = None if allowed is None else np.where(allowed, np.float32(0), np.float32(-np.inf))

    def rank_block(rows: slice) -> tuple[Ints, Floats]:
        scores = score_block(rows)
        if penalty is not None:
            scores += penalty
        if distinct_titles:
            method.title_groups.mask_duplicates(scores, popularity_rank)
        return _select_top(scores, n, popularity_rank)

    results = map_blocks(rank_block, row_count, BLOCK_CELLS // width)
    items, scores = (np.concatenate(column) for column in zip(*results, strict=True))
    return np.where(scores > -np.inf, items, -1), scores.astype(np.float64)


def _select_top(scores: Floats, n: int, popularity_rank: Ints) -> tuple[Ints, Floats]:
    """Return each row's top `n` columns and scores. Ties go to the more popular item."""
    rows = np.arange(len(scores))[:, None]
    # One extra column reveals a tie across the cut-off.
    items = _partition_top(scores, min(n + 1, scores.shape[1]))
    items = items[rows, np.lexsort((popularity_rank[items], -scores[rows, items]))]
    top = scores[rows, items]
    if items.shape[1] > n:
        for row in np.flatnonzero((top[:, n] == top[:, n - 1]) & (top[:, n] > -np.inf)):
            tied_items = np.flatnonzero(scores[row] == top[row, n])
            slots = np.flatnonzero(top[row] == top[row, n])
            order = np.argpartition(popularity_rank[tied_items], len(slots) - 1)
            tied_items = tied_items[order[: len(slots)]]
            items[row, slots] = tied_items[np.argsort(popularity_rank[tied_items])]
    return items[:, :n], top[:, :n]


def _partition_top(scores: Floats, n: int) -> Ints:
    """Return the columns of each row's `n` highest scores, unsorted."""
    row_count, width = scores.shape
    group_size = isqrt(width // n)
    if group_size < 4 or scores.size < 10_000:
        return np.argpartition(scores, -n)[:, -n:]
    # The top n lie in the n column groups with the highest maxima, which one pass finds.
    group_count = width // group_size
    grouped_width = group_size * group_count
    maxima = scores[:, :grouped_width].reshape(row_count, group_size, group_count).max(axis=1)
    top_groups = np.argpartition(maxima, -n)[:, -n:, None] + group_count * np.arange(group_size)
    ungrouped = np.tile(np.arange(grouped_width, width), (row_count, 1))
    columns = np.hstack([top_groups.reshape(row_count, -1), ungrouped])
    rows = np.arange(row_count)[:, None]
    return np.asarray(columns[rows, np.argpartition(scores[rows, columns], -n)[:, -n:]])
