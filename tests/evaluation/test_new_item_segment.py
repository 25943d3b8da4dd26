"""The backtest segment `new_items`."""

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.evaluation.backtests import Backtest, WindowTask, evaluate_window
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.windows import BacktestSettings, Window
from tests.shop import END, KINDS, make_items, make_log, make_sales

NEW_ITEMS = {f"new{index}": KINDS[index % 3] for index in range(30)}
WINDOW = Window(END.timestamp(), END.timestamp() + 86_400)


def make_backtest(extra_sales=(), items=None):
    """In the window, each of 60 users buys one new item of their kind."""
    sales = [make_sales(f"new{user % 30}", [user]) for user in range(60)]
    later = pd.concat([*sales, *extra_sales]).assign(time=END + pd.Timedelta(hours=1))
    items = make_items(NEW_ITEMS | {"unsold": "tea"}) if items is None else items
    ratings = tastemap.read_ratings(pd.concat([make_log(), later]), items)
    return Backtest(ratings, BacktestSettings(), SplitSettings())


def score_segment(backtest, method):
    return evaluate_window(backtest, WindowTask(WINDOW, method, {})).scores["new_items"]


@pytest.fixture(scope="module")
def backtest():
    return make_backtest()


def test_a_personal_shelf_beats_the_anonymous_one(backtest):
    assert score_segment(backtest, "item_knn").metrics["recall@10"] == 1
    assert score_segment(backtest, "popular").metrics["recall@10"] == pytest.approx(1 / 3)


def test_the_scored_lists_are_those_that_the_method_serves(backtest):
    evaluator = backtest.evaluators(WINDOW)["new_items"]
    lists = score_segment(backtest, "item_knn").lists
    model = tastemap.fit("item_knn", evaluator.train)
    for user, items in zip(lists.users[:3], lists.items[:3], strict=True):
        served = model.recommend(evaluator.test.users.ids[user], only=list(NEW_ITEMS))
        assert served.item_id.tolist() == evaluator.listed_items.ids[items].tolist()


def test_later_events_do_not_change_the_lists(backtest):
    strangers = [f"stranger{index}" for index in range(50)]
    changed = make_backtest([make_sales("new4", strangers), make_sales("tea0", strangers)])
    actual, expected = (score_segment(data, "item_knn").lists for data in (changed, backtest))
    np.testing.assert_array_equal(actual.items, expected.items)


def test_a_changed_description_makes_the_window_stale_and_a_price_does_not():
    items = make_items(NEW_ITEMS).assign(price=1)
    tables = items, items.assign(price=2), items.assign(description="cup")
    original, repriced, rewritten = (make_backtest(items=t).hash_window(WINDOW) for t in tables)
    assert original == repriced != rewritten
