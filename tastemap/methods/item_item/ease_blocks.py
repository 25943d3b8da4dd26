"""Approximate EASE for large catalogues: dense solves on overlapping blocks of items.

An item's weights are concentrated on its neighbours in the item graph. So each group of nearby
items is regressed on a block of itself and its most strongly connected items, and only the largest
weights are kept. The inverse is symmetric, so each entry also fills in its transpose, which the
other item's block may not contain.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, vstack

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import map_blocks
from tastemap.methods.linalg.item_products import (
    gather_submatrix,
    multiply_dense,
    replace_rows,
    scale_matrix,
)
from tastemap.methods.linalg.item_svd import compute_item_svd
from tastemap.methods.linalg.svd import pad_rows
from tastemap.methods.rows import normalize_rows

BLOCK_SIZE = 1024
BLOCK_TO_GROUP_RATIO = 4
"""A block's items outside the group are only predictors."""
WEIGHTS_PER_ITEM = 300
GROUPING_RANK = 64
DEGREE_DAMPING = 5.0


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """Stores a sparse approximation of the weights B, and the diagonal of the inverse P."""

    weights: Sparse
    diagonal: Floats

    @classmethod
    def fit(cls, user_items: Sparse, penalty: float, max_size: int) -> BlockSolution:
        empty = cls(csr_array((0, 0), dtype=np.float32), np.empty(0, np.float32))
        return empty.solve_items(user_items, np.arange(user_items.shape[1]), penalty, max_size)

    def compute_scores(self, histories: Sparse) -> Floats:
        return multiply_dense(histories, self.weights)

    def compute_item_weights(self, history: Ints, items: Ints) -> Floats:
        return gather_submatrix(self.weights, history, items).T

    def solve_items(
        self, user_items: Sparse, items: Ints, penalty: float, max_size: int
    ) -> BlockSolution:
        """Return a copy with the weights of `items` solved, in blocks of at most `max_size`."""
        item_count = user_items.shape[1]
        block_size = min(max_size, BLOCK_SIZE, item_count)
        item_users = user_items.T.tocsr()
        item_scales = (np.diff(item_users.indptr) + DEGREE_DAMPING) ** -0.5
        user_scales = (np.diff(user_items.indptr) + DEGREE_DAMPING) ** -0.5
        graph = scale_matrix(item_users, item_scales, user_scales)
        groups = _group_items(graph, items, max(block_size // BLOCK_TO_GROUP_RATIO, 1))
        diagonal = pad_rows(self.diagonal, item_count)

        def solve_group(group_slice: slice) -> Sparse:
            (group,) = groups[group_slice]
            affinity = graph @ graph[group].sum(axis=0)
            affinity[group] = np.inf
            block = np.argpartition(-affinity, block_size - 1)[:block_size]
            block = np.sort(block).astype(np.int32)
            inverse_rows, diagonal[group] = _invert_block(item_users, block, group, penalty)
            return inverse_rows

        solved_rows = vstack(map_blocks(solve_group, len(groups), 1), format="csr")
        empty = csr_array((item_count, item_count), dtype=np.float32)
        inverse = replace_rows(empty, np.concatenate(groups), solved_rows)
        inverse = _fill_missing(inverse.T.tocsr(), inverse)
        weights = scale_matrix(inverse, column_scales=-1 / diagonal)
        old_weights = self.weights.copy()
        old_weights.resize(weights.shape)
        return BlockSolution(_fill_missing(weights, old_weights), diagonal)


def _group_items(item_users: Sparse, items: Ints, max_size: int) -> list[Ints]:
    """Partition `items` into groups of nearby items, by recursive spectral bisection."""
    if len(items) <= max_size:
        return [items]
    singular_values, vectors = compute_item_svd(
        item_users.T, GROUPING_RANK, oversampling=0, iterations=6
    )
    points = normalize_rows(vectors * singular_values**2)

    def split_group(group: Ints) -> list[Ints]:
        group_count = -(-len(group) // max_size)
        if group_count == 1:
            return [group]
        centered = points[group] - points[group].mean(axis=0)
        cut = len(group) * (group_count // 2) // group_count
        principal_axis = np.linalg.eigh(centered.T @ centered)[1][:, -1]
        order = np.argsort(centered @ principal_axis)
        for _ in range(3):  # 2-means with fixed cluster sizes
            order = np.argsort(centered @ centered[order[cut:]].mean(axis=0))
        return split_group(group[order[:cut]]) + split_group(group[order[cut:]])

    return split_group(items)


def _invert_block(
    item_users: Sparse, block: Ints, group: Ints, penalty: float
) -> tuple[Sparse, Floats]:
    """Return the largest off-diagonal entries and the diagonal of the inverse's rows `group`."""
    block_users = item_users[block]
    diagonal_index = np.arange(len(group)), np.searchsorted(block, group)
    gram = multiply_dense(block_users, block_users.T.tocsr())
    gram[np.diag_indices_from(gram)] += penalty
    identity_rows = np.zeros((len(group), len(block)), np.float32)
    identity_rows[diagonal_index] = 1
    factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    inverse = cho_solve(factor, identity_rows.T, overwrite_b=True, check_finite=False).T
    diagonal = inverse[diagonal_index]
    inverse[diagonal_index] = 0
    count = min(WEIGHTS_PER_ITEM, len(block))
    columns = np.sort(np.argpartition(-np.abs(inverse), count - 1, axis=1)[:, :count])
    values = np.take_along_axis(inverse, columns, axis=1).ravel()
    indptr = np.arange(0, columns.size + 1, count, dtype=np.int32)
    shape = len(group), item_users.shape[0]
    return csr_array((values, block[columns].ravel(), indptr), shape), diagonal


def _fill_missing(matrix: Sparse, fallback: Sparse) -> Sparse:
    """Return `matrix` with its zero entries taken from `fallback`."""
    if not fallback.nnz:
        return matrix
    return matrix + (fallback - fallback.multiply(matrix.astype(bool)))
