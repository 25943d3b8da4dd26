"""Genres as a recommender: one prediction from those of an item's genres."""

from collections.abc import Iterable

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints


def combine_predictions(
    fallback: Floats, genres: Iterable[tuple[Ints, Floats, Ints]]
) -> tuple[Floats, Bools]:
    """Average the genres' predictions, weighted by the user's rating count in each genre.

    Each genre supplies the positions that it predicts, its predictions and those counts. Returns
    the predictions, with `fallback` where no genre has one, and a mask of the covered positions.
    """
    total = np.zeros(len(fallback))
    weight = np.zeros(len(fallback))
    for positions, predicted, support in genres:
        total[positions] += support * predicted
        weight[positions] += support
    return np.where(weight > 0, total / np.maximum(weight, 1), fallback), weight > 0
