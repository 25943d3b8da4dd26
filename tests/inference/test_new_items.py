"""New items in lists, histories, carts and similar items, under methods of every kind."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.inference.interleaving import Ranking
from tastemap.inference.new_items import get_new_items
from tastemap.ratings.catalogue import Catalogue
from tests.shop import END, KINDS, make_items, make_log, make_sales

METHODS = "atlas", "item_knn", "ials", "popular", "svd"
NEW_ITEMS = {"new-tea": "tea", "new-garden": "garden", "new-bath": "bath"}


def read_shop(log=None, new_items=NEW_ITEMS):
    return tastemap.read_ratings(make_log() if log is None else log, make_items(new_items))


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    return tastemap.fit(request.param, read_shop())


def list_ids(model, **arguments):
    return model.recommend(**arguments).item_id.tolist()


def get_ranks(model, item_id, n=70):
    lists = model.recommend_all(n)
    return lists[lists.item_id == item_id].set_index("user_id")["rank"]


def is_tea(item_ids):
    return all(item_id.startswith("tea") for item_id in item_ids)


def test_a_new_item_reaches_only_users_who_like_its_kind(model):
    users = get_ranks(model, "new-tea", n=25).index.astype(int)
    assert len(users) > 0
    assert (users % len(KINDS) == 0).all()


def test_a_shelf_of_new_items_is_full_and_personal(model):
    for user, kind in enumerate(KINDS):
        shelf = model.recommend(user, only=list(NEW_ITEMS))
        assert sorted(shelf.item_id) == sorted(NEW_ITEMS)
        assert shelf.item_id[0] == f"new-{kind}"
        assert shelf.reason[0].startswith("Similar to")
        assert shelf.score.is_monotonic_decreasing


def test_an_anonymous_visitor_gets_a_full_shelf_but_no_new_item_unasked(model):
    assert sorted(list_ids(model, only=list(NEW_ITEMS))) == sorted(NEW_ITEMS)
    assert not set(list_ids(model, n=60)) & set(NEW_ITEMS)


@pytest.mark.parametrize("argument", ["history", "cart"])
def test_a_request_with_only_a_new_item_gets_its_kind(model, argument):
    result = model.recommend(**{argument: ["new-tea"]}, n=4)
    assert is_tea(result.item_id)
    assert result.reason.str.contains("Hygge new_tea").all()


def test_a_new_item_in_a_cart_takes_half_of_a_known_users_list(model):
    item_ids = list_ids(model, user=1, cart=["new-tea"], n=8)
    assert sum(item_id.startswith("tea") for item_id in item_ids) >= 4
    assert "new-tea" not in item_ids


def test_similar_items_follow_the_description(model):
    assert is_tea(model.similar_items("new-tea", n=10).item_id)
    assert len(model.similar_items("tea0", only=list(NEW_ITEMS))) == 3
    assert model.similar_items("tea0", only=list(NEW_ITEMS)).item_id[0] == "new-tea"


def test_a_first_sale_lowers_the_item_in_no_list(model):
    updated = model.update(make_sales("new-tea", ["buyer"]))
    before = get_ranks(model, "new-tea")
    assert (get_ranks(updated, "new-tea")[before.index] <= before).all()
    assert is_tea(list_ids(updated, user="buyer", n=4))


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_first_sale_lowers_the_item_in_no_list_after_a_refit(is_dated):
    logs = [make_log(), pd.concat([make_log(), make_sales("new-tea", ["buyer"])])]
    before, after = (
        get_ranks(
            tastemap.fit("item_knn", read_shop(log if is_dated else log.iloc[:, :2])), "new-tea"
        )
        for log in logs
    )
    assert before.min() <= 25
    assert (after[before.index] <= before).all()


def test_events_overrule_misleading_content():
    model = tastemap.fit("item_knn", read_shop())
    updated = model.update(make_sales("new-tea", range(1, 150, 3)))
    assert not get_new_items(updated.method).is_new[updated.ratings.items.get_rows(["new-tea"])]
    assert updated.similar_items("new-tea", n=5).item_id.str.startswith("garden").all()


def test_an_old_item_with_one_sale_is_not_new():
    old_sale = make_sales("new-tea", ["buyer"]).assign(time=END - pd.Timedelta(days=60))
    model = tastemap.fit("popular", read_shop(pd.concat([make_log(), old_sale])))
    new_items = get_new_items(model.method)
    assert sorted(new_items.items.ids[new_items.rows]) == ["new-bath", "new-garden"]


@pytest.mark.parametrize("method", ["item_knn", "popular"])
def test_many_new_items_do_not_flood_lists(method):
    ratings = read_shop(new_items={f"new{index}": "tea" for index in range(300)})
    lists = tastemap.fit(method, ratings).recommend_all(20)
    is_new = lists.item_id.str.startswith("new")
    assert (5 * is_new.groupby(lists.user_id).cumsum() <= lists["rank"]).all()
    assert is_new.mean() < 0.05


def test_an_item_without_content_is_listed_last():
    ratings = read_shop()
    ratings = ratings.with_catalogue(ratings.catalogue.merge(Catalogue({"blank": "Zzz"})))
    model = tastemap.fit("item_knn", ratings)
    assert list_ids(model, user=0, n=100)[-1] == "blank"
    assert model.similar_items("blank").empty


def test_a_disliked_new_item_attracts_nothing_and_a_listed_one_has_a_rating():
    log = make_log().assign(rating=lambda frame: 3 + frame.index % 3)
    model = tastemap.fit("bias", tastemap.read_ratings(log, make_items(NEW_ITEMS), scale=(1, 5)))
    assert is_tea(list_ids(model, history={"new-tea": 5}, n=4))
    assert not is_tea(list_ids(model, history={"new-tea": 1}, n=4))
    assert model.recommend(0, only=list(NEW_ITEMS)).predicted_rating.between(1, 5).all()


def test_stored_lists_equal_computed_ones(model):
    stored = replace(model, precomputed=model.recommender.precompute_lists(70))
    for user in range(3):
        pd.testing.assert_frame_equal(
            stored.recommend(user, n=60), model.recommend(user, n=60), rtol=1e-3
        )


def test_inserted_scores_keep_their_order_among_ties():
    ranking = Ranking.from_scores(np.array([[3, 0, -np.inf, 0]], np.float32))
    (scores,) = ranking.compute_inserted_scores(np.array([[0, 1, 1, 3, 9]]), 1e-13)
    assert scores[0] > 3 > scores[1] > scores[2] > 0 > scores[3] > scores[4]
