"""The closed-form solution of EASE, in primal and dual form, each with an exact update.

With P = (X'X + λI)⁻¹, the weights are B = I - P / diag(P). `compute_scores` returns histories @ B,
and `compute_item_weights` returns B[history, items] transposed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks, split_blocks
from tastemap.methods.linalg.item_products import multiply_dense

UPDATE_BATCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class PrimalSolution:
    """Stores the item-item inverse P."""

    inverse: Floats

    @classmethod
    def fit(cls, user_items: Sparse, penalty: float) -> PrimalSolution:
        return cls(_invert_gram(multiply_dense(user_items.T.tocsr(), user_items), penalty))

    def compute_scores(self, histories: Sparse) -> Floats:
        scores = histories @ self.inverse
        scores /= -np.diag(self.inverse)
        scores[histories.tocoo().coords] += histories.data
        return np.asarray(scores)

    def compute_item_weights(self, history: Ints, items: Ints) -> Floats:
        inverse = self.inverse[np.ix_(items, history)]
        return np.asarray((items[:, None] == history) - inverse / self.inverse[items, items, None])

    def replace_users(self, old_rows: Sparse, new_rows: Sparse, penalty: float) -> PrimalSolution:
        """Add `new_rows` to X and remove `old_rows`, by the Woodbury identity."""
        old_count = len(self.inverse)
        inverse = np.eye(new_rows.shape[1], dtype=np.float32) / np.float32(penalty)
        inverse[:old_count, :old_count] = self.inverse
        for sign, rows in ((1, new_rows), (-1, old_rows)):
            for batch in split_blocks(rows.shape[0], UPDATE_BATCH_SIZE):
                projected = rows[batch] @ inverse
                identity = np.eye(len(projected), dtype=np.float32)
                capacitance = rows[batch] @ projected.T + sign * identity
                inverse -= projected.T @ np.linalg.solve(capacitance, projected)
        return PrimalSolution(inverse)


@dataclass(frozen=True, eq=False)
class DualSolution:
    """Stores X and the user-user inverse K = (X X' + λI)⁻¹, from which λP = I - X' K X.

    It is smaller than P when there are fewer users than items.
    """

    user_items: Sparse
    inverse: Floats

    @classmethod
    def fit(cls, user_items: Sparse, penalty: float) -> DualSolution:
        gram = multiply_dense(user_items, user_items.T.tocsr())
        return cls(user_items, _invert_gram(gram, penalty))

    @cached_property
    def _item_users(self) -> Sparse:
        return self.user_items.T.tocsr()

    @cached_property
    def _diagonal(self) -> Floats:
        """The diagonal of λP."""

        def compute_block(items: slice) -> Floats:
            item_users = self._item_users[items]
            rows = np.repeat(np.arange(item_users.shape[0]), np.diff(item_users.indptr))
            terms = (item_users @ self.inverse)[rows, item_users.indices] * item_users.data
            return 1 - np.bincount(rows, terms, item_users.shape[0])

        user_count, item_count = self.user_items.shape
        diagonal = np.concatenate(map_blocks(compute_block, item_count, BLOCK_CELLS // user_count))
        return diagonal.astype(np.float32)

    def compute_scores(self, histories: Sparse) -> Floats:
        user_weights = self.inverse @ multiply_dense(histories, self._item_users).T
        scores = np.divide((self._item_users @ user_weights).T, self._diagonal, order="C")
        correction = histories.data * (1 - 1 / self._diagonal[histories.indices])
        scores[histories.tocoo().coords] += correction
        return np.asarray(scores)

    def compute_item_weights(self, history: Ints, items: Ints) -> Floats:
        products = self._item_users[history] @ (self._item_users[items] @ self.inverse).T
        return np.asarray(products.T / self._diagonal[items, None] * (items[:, None] != history))

    def replace_users(self, user_items: Sparse, changed: Ints, penalty: float) -> DualSolution:
        """Remove the `changed` users from K, then append their new rows, by Schur complements."""
        removed = changed[changed < len(self.inverse)]
        unchanged = np.setdiff1d(np.arange(len(self.inverse)), removed)
        border = self.inverse[np.ix_(removed, unchanged)]
        reduced = self.inverse[np.ix_(unchanged, unchanged)]
        reduced -= border.T @ np.linalg.solve(self.inverse[np.ix_(removed, removed)], border)

        gram_rows = multiply_dense(user_items[changed], user_items.T.tocsr())
        projected = gram_rows[:, unchanged] @ reduced
        complement = gram_rows[:, changed] - projected @ gram_rows[:, unchanged].T
        corner = _invert_gram(complement, penalty)
        border = -corner @ projected
        inverse = np.block([[reduced - projected.T @ border, border.T], [border, corner]])
        order = np.argsort(np.append(unchanged, changed))
        return DualSolution(user_items, inverse[np.ix_(order, order)])


def _invert_gram(gram: Floats, penalty: float) -> Floats:
    """Return (gram + penalty I)⁻¹, overwriting `gram`."""
    gram[np.diag_indices_from(gram)] += penalty
    factor, _ = lapack.spotrf(gram.T, lower=True, overwrite_a=True)
    triangle, _ = lapack.spotri(factor, lower=True, overwrite_c=True)
    inverse = np.add(triangle, triangle.T, order="C")
    np.fill_diagonal(inverse, np.diag(triangle))
    return np.asarray(inverse)
