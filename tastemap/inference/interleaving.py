"""Scores that put items at given positions of a ranking, whatever the scale of its scores."""

from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Ranking:
    """Each row's scores in ascending order. A score of -inf marks an item that is not listed."""

    sorted_scores: Floats
    lengths: Ints

    @classmethod
    def from_scores(cls, scores: Floats) -> Ranking:
        return cls(np.sort(scores, axis=1), np.count_nonzero(scores > -np.inf, axis=1))

    def get_scores(self, ranks: Ints) -> Floats:
        """Return each row's scores at `ranks`, from 1, or its last score if it is shorter."""
        columns = -np.maximum(np.minimum(ranks, self.lengths[:, None]), 1)
        scores = np.take_along_axis(self.sorted_scores, columns, axis=1).astype(np.float64)
        scores[self.lengths == 0] = 0
        return scores

    def compute_inserted_scores(self, preceding_counts: Ints, step: float) -> Floats:
        """Return strictly decreasing scores for items that follow that many ranked items each.

        `preceding_counts` must not decrease along a row. Items at one position differ by `step`
        times their score, which keeps their order.
        """
        scores = self.get_scores(preceding_counts)
        width = preceding_counts.shape[1]
        offsets = np.arange(1, width + 1) - (width + 1) * (preceding_counts == 0)
        return np.asarray(scores - step * offsets * (np.abs(scores) + 1e-20))
