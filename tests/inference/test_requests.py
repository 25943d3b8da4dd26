"""Visits, carts, per-request repeats and pages."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.errors import TastemapError, TastemapWarning
from tastemap.inference.model import Model
from tastemap.inference.rules import Rules
from tastemap.methods.base import Method
from tests.events import make_log, make_shop_rows

TITLES = {str(10_000 + item): f"Product {item}" for item in range(30)} | {"10001": "Product 0"}
USER = "u007"


@pytest.fixture(scope="module")
def log():
    return make_log(make_shop_rows(), titles=TITLES)


@pytest.fixture(scope="module", params=["atlas", "ease", "svd", "popular"])
def model(request, log):
    return tastemap.fit(request.param, log)


def get_history(log, user=USER):
    frame = log.to_frame()
    return set(frame.item_id[frame.user_id == user])


@pytest.fixture
def capture_query(log):
    """Return a function that makes a request, and returns the `Queries` that `rank` received."""
    queries = []

    class Recording(Method):
        def rank(self, query):
            queries.append(query)
            return np.zeros(query.ratings.shape)

    model = Model("recording", Recording(log, Recording.Settings(), 0))

    def capture(**arguments):
        model.recommend(**arguments)
        return queries[-1]

    return capture


def get_times(query):
    return dict(zip(query.ratings.items.ids[query.ratings.item], query.ratings.time, strict=True))


@pytest.mark.parametrize("convert", [list, lambda ids: pd.DataFrame({"item_id": ids})])
@pytest.mark.parametrize("user", [None, USER])
def test_an_ordered_history_follows_the_log_in_order(capture_query, log, convert, user):
    query = capture_query(user=user, history=convert(["10009", "10003", "10005"]))
    times = get_times(query)
    assert log.time.max() < times["10009"] < times["10003"] < times["10005"] < log.time.max() + 60
    assert query.in_session


@pytest.mark.parametrize("history", [{"10009": 1, "10003": 1}, {"10009", "10003"}])
def test_a_dict_or_a_set_has_no_order(capture_query, history):
    query = capture_query(user=USER, history=history)
    assert get_times(query)["10009"] == get_times(query)["10003"]
    assert not query.in_session


def test_undated_rows_and_the_cart_follow_dated_rows(capture_query):
    history = pd.DataFrame({"item_id": ["10003", "10009"], "rated_at": [None, "2030-01-01"]})
    times = get_times(capture_query(history=history, cart=["10004", "10005"]))
    assert times["10009"] == pd.Timestamp("2030-01-01").timestamp()
    assert times["10009"] < times["10003"] < times["10004"] == times["10005"]


def test_a_cart_adds_the_named_customers_history_and_allows_repeats(capture_query, log):
    query = capture_query(user=USER, cart=["10004"])
    assert set(get_times(query)) == get_history(log) | {"10004"}
    assert query.in_session
    assert query.ratings.repeats


def test_a_user_alone_is_not_in_a_session(capture_query):
    assert not capture_query(user=USER, cart=[]).in_session


def test_a_cart_omits_its_items_and_their_duplicates_only(model):
    items = model.recommend(USER, cart=["10000", "10004"], n=40).item_id
    assert set(items) == set(TITLES) - {"10000", "10001", "10004"}


def test_a_cart_without_repeats_omits_the_customers_history(model, log):
    items = model.recommend(USER, cart="10004", repeats=False, n=40).item_id
    assert len(items)
    assert not get_history(log) & set(items)


def test_an_unknown_cart_item_is_ignored_with_a_warning(model):
    with pytest.warns(TastemapWarning, match="'nothing'"):
        actual = model.recommend(cart=["10004", "nothing"])
    pd.testing.assert_frame_equal(actual, model.recommend(cart=["10004"]))


@pytest.mark.parametrize("name", ["atlas", "ease"])
@pytest.mark.parametrize("user", [None, USER])
def test_a_cart_item_is_named_as_in_the_cart_and_never_as_bought(log, name, user):
    result = tastemap.fit(name, log).recommend(user, cart=["10004"], n=30)
    reasons = result.reason[result.because.map(lambda titles: "Product 4" in titles)]
    assert set(reasons) == {"Goes with Product 4 in your cart"}


def test_a_cart_of_rated_items_keeps_the_fits_repeats():
    model = tastemap.fit("popular", "demo:2000")
    assert not get_history(model.ratings, "7") & set(model.recommend(7, cart=["1"], n=500).item_id)


@pytest.mark.parametrize("fit_repeats", [False, True])
@pytest.mark.parametrize("name", ["atlas", "ease", "svd", "popular"])
def test_a_request_overrides_the_fits_repeats_despite_stored_lists(log, name, fit_repeats):
    model = tastemap.fit(name, log, repeats=fit_repeats)
    model = replace(model, precomputed=model.recommender.precompute_lists(40))
    history = get_history(log) - {"10000", "10001"}
    assert not history & set(model.recommend(USER, n=40, repeats=False).item_id)
    reasons = model.recommend(USER, n=40, repeats=True).set_index("item_id").reason
    assert set(reasons[list(history)]) == {"You have had this before"}
    lists = model.recommend_all(n=40, repeats=not fit_repeats)
    assert bool(history & set(lists.item_id[lists.user_id == USER])) != fit_repeats


@pytest.fixture(scope="module")
def mixed_log():
    rows = [("ann", "viewed", "view"), ("ann", "carted", "view"), ("ann", "carted", "add_to_cart")]
    rows += [("ann", "bought", event) for event in ("view", "add_to_cart", "purchase")]
    rows += [("bob", item, "view") for item in ("viewed", "carted", "bought", "other")]
    return tastemap.read_ratings(pd.DataFrame(rows, columns=["user_id", "item_id", "event"]))


@pytest.mark.parametrize("name", ["atlas", "ease", "popular"])
def test_unpurchased_offers_viewed_and_carted_items_with_true_reasons(mixed_log, name):
    model = tastemap.fit(name, mixed_log)
    reasons = model.recommend("ann", repeats="unpurchased").set_index("item_id").reason
    assert set(reasons.index) == {"viewed", "carted", "other"}
    assert reasons["viewed"] == "You viewed this"
    assert reasons["carted"] == "You added this to your cart"
    lists = model.recommend_all(repeats="unpurchased")
    assert set(lists.item_id[lists.user_id == "ann"]) == set(reasons.index)


def test_unpurchased_in_a_log_of_purchases_omits_the_whole_history(model):
    actual = model.recommend(USER, history=["10004"], repeats="unpurchased")
    pd.testing.assert_frame_equal(actual, model.recommend(USER, history=["10004"]))


def test_unpurchased_needs_kinds_of_event():
    with pytest.raises(TastemapError, match="needs a log with a column of event kinds"):
        tastemap.fit("popular", "demo:2000").recommend(7, repeats="unpurchased")


@pytest.mark.parametrize(
    "arguments",
    [{}, {"user": USER}, {"user": USER, "exclude": ["10005", "10000"]}, {"cart": ["10004"]}],
)
@pytest.mark.parametrize("diversity", [0, 0.5])
def test_pages_concatenate_to_the_whole_list(model, arguments, diversity):
    model = replace(model, rules=Rules(diversity=diversity))
    model = replace(model, precomputed=model.recommender.precompute_lists(10))
    pages = [model.recommend(n=4, offset=offset, **arguments) for offset in range(0, 36, 4)]
    expected = model.recommend(n=36, **arguments).item_id.tolist()
    assert [item for page in pages for item in page.item_id] == expected


def test_pages_do_not_overlap_where_stored_and_computed_orders_differ(model):
    stored = model.recommender.precompute_lists(6)
    start = stored.indptr[model.ratings.find_user(USER)]
    expected = model.recommend(USER, n=12).item_id.tolist()
    stored.item[start + 5] = model.recommender.items.resolve_row(expected[6])
    model = replace(model, precomputed=stored)
    pages = [model.recommend(USER, n=6, offset=offset).item_id.tolist() for offset in (0, 6)]
    assert sorted(pages[0] + pages[1]) == sorted(expected)


def test_similar_items_have_pages(model):
    expected = model.similar_items("10004", n=6).item_id.tolist()[3:]
    assert model.similar_items("10004", n=3, offset=3).item_id.tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": -1}, "offset must be an integer from 0 to 10,000; got -1"),
        ({"offset": 10_001}, "offset must be"),
        ({"offset": "1"}, "offset must be"),
        ({"repeats": "yes"}, "repeats must be True, False or 'unpurchased'; got 'yes'"),
        ({"cart": pd.DataFrame({"item_id": ["10004"]})}, "cart must be a list"),
    ],
)
def test_an_invalid_argument_is_named(log, arguments, message):
    with pytest.raises(TastemapError, match=message):
        tastemap.fit("popular", log).recommend(USER, **arguments)
