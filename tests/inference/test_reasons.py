"""Reasons are true, and a list holds each title once."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.inference.rules import Rules
from tastemap.ratings.catalogue import Catalogue

START = pd.Timestamp("2024-01-01")
# Items 0 and 1 share a title, as do 2 and 3.
TITLES = {str(item): f"Product {item}" for item in range(30)} | {
    "1": "PRODUCT  0",
    "3": "Product 2",
}


def make_log(**columns):
    rng = np.random.default_rng(0)
    demand = 1 / np.arange(2, 32)
    frame = pd.DataFrame(
        {
            "user_id": rng.integers(80, size=500),
            "item_id": rng.choice(30, 500, p=demand / demand.sum()),
            "rated_at": START + pd.to_timedelta(rng.integers(100, size=500), "D"),
        }
    )
    return tastemap.read_ratings(frame.assign(**columns)).with_catalogue(Catalogue(TITLES))


def get_title_keys(titles):
    return [" ".join(title.lower().split()) for title in titles]


@pytest.fixture(scope="module", params=["atlas", "ease", "popular"])
def model(request):
    return tastemap.fit(request.param, make_log())


@pytest.mark.parametrize(
    "arguments", [{}, {"history": ["9"]}, {"history": ["9"], "diversity": 0.5}]
)
def test_a_list_is_full_and_has_distinct_titles(model, arguments):
    assert len(set(get_title_keys(model.recommend(n=20, **arguments).title))) == 20


def test_similar_items_have_distinct_titles_other_than_the_query(model):
    titles = get_title_keys(model.similar_items("0", n=30).title)
    assert len(set(titles)) == len(titles) > 10
    assert "product 0" not in titles


def test_an_item_with_the_title_of_a_history_item_is_not_recommended(model):
    assert not {"0", "1"} & set(model.recommend(history=["0"], n=30).item_id)


@pytest.mark.parametrize("exclude", [[], ["0"], ["1"], ["2", "5"]])
def test_stored_lists_equal_live_lists_when_a_duplicate_is_excluded(model, exclude):
    stored = replace(model, precomputed=model.recommender.precompute_lists(15))
    for user in model.ratings.users.ids[:15]:
        expected = model.recommend(user, n=5, exclude=exclude)
        pd.testing.assert_frame_equal(
            stored.recommend(user, n=5, exclude=exclude), expected, rtol=1e-3
        )


@pytest.mark.parametrize("name", ["atlas", "ease"])
def test_a_reason_never_names_an_excluded_item(name):
    model = tastemap.fit(name, make_log())
    with_rule = replace(model, rules=Rules(exclude=("4",)))
    assert model.recommend(history=["4"]).reason.str.contains("Product 4").any()
    for result in with_rule.recommend(history=["4"]), model.recommend(history=["4"], exclude="4"):
        assert not result.because.map(len).any()
        assert not result.reason.str.contains("Product|ecause").any()


def test_with_repeats_a_reason_never_names_the_item_itself():
    model = tastemap.fit("ease", make_log(), repeats=True)
    (because,) = model.recommend(history=["0", "5"], only=["1"]).because
    assert "Product 0" not in because


@pytest.mark.parametrize("name", ["atlas", "ease"])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [({"quantity": 2}, "ecause you bought"), ({"event": "view"}, "ecause of your interest in")],
)
def test_only_purchases_are_called_bought(name, columns, expected):
    model = tastemap.fit(name, make_log(**columns))
    for result in model.recommend("7", n=3), model.recommend(history=["4"], n=3):
        assert result.reason.str.contains(expected).all()


def test_in_a_mixed_log_bought_is_said_only_of_purchased_items():
    log = make_log(event=np.where(np.arange(500) % 2, "view", "purchase"))
    model = tastemap.fit("ease", log)
    purchased = log.to_frame()[log.purchased]
    verbs = set()
    for user in log.users.ids[:20]:
        titles = set(purchased.item_id[purchased.user_id == user].map(TITLES))
        for entry in model.recommend(user).dropna(subset="reason").itertuples():
            verbs.add(is_bought := "you bought" in entry.reason)
            assert not is_bought or set(entry.because) <= titles
    assert verbs == {True, False}


def test_the_tail_of_the_anonymous_list_is_not_called_popular(model):
    reasons = model.recommend(n=30).reason
    assert (reasons.iloc[0], reasons.iloc[-1]) == ("Popular lately", "Next by popularity")
