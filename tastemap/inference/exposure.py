"""From a new item's content similarity to its position in a list, within a budget for all lists."""

from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.content.space import ContentSpace
from tastemap.methods.linalg.item_products import CsrArrays, get_csr_arrays
from tastemap.ratings.events import expand_ranges

REFERENCE_WEIGHT = 0.5
"""The number of positions by which each better-matching reference item delays a new item."""
KNOT_COUNT = 200
TOP_COUNT = 50
MIN_MATCH_SIMILARITY = 0.42
MAX_LIST_FRACTION = 0.1
HUB_DELAY = 10
"""An item that matches many profiles is delayed by this many positions for all but the best."""
MIN_DEVIATION = 1e-3
MAX_Z_SCORE = 2 / MIN_DEVIATION


@dataclass(frozen=True, eq=False)
class Exposure:
    """position(z) = the weighted number of items whose z-score exceeds z, in an average list.

    A z-score is a similarity to one profile, standardised over the reference items. A new item
    weighs 1 / `fraction`, so all new items together get that fraction of any number of top
    positions, and the best matches get them.
    """

    space: ContentSpace
    pool: ContentSpace
    """The new items, followed by the reference items."""
    new: Ints
    z_scores: Floats
    """Ascending."""
    positions: Floats
    thresholds: Floats
    """The z-score that each new item exceeds for `MAX_LIST_FRACTION` of the profiles."""

    @classmethod
    def calibrate(
        cls, space: ContentSpace, new: Ints, references: Ints, sample: Sparse, fraction: float
    ) -> Exposure:
        """`sample` has the item weights of some typical profiles, one in each row."""
        rows = np.append(new, references)
        pool = space.take_rows(rows)
        z_scores = _standardize(space.compute_similarities(get_csr_arrays(sample), pool), len(new))
        z_scores[sample[:, rows].nonzero()] = z_scores.min()  # a list omits its profile's items
        # An item does not compete with itself.
        new_weight = (1 - 1 / len(new)) / fraction
        weights = np.repeat([new_weight, REFERENCE_WEIGHT], [len(new), len(references)])
        order = np.argsort(-z_scores, axis=None)
        positions = np.cumsum(weights[order % len(rows)]) / len(z_scores)
        ranks = np.geomspace(1, len(order), KNOT_COUNT).astype(np.intp) - 1
        knots, indices = np.unique(z_scores.ravel()[order[ranks]], return_index=True)
        thresholds = np.quantile(z_scores[:, : len(new)], 1 - MAX_LIST_FRACTION, axis=0)
        return cls(space, pool, new, knots, positions[ranks[indices]], thresholds - 1e-3)

    def compute_positions(self, item_weights: CsrArrays) -> Floats:
        """Return each new item's position, from 0, for the profile in each row of `item_weights`.

        An item that resembles no single item of the profile is not among the first `TOP_COUNT`.
        """
        similarities = self.space.compute_similarities(item_weights, self.pool)
        z_scores = _standardize(similarities, len(self.new))[:, : len(self.new)]
        positions = np.interp(z_scores, self.z_scores, self.positions)
        # This term keeps the order of z-scores beyond the calibrated range.
        positions += (MAX_Z_SCORE - z_scores.astype(np.float64)) * 1e-4
        positions += HUB_DELAY * (z_scores < self.thresholds)
        row, column = np.nonzero(positions < TOP_COUNT)
        indptr, items, weights = item_weights
        candidate, entry = expand_ranges(indptr[row], indptr[row + 1] - indptr[row])
        paired = self.space.compute_paired_similarities(self.new[column[candidate]], items[entry])
        paired *= weights[entry] > 0
        is_weak = np.bincount(candidate, paired >= MIN_MATCH_SIMILARITY, len(row)) == 0
        weak_cells = row[is_weak], column[is_weak]
        positions[weak_cells] = TOP_COUNT - 1 + positions[weak_cells] / TOP_COUNT
        return np.asarray(positions)


def _standardize(similarities: Floats, new_count: int) -> Floats:
    references = similarities[:, new_count:] if similarities.shape[1] > new_count else similarities
    deviations = references.std(axis=1, keepdims=True) + np.float32(MIN_DEVIATION)
    return np.asarray((similarities - references.mean(axis=1, keepdims=True)) / deviations)
