"""Held-out ratings, predictions and lists by id, so that users can recompute the scores."""

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats
from tastemap.evaluation.scoring import Evaluator, Lists
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings


def build_pair_rows(test: Ratings) -> pd.DataFrame:
    return _build_pair_frame(test).assign(liked=test.liked)


def build_prediction_rows(evaluator: Evaluator, predicted: Floats | None) -> pd.DataFrame:
    if predicted is None or evaluator.rated is None:
        return pd.DataFrame()
    test = evaluator.rated.test
    return _build_pair_frame(test).assign(rating=test.value, predicted=predicted.astype(np.float64))


def build_list_rows(test: Ratings, items: Vocabulary, lists: Lists | None) -> pd.DataFrame:
    """An empty list was also scored, so it gets one row with a null item."""
    if lists is None:
        return pd.DataFrame()
    row, position = np.nonzero((lists.items >= 0) | (np.arange(lists.items.shape[1]) == 0))
    item_ids = np.append(items.ids, np.array([None]))[lists.items[row, position]]
    user_ids = test.users.ids[lists.users[row]]
    return pd.DataFrame({"user_id": user_ids, "rank": position + 1, "item_id": item_ids})


def _build_pair_frame(test: Ratings) -> pd.DataFrame:
    users = test.users.ids[test.user]
    items = test.items.ids[test.item]
    return pd.DataFrame({"user_id": users, "item_id": items})
