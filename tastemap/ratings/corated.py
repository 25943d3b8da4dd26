"""The number of items that two users have both rated."""

import numpy as np

from tastemap._utils.arrays import Ints
from tastemap._utils.parallel import kernel, map_blocks
from tastemap.ratings.table import Ratings


def count_corated_items(ratings: Ratings, neighbors: Ints) -> Ints:
    """Count the items that each user shares with each user in their row of `neighbors`."""
    neighbors = neighbors.astype(np.int32)
    counts = np.zeros(neighbors.shape, dtype=np.int32)
    matrix = ratings.indptr, ratings.item, len(ratings.items)
    map_blocks(
        lambda block: _count_block(*matrix, block.start, neighbors[block], counts[block]),
        len(neighbors),
        2048,
    )
    return counts


@kernel
def _count_block(
    indptr: Ints, item: Ints, item_count: int, first_user: int, neighbors: Ints, counts: Ints
) -> None:
    last_rater = np.full(item_count, -1, dtype=np.int32)
    for row in range(len(neighbors)):
        for index in range(indptr[first_user + row], indptr[first_user + row + 1]):
            last_rater[item[index]] = row
        for column in range(neighbors.shape[1]):
            neighbor = neighbors[row, column]
            count = 0
            for index in range(np.uint32(indptr[neighbor]), np.uint32(indptr[neighbor + 1])):
                count += last_rater[np.uint32(item[index])] == row
            counts[row, column] = count
