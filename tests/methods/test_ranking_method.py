"""Properties that all subclasses of `RankingMethod` share."""

import numpy as np
import pytest

import tastemap
from helpers import make_community_matrix, matrix_to_ratings
from tastemap.methods.base import Pairs
from tastemap.ratings.table import Ratings

MATRIX = make_community_matrix(users=160, items=80, count=4)
CASES = {
    "ease primal": ("ease", MATRIX, {}),
    "ease dual": ("ease", MATRIX[:60], {}),
    "ease in blocks": ("ease", MATRIX, {"max_size": 50}),
    "item_knn": ("item_knn", MATRIX, {"n_neighbors": 15}),
    "ials with few factors": ("ials", MATRIX, {"n_components": 4}),
    "ials with many factors": ("ials", MATRIX, {"n_components": 30}),
    "graph_filter": ("graph_filter", MATRIX, {"n_neighbors": 30}),
}


@pytest.fixture(scope="module", params=CASES.values(), ids=CASES)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def model(case):
    name, matrix, settings = case
    return tastemap.fit(name, matrix_to_ratings(matrix), **settings)


def get_communities(ids):
    return {int(id_[1:]) % 4 for id_ in ids}


def test_item_weights_reproduce_the_scores(model, tmp_path):
    model.save(tmp_path / "model")
    method = tastemap.load(tmp_path / "model").method
    query = method.fold_in_users(matrix_to_ratings(np.array([[5, 1, 3, np.nan, 4, 5, 2, 5]])))
    history = method.build_query_matrix(query.ratings)
    weights = method.compute_item_weights(history.indices, history.data, np.arange(80))
    np.testing.assert_allclose(
        weights @ history.data, model.method.compute_scores(query)[0], atol=1e-4
    )


def test_reasons_are_liked_items_of_the_same_community(model):
    recommendations = model.recommend(
        history={"i0000": 5, "i0004": 5, "i0001": 5, "i0002": 1}, n=79
    )
    assert not any("i0002" in titles for titles in recommendations.because)
    for item, titles in zip(recommendations.item_id[:10], recommendations.because, strict=False):
        assert get_communities(titles[:1]) == get_communities([item])


def test_batched_explanations_equal_single_explanations(model):
    method = model.method
    items = np.array([3, 9, 40])
    users = method.training_queries.take(slice(3))
    pairs = Pairs(np.repeat([0, 2], 3), np.tile(items, 2), np.full(6, np.nan))
    alone = [method.explain(users.take(np.array([user])), items)["because"] for user in (0, 2)]
    assert list(method.explain_all(users, pairs)["because"]) == [*alone[0], *alone[1]]


def test_play_counts_weigh_by_their_logarithm_and_lists_stay_in_the_community(case):
    name, matrix, settings = case
    rated = matrix_to_ratings(matrix)
    plays = np.random.default_rng(0).lognormal(5, 2, len(rated)) + 1
    log = Ratings.from_rows(
        rated.users, rated.items, rated.user, rated.item, plays, feedback="clicks"
    )
    model = tastemap.fit(name, log, **settings)
    assert model.method.build_training_matrix(model.ratings).max() < 3
    lists = model.recommend_all(3)
    same = [
        len(get_communities(pair)) == 1 for pair in zip(lists.user_id, lists.item_id, strict=True)
    ]
    assert np.mean(same) > 0.95


def test_a_new_item_reaches_the_lists_of_its_community(case):
    name, matrix, settings = case
    early = matrix.copy()
    early[:, -1] = np.nan
    late = matrix_to_ratings(np.where(np.isnan(early), matrix, np.nan))
    lists = tastemap.fit(name, matrix_to_ratings(early), **settings).update(late).recommend_all(5)
    assert get_communities(lists.user_id[lists.item_id == "i0079"]) == {3}
