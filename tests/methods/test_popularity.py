"""No single user or mistyped date sets a trend, and reasons about trends are true."""

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.ratings.catalogue import Catalogue


def make_events(user, item, day):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"user_id": user, "item_id": item, "rated_at": times})


def make_shop():
    """300 users with 2,000 events in 100 days, and constant demand for each of 100 items."""
    rng = np.random.default_rng(0)
    demand = 1 / np.arange(5, 105)
    items = rng.choice(100, 2_000, p=demand / demand.sum())
    return make_events(rng.integers(300, size=2_000), items, rng.uniform(0, 100, 2_000))


SHOP = make_shop()
OUTLIERS = {
    "bot": make_events(999, 85 + np.arange(20_000) % 15, np.linspace(99, 101, 20_000)),
    "mistyped year": make_events(999, np.arange(75, 100), np.full(25, 27_000)),
}


@pytest.mark.parametrize("outlier", OUTLIERS)
@pytest.mark.parametrize("name", ["popular", "trending", "atlas"])
def test_one_user_does_not_change_the_lists_of_others(name, outlier):
    clean = tastemap.fit(name, SHOP)
    model = tastemap.fit(name, pd.concat([SHOP, OUTLIERS[outlier]]))
    for arguments in {}, {"history": ["3"]}:
        result = model.recommend(**arguments)
        assert len(set(result.item_id) & set(clean.recommend(**arguments).item_id)) >= 8
        assert result.item_id.astype(int).max() < 75
    assert not model.recommend("0", n=100).reason.str.contains("Rising").any()


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("name", ["trending", "atlas"])
def test_a_bot_does_not_set_the_half_life_where_demand_changes(name, repeats):
    is_recent = SHOP.rated_at > SHOP.rated_at.quantile(0.8)
    shop = SHOP.assign(item_id=(SHOP.item_id + 30 * is_recent) % 100)
    expected = tastemap.fit(name, shop, repeats=repeats).recommend()
    actual = tastemap.fit(name, pd.concat([shop, OUTLIERS["bot"]]), repeats=repeats).recommend()
    assert set(actual.item_id) == set(expected.item_id)


def test_a_bot_does_not_break_ties_in_popular():
    counts = tastemap.fit("popular", pd.concat([SHOP, OUTLIERS["bot"]])).method.counts
    assert counts == pytest.approx(tastemap.fit("popular", SHOP).method.counts, abs=0.01)


def test_an_item_with_steady_repeat_purchases_is_not_rising():
    user, day = np.indices((20, 20)).reshape(2, -1)
    log = pd.concat([SHOP, make_events(user, 500, day * 5 + user / 4)])
    (reason,) = tastemap.fit("atlas", log).recommend("100", only=["500"]).reason
    assert "Rising" not in reason


def test_an_unpopular_item_is_explained_by_its_genre():
    log = pd.concat([SHOP, make_events([900, 901], [500, 501], [50, 51])])
    catalogue = Catalogue(genres={"500": ("Horror",), "501": ("Horror",), "502": ("Horror",)})
    model = tastemap.fit("atlas", tastemap.read_ratings(log).with_catalogue(catalogue))
    result = model.recommend(history=["500"], only=["501", "502", "99"]).set_index("item_id")
    assert result.reason.to_dict() == {
        "501": "Similar to 500",
        "502": "Similar to 500",
        "99": "Recommended for you",
    }
