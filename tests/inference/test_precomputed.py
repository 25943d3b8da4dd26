import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.inference.precomputed import Precomputed


def to_frame(lists):
    details = lists.get_details(np.arange(len(lists.item)))
    user = np.repeat(np.arange(len(lists.indptr) - 1), np.diff(lists.indptr))
    return pd.DataFrame({"user": user, "item": lists.item, **details})


@pytest.mark.parametrize("name", ["popular", "item_knn", "bias"])
def test_lists_that_are_made_in_parts_equal_those_made_at_once(name):
    recommender = tastemap.fit(name, "demo:2000").recommender
    user_count = len(recommender.method.ratings.users)
    lists = recommender.precompute_lists(5, rows=np.arange(0))
    for rows in np.arange(0, user_count, 2), np.arange(0), np.arange(1, user_count, 2):
        lists = lists.replace_users(rows, recommender.precompute_lists(5, rows=rows))
    pd.testing.assert_frame_equal(to_frame(lists), to_frame(recommender.precompute_lists(5)))


def test_a_new_user_is_appended_and_the_others_keep_their_lists():
    def build_lists(items, because):
        details = {"score": np.ones(len(because)), "because": because}
        return Precomputed.from_lists(None, 0, 2, np.array(items), [details])

    old = build_lists([[1, 2], [3, -1]], [["a"], ["b"], []])
    new = build_lists([[-1, -1], [4, 5], [6, -1]], [["c", "é"], [], ["a"]])
    frame = to_frame(old.replace_users(np.array([1, 2]), new))
    assert frame.user.tolist() == [0, 0, 1, 1, 2]
    assert frame.item.tolist() == [1, 2, 4, 5, 6]
    assert frame.because.tolist() == [["a"], ["b"], ["c", "é"], [], ["a"]]
