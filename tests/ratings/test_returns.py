"""A return cancels its purchase, but never backwards across a cut-off."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tastemap
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.evaluation.windows import Window
from tastemap.persistence import archive
from tastemap.ratings.events import EventKind, EventTable
from tastemap.ratings.table import Ratings
from tests.events import DAY, get_weights, make_log, make_shop_rows


def list_events(ratings):
    return sorted(zip(ratings.events.time, ratings.events.weight, strict=True))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(74_215, 1), (-74_215, 2)], []),
        ([(5, 1), (-2, 2)], [(1, 3)]),
        ([(5, 1), (3, 2), (-4, 3)], [(1, 4)]),
        ([(-2, 1), (5, 2)], [(2, 5)]),
        ([(1, 1), (-9, 2), (2, 3)], [(3, 2)]),
        ([(-1, 1), (1, 1)], []),
        ([(-1, np.nan), (2, 1)], [(1, 1)]),
        ([(2, 1, "a"), (2, 2, "b"), (-2, 3, "a")], [(2, 2)]),
        ([(2, 1, "a"), (2, 2, "b"), (-3, 3, "a")], [(2, 1)]),
        ([(2, 1, "a"), (2, 2, "b"), (-2, 3, "credit note")], [(1, 2)]),
    ],
)
def test_a_return_cancels_earlier_purchases_by_quantity(rows, expected):
    assert list_events(make_log([("ann", "mug", *row) for row in rows])) == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(-4, 4).filter(bool)), min_size=1))
def test_cancellation_matches_a_stack_of_units(rows):
    stacks = {"a": [], "b": []}
    for time, (user, quantity) in enumerate(rows):
        stacks[user] = stacks[user] + [time] * quantity if quantity > 0 else stacks[user][:quantity]
    log = make_log([(user, "mug", quantity, time) for time, (user, quantity) in enumerate(rows)])
    assert list_events(log) == sorted(Counter(stacks["a"] + stacks["b"]).items())
    assert log.row_count == len(rows)


def test_a_return_cancels_the_weight_of_a_purchase_and_no_view():
    columns = {
        "kind": [EventKind.PURCHASE, EventKind.VIEW, EventKind.RETURN],
        "weight": [10, 1, -1],
        "quantity": [2, 1, 1],
        "time": [1, 2, 3],
    }
    frame = pd.DataFrame(columns).assign(user_id="a", item_id="x", session_id=None, rating=np.nan)
    log = Ratings.from_events(EventTable.from_frame(frame))
    assert list_events(log) == [(1, 5), (2, 1)]
    assert log.purchased.all()
    assert not log.is_purchase_log


@pytest.fixture(scope="module")
def log():
    return make_log(
        [
            ("ann", "jar", 9, 1),
            ("bo", "mug", 1, 2),
            ("bo", "tea", 1, 3),
            ("bo", "pot", 1, 6),
            ("bo", "pot", -1, 7),
            ("bo", "cup", 1, 8),
            ("bo", "cup", -1, 20),
            ("ann", "jar", -9, 9),
            ("bo", "lid", 1, 9),
        ]
    )


def test_a_cancelled_order_leaves_no_user_or_item(log):
    assert (list(log.users), list(log.items)) == (["bo"], ["lid", "mug", "tea"])
    assert log.count_returns() == {"returns": 3, "returned": 3}


def test_a_backtest_window_ignores_later_returns(log):
    fold = Window(5, 10).build_returning_fold(archive.load(archive.dumps(log), Ratings))
    assert get_weights(fold.train) == {("ann", "jar"): 9, ("bo", "mug"): 1, ("bo", "tea"): 1}
    assert list(fold.test.items) == ["cup", "lid"]


def test_a_later_return_does_not_change_earlier_training_data():
    rows = make_shop_rows()
    returns = [(user, item, -1, 80 * DAY, "credit") for user, item, *_ in rows[:40]]
    digests = {
        archive.compute_hash(make_log(rows + extra).take_until(50 * DAY)) for extra in ([], returns)
    }
    assert len(digests) == 1


def test_a_time_split_ignores_later_returns(log):
    fold = Splitter(log, SplitSettings(split="time", test_share=0.4)).build_fold(1)
    assert get_weights(fold.train)["ann", "jar"] == 9


def test_a_return_arrives_in_a_later_wave_than_its_purchase():
    rows = [*make_shop_rows(), ("u000", "vase", 1, DAY), ("u000", "vase", -1, 71 * DAY)]
    timeline = Timeline(make_log(rows), Waves(waves=2), seed=0)
    assert ("u000", "vase") in get_weights(timeline.get_ratings_through(1))
    assert get_weights(timeline.get_merged_ratings(2)) == get_weights(timeline.ratings)


def test_a_merged_return_cancels_and_keeps_the_rows_of_known_ids(log):
    merged = log.merge(make_log([("bo", "mug", -1, 30), ("cy", "tea", -1, 30)]))
    assert get_weights(merged) == {("bo", "lid"): 1, ("bo", "tea"): 1}
    assert (list(merged.users), list(merged.items)) == (list(log.users), list(log.items))


def test_erasure_removes_a_user_who_has_only_returned_purchases(log):
    assert "ann" in log.all_user_ids
    assert b"ann" not in archive.dumps(log.without_users(["ann"]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "method_settings"),
    [
        pytest.param(name, method_settings, marks=pytest.mark.slow)
        for name, method_settings in [
            ("cosine", {}),
            ("item_knn", {}),
            ("graph_filter", {}),
            ("ease", {}),
            ("ease", {"max_size": 10}),
        ]
    ],
)
def test_an_update_may_leave_users_and_items_without_pairs(name, method_settings):
    shop = make_log([*make_shop_rows(), ("solo", "rare", 1, DAY)])
    rows = [("solo", "rare", -1, 2 * DAY), ("cy", "new", 1, DAY), ("cy", "new", -1, 2 * DAY)]
    update = shop.with_events(make_log([*rows, ("u001", "10001", 1, DAY)]).to_events())
    lists = tastemap.fit(name, shop, **method_settings).update(update).recommend_all(5)
    assert np.isfinite(lists["score"]).all()
    assert not {"rare", "new"} & set(lists["item_id"])


def test_a_model_absorbs_an_update_that_holds_only_a_return(log):
    model = tastemap.fit("popular", log).update(make_log([("bo", "mug", -1, 30)]))
    assert ("bo", "mug") not in get_weights(model.ratings)
