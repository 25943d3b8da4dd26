"""Each item's strongest links to other items, counted from the users that they share."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import kernel, map_blocks
from tastemap.methods.linalg.item_products import select_largest
from tastemap.ratings.table import Ratings

LINK_COUNT = 200
SHRINKAGE = 4.0
"""Added to the items' degrees, so that a few shared users do not make a strong link."""
USER_EXPONENT = 0.5
"""Each user is weighted by degree ** -USER_EXPONENT."""
SEQUENCE_WINDOW = 10
"""Two items are in sequence when fewer than this many positions apart in a user's history."""
MAX_HISTORY = 1_000
"""A longer history is sampled down to about this length, since its cost is quadratic."""


def compute_links(ratings: Ratings, weights: Floats) -> tuple[Ints, Floats, Floats]:
    """Return the `neighbors`, `cosine` and `sequence` of an `ItemGraph`."""
    matrix = ratings.matrix(weights)
    time = ratings.time
    item_count = len(ratings.items)
    if ratings.user_counts.max() > MAX_HISTORY:
        keep_rates = (MAX_HISTORY / np.maximum(ratings.user_counts, 1)).astype(np.float32)
        mask = np.random.default_rng(0).random(len(ratings), np.float32) < keep_rates[ratings.user]
        indptr = ratings.indptr - np.searchsorted(np.flatnonzero(~mask), ratings.indptr)
        matrix = csr_array(
            (weights[mask], ratings.item[mask], indptr.astype(np.int32)), ratings.shape
        )
        time = time[mask]
    user_weights = (matrix.sum(axis=1) + 1) ** -USER_EXPONENT
    norms = matrix.T @ user_weights
    scales = (norms + SHRINKAGE * norms.sum() / matrix.nnz) ** -0.5
    order = np.arange(matrix.nnz, dtype=np.int32)
    ranks = np.full(matrix.nnz, np.nan, np.float32)
    if ratings.has_times:
        sort_users = partial(_sort_histories, matrix.indptr, time, order, ranks)
        map_blocks(lambda rows: sort_users(rows.start, rows.stop), len(ratings.users), 4_096)
    indptr = matrix.indptr
    items = matrix.indices[order]
    histories = indptr, items, matrix.data[order], ranks, user_weights
    del matrix, time, order
    pairs = np.arange(len(ranks), dtype=np.int32), items, indptr
    by_item = csr_array(pairs, ratings.shape).tocsc()
    sequence_scales = ((np.diff(by_item.indptr) + 3) ** -0.5 / 3).astype(np.float32)

    neighbors = np.full((item_count, min(LINK_COUNT, item_count)), -1, np.int32)
    cosine, sequence = np.zeros((2, *neighbors.shape), np.float32)

    def link_block(rows: slice) -> None:
        _find_strongest_links(
            rows.start, by_item.indptr, by_item.indices, by_item.data, *histories,
            scales, sequence_scales, neighbors[rows], cosine[rows], sequence[rows],
        )  # fmt: skip

    map_blocks(link_block, item_count, 512)
    return neighbors, cosine, sequence


@kernel
def _sort_histories(
    indptr: Ints, time: Floats, order: Ints, ranks: Floats, start: int, stop: int
) -> None:
    """Write the `order` that sorts each history by time, undated last, and the sorted `ranks`.

    Simultaneous pairs, such as a basket, get their mean rank.
    """
    for user in range(start, stop):
        first = indptr[user]
        times = time[first : indptr[user + 1]]
        last = first + len(times)
        for pair, moment in enumerate(times):
            earlier_count = tie_count = 0
            for other in range(len(times)):
                earlier_count += times[other] < moment
                tie_count += times[other] == moment
            if not tie_count:
                last -= 1
                order[last] = first + pair
                continue
            index = first + earlier_count
            while not np.isnan(ranks[index]):
                index += 1
            order[index] = first + pair
            ranks[index] = earlier_count + tie_count / 2


@kernel
def _find_strongest_links(
    first_item: int,
    item_indptr: Ints,
    item_users: Ints,
    item_pairs: Ints,
    indptr: Ints,
    items: Ints,
    weights: Floats,
    ranks: Floats,
    user_weights: Floats,
    scales: Floats,
    sequence_scales: Floats,
    neighbors: Ints,
    cosine: Floats,
    sequence: Floats,
) -> None:
    """Compute X'X and the sequence counts row by row, keeping the largest sums of the two."""
    sums = np.zeros(len(scales), np.float32)
    sequence_sums = np.zeros_like(sums)
    strengths = np.empty_like(sums)
    touched = np.empty(len(scales) + 1, np.uint32)
    for row in range(len(neighbors)):
        item = first_item + row
        count = 0
        for index in range(item_indptr[item], item_indptr[item + 1]):
            user = item_users[index]
            source_pair = item_pairs[index]
            first = indptr[user]
            last = indptr[user + 1]
            weight = weights[source_pair] * user_weights[user]
            for pair in range(np.uint32(first), np.uint32(last)):
                touched[np.uint32(count)] = other = np.uint32(items[pair])
                count += sums[other] == 0
                sums[other] += weight * weights[pair]
            for end, step in (first - 1, -1), (last + 0, 1):
                for near in range(source_pair + step, end, step):
                    gap = abs(ranks[np.uint32(near)] - ranks[source_pair]) / np.float32(
                        SEQUENCE_WINDOW
                    )
                    if not gap < 1:
                        break
                    sequence_sums[np.uint32(items[np.uint32(near)])] += np.float32(1) - gap
        sums[item] = 0
        for index in range(count):
            other = touched[index]
            sums[other] *= scales[item] * scales[other]
            sequence_sums[other] *= sequence_scales[item] * sequence_scales[other]
            strengths[index] = sums[other] + sequence_sums[other]
        for link, index in enumerate(select_largest(strengths[:count], neighbors.shape[1])):
            neighbors[row, link] = other = touched[index]
            cosine[row, link] = sums[other]
            sequence[row, link] = sequence_sums[other]
        for index in range(count):
            sums[touched[index]] = sequence_sums[touched[index]] = 0
