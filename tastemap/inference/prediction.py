"""A predicted rating for every pair, with the bias baseline as the fallback."""

from typing import Any

import numpy as np

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.methods.base import Method, Pairs, Queries
from tastemap.ratings.ids import Vocabulary


def predict(
    method: Method[Any],
    queries: Queries,
    user: Ints,
    items: Vocabulary,
    item: Ints,
    time: Floats,
) -> tuple[Floats, Bools]:
    """Return ratings clipped to the scale, and a mask of those that the method predicted.

    `user` holds rows of `queries`, or -1 for an unknown user; `item` holds rows of `items`. Where
    the method predicts NaN, the result is the mean plus whichever biases are known.
    """
    column = method.ratings.items.get_rows(items)[item]
    predicted = np.full(len(user), np.nan)
    by_user = np.argsort(user, kind="stable")
    by_user = by_user[user[by_user] >= 0]
    warm = by_user[column[by_user] >= 0]
    cold = by_user[column[by_user] < 0]
    if len(warm):
        predicted[warm] = method.rate(queries, Pairs(user[warm], column[warm], time[warm]))
    if len(cold):
        predicted[cold] = method.rate_unrated(
            queries, user[cold], items.ids[item[cold]], time[cold]
        )

    covered = ~np.isnan(predicted)
    if not covered.all():
        # Row -1 reads the appended zero.
        user_bias = np.append(method.biases.compute_user_biases(queries.ratings), 0)[user[~covered]]
        item_bias = np.append(method.biases.item, 0)[column[~covered]]
        predicted[~covered] = method.biases.mean + user_bias + item_bias
    return np.clip(predicted, *method.ratings.scale), covered
