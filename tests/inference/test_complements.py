"""`similar_items(relation="bought_together")`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.inference import complements
from tastemap.inference.rules import Rules
from tests.events import DAY, make_log
from tests.helpers import make_ratings_frame


def find_complements(model, item, **arguments):
    return model.similar_items(item, relation="bought_together", **arguments).item_id.tolist()


def make_orders(has_order_ids=True):
    """Tea goes with sugar. Milk is in most orders, and tea's buyers buy coffee on other days."""
    baskets = [["tea", "sugar", "milk"]] * 8 + [["tea", "milk"]] * 8 + [["tea"]] * 3
    baskets += [["tea", "rarity"]] + [["coffee", "milk"]] * 20 + [["bread", "milk"]] * 60
    return make_log(
        (f"u{order % 20}", item, 1, order * DAY, f"order{order}" if has_order_ids else None)
        for order, basket in enumerate(baskets)
        for item in basket
    )


@pytest.mark.parametrize("has_order_ids", [True, False])
def test_a_complement_outranks_a_one_off_pair_and_a_bestseller_is_omitted(has_order_ids):
    model = tastemap.fit("popular", make_orders(has_order_ids))
    assert find_complements(model, "tea") == ["sugar", "rarity"]


def test_rules_apply_to_complements():
    model = tastemap.fit("popular", make_orders())
    assert find_complements(model, "tea", exclude="sugar") == ["rarity"]
    assert find_complements(replace(model, rules=Rules(exclude=("rarity",))), "tea") == ["sugar"]


def test_users_who_share_a_session_number_do_not_share_a_basket():
    rows = [(f"u{user}", f"{user}{side}", 1, 0, "1") for user in range(3) for side in "ab"]
    assert find_complements(tastemap.fit("popular", make_log(rows)), "0a") == ["0b"]


def test_views_are_ignored_where_purchases_form_baskets():
    events = [("phone", "purchase"), ("case", "purchase"), ("other phone", "view")]
    rows = [(user, user, *event) for user in range(5) for event in events]
    frame = pd.DataFrame(rows, columns=["user_id", "session_id", "item_id", "event"])
    assert find_complements(tastemap.fit("popular", frame), "phone") == ["case"]


def test_without_baskets_a_users_items_form_one_except_dislikes():
    ratings = [("a", 5), ("b", 4), ("disliked", 1)]
    rows = [(user, *rating) for user in range(5) for rating in ratings] + [(9, "c", 5)]
    assert find_complements(tastemap.fit("popular", make_ratings_frame(rows)), "a") == ["b"]


def test_large_baskets_and_logs_are_sampled(monkeypatch):
    monkeypatch.setattr(complements, "MAX_BASKET_SIZE", 10)
    monkeypatch.setattr(complements, "MAX_EVENT_COUNT", 2_000)
    log = make_log((user, item, 1, 0) for user in range(100) for item in range(100))
    baskets = complements.Complements.from_ratings(log, 100).basket_items
    assert 10 < baskets.shape[0] < 30
    assert np.diff(baskets.indptr).mean() == pytest.approx(10, abs=3)


def test_an_unknown_relation_is_an_error():
    with pytest.raises(tastemap.TastemapError, match="bought_together"):
        tastemap.fit("popular", make_orders()).similar_items("tea", relation="bought together!")
