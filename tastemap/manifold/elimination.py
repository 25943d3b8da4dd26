"""Sparse LU for directed neighbour graphs, whose hubs make the full factor dense.

Most points have a low in-degree, so eliminating them causes little fill-in. Only the remainder
needs a dense factor, which LAPACK computes several times faster than SuperLU.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse

MAX_SPARSE_DENSITY = 0.03
"""The density past which a round of elimination costs more than it saves."""
MIN_RELATIVE_PIVOT = 0.1
"""The minimum pivot relative to the largest entry of its row, for numerical stability."""


class EliminationRound(NamedTuple):
    """The blocks of [[diag(pivots), upper], [lower, remainder]] before an elimination."""

    eliminated: Ints
    remaining: Ints
    pivots: Floats
    upper: Sparse
    lower: Sparse


class LU:
    """The factorisation of a non-singular square CSR matrix."""

    def __init__(self, matrix: Sparse) -> None:
        self.rounds: list[EliminationRound] = []
        while (
            matrix.nnz < MAX_SPARSE_DENSITY * matrix.shape[0] ** 2
            and (is_pivot := _select_pivots(matrix)).any()
        ):
            eliminated = np.flatnonzero(is_pivot)
            remaining = np.flatnonzero(~is_pivot)
            pivots = matrix.diagonal()[eliminated]
            remaining_rows = matrix[remaining]
            upper = matrix[eliminated][:, remaining]
            lower = remaining_rows[:, eliminated]
            self.rounds.append(EliminationRound(eliminated, remaining, pivots, upper, lower))
            matrix = remaining_rows[:, remaining] - lower @ (sparse.diags_array(1 / pivots) @ upper)
        self.dense = linalg.lu_factor(matrix.toarray(order="F"), True, check_finite=False)

    def solve(self, columns: Floats, transposed: bool = False, first_round: int = 0) -> Floats:
        """Solve `matrix @ X = columns`, or the transposed system, starting at `first_round`."""
        if first_round == len(self.rounds):
            return np.asarray(linalg.lu_solve(self.dense, columns, transposed, check_finite=False))
        eliminated, remaining, pivots, upper, lower = self.rounds[first_round]
        if transposed:
            upper, lower = lower.T, upper.T
        solution = np.empty_like(columns)
        scaled = columns[eliminated] / pivots[:, None]
        solution[remaining] = self.solve(
            columns[remaining] - lower @ scaled, transposed, first_round + 1
        )
        solution[eliminated] = scaled - upper @ solution[remaining] / pivots[:, None]
        return solution


def _select_pivots(matrix: Sparse) -> Bools:
    """Return a mask of mutually unlinked rows, each with less fill-in than its neighbours."""
    size = matrix.shape[0]
    counts = np.diff(matrix.indptr)
    fill_in = counts * np.bincount(matrix.indices, minlength=size)
    is_stable = np.abs(matrix.diagonal()) >= MIN_RELATIVE_PIVOT * abs(matrix).max(axis=1).toarray()
    is_pivot: Bools = is_stable & (fill_in <= np.median(fill_in))
    fill_rank = np.argsort(np.argsort(fill_in, kind="stable"))
    row = np.repeat(np.arange(size), counts)
    column = matrix.indices
    is_conflict = is_pivot[row] & is_pivot[column] & (row != column)
    row = row[is_conflict]
    column = column[is_conflict]
    is_pivot[np.where(fill_rank[row] > fill_rank[column], row, column)] = False
    return is_pivot
