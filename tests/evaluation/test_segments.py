"""What each backtest segment reveals and holds out, on logs that can be checked by eye."""

from dataclasses import replace

import numpy as np
import pytest

import tastemap
from tastemap.evaluation import segments
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.segments import SEGMENTS, WindowData
from tastemap.evaluation.windows import Window
from tastemap.ratings.events import EventKind
from tests.events import make_log, make_shop_rows

MINUTE = 60
WINDOW = Window(100 * MINUTE, 900 * MINUTE)


@pytest.fixture(autouse=True)
def allow_one_query(monkeypatch):
    monkeypatch.setattr(segments, "MIN_QUERIES", 1)


def parse_log(tokens, kind=EventKind.UNKNOWN, session=None):
    """`ax3` is user a, item x, at minute 3. `ax-3` is a return."""
    rows = [(token[0], token[1], int(token[2:])) for token in tokens.split()]
    return make_log(
        [(*pair, np.sign(time), abs(time) * MINUTE, session) for *pair, time in rows], kind
    )


def build_fold(segment, ratings, window=WINDOW, reveal=2):
    return SEGMENTS[segment].build_fold(WindowData(ratings, window, reveal, seed=0))


def format_events(ratings):
    frame = replace(ratings, ledger=None).to_events().to_frame()
    minutes = (frame.time // MINUTE).astype(int).astype(str)
    return " ".join(sorted(frame.user_id + frame.item_id + minutes))


@pytest.mark.parametrize(
    ("repeats", "expected_test"), [(False, "bz104 cw103"), (True, "bx103 bz104 cw103")]
)
def test_new_users_reveal_their_first_events_and_whole_baskets(repeats, expected_test):
    log = parse_log("ax1 ay101 bx101 by102 bx103 bz104 bw999 cx101 cy102 cz102 cw103 dx104")
    fold = build_fold("new", replace(log, repeats=repeats))
    assert format_events(fold.revealed) == "bx101 by102 cx101 cy102 cz102 dx104"
    assert format_events(fold.test) == expected_test


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    ("tokens", "expected_history", "expected_test"),
    [
        ("aw1 ax200 ay210 az220", "aw1 ax200 ay210", "az220"),
        ("aw1 ax200 ay210 aw220 ax230", "aw1 ax200", "ay210"),  # repeats are not targets
        ("ax200 ay230 az261 aw999", "ax200", "ay230"),  # z starts another visit
        ("ax90 ay110", "ax90", "ay110"),  # the visit spans the cut-off
        ("ax200 ay210 az220 aw220", "ax200", "ay210"),  # a basket has no next item
        ("aw1 ax200 ay210 aw-300", "aw1 ax200", "ay210"),  # the return is not known yet
        ("aw1 aw-150 ax200 ay210", "ax200", "ay210"),
    ],
)
def test_session_holds_out_the_last_new_item_of_a_visit(
    tokens, expected_history, expected_test, repeats
):
    fold = build_fold("session", replace(parse_log(f"bx1 {tokens}"), repeats=repeats))
    assert format_events(fold.revealed) == expected_history
    assert format_events(fold.test) == expected_test
    assert (fold.in_session, fold.revealed.repeats) == (True, False)
    assert fold.train.events.time.max() <= WINDOW.cutoff


@pytest.mark.parametrize(("order_size", "cart_size"), [(2, 1), (5, 2), (6, 3), (9, 3)])
def test_cart_reveals_at_most_half_of_an_order(order_size, cart_size):
    items = "rstuvwxyz"[:order_size]
    order = " ".join(f"a{item}200" for item in items)
    fold = build_fold("cart", parse_log(f"ar1 {order} aq300", EventKind.PURCHASE))
    assert len(fold.excluded) == cart_size
    assert sorted([*fold.excluded.items, *fold.test.items]) == list(items)
    assert set(format_events(fold.revealed).split()) == {
        "ar1",
        *format_events(fold.excluded).split(),
    }
    assert (fold.in_session, fold.revealed.repeats) == (True, True)


def test_cart_withholds_the_views_of_its_own_visit():
    views = parse_log("aw1 av150 ax190 ay195", EventKind.VIEW)
    order = parse_log("aw200 ax201 ay202 az203", EventKind.PURCHASE, session="order")
    fold = build_fold("cart", views.merge(order))
    assert format_events(fold.revealed) == "av150 aw1 aw200 ax200"
    assert format_events(fold.test) == "ay202 az203"


@pytest.mark.parametrize(
    ("tokens", "kind", "has_cart"),
    [
        ("ax1 ax200 ay200", EventKind.UNKNOWN, True),
        ("ax1 ax200 ay200", EventKind.VIEW, False),
        ("ax1 ax200 ay201", EventKind.PURCHASE, False),
        ("ax1 ay1 az200", EventKind.PURCHASE, False),
        ("ax1 aw150 av160 ax200 ay200 az300", EventKind.UNKNOWN, False),  # an accidental tie
    ],
)
def test_cart_needs_an_order_of_several_items_in_the_window(tokens, kind, has_cart):
    assert (build_fold("cart", parse_log(tokens, kind)) is not None) == has_cart


@pytest.mark.parametrize("segment", ["session", "cart"])
def test_ratings_and_empty_windows_have_no_visits_or_carts(segment):
    log = parse_log("ax1 ay200 az200 aw210")
    assert build_fold(segment, log) is not None
    assert build_fold(segment, replace(log, feedback="ratings")) is None
    assert build_fold(segment, log, Window(10**6, 10**7)) is None


def test_query_count_is_bounded(monkeypatch):
    log = parse_log("zx1 " + " ".join(f"{user}x200 {user}y210" for user in "abcde"))
    monkeypatch.setattr(segments, "MAX_QUERIES", 3)
    fold = build_fold("session", log)
    assert list(fold.test.users) == list(fold.revealed.users)
    assert len(fold.test) == 3
    monkeypatch.setattr(segments, "MIN_QUERIES", 4)
    assert build_fold("session", log) is None


def test_cart_lists_are_those_of_the_public_model():
    log = make_log(make_shop_rows(guest_count=0))
    first_day = 86_400 * 60
    fold = build_fold("cart", log, Window(first_day, first_day + 86_400))
    model = tastemap.fit("ease", fold.train)
    lists = Evaluator.from_fold(fold, seed=0).evaluate_method(model.method).lists
    carts = fold.excluded.to_frame().groupby("user_id").item_id.agg(list)
    assert len(carts) == len(lists.users) > 0
    for user_id, items in zip(fold.test.users.ids[lists.users], lists.items, strict=True):
        expected = model.recommend(user_id, cart=carts[user_id]).item_id.tolist()
        assert fold.train.items.ids[items].tolist() == expected
