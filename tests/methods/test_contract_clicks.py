"""The contract of every registered method on a log of clicks."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import tastemap
from helpers import parametrize_methods
from tastemap.errors import CannotFit, TastemapError
from tastemap.methods.registry import METHODS, list_default_methods

NEED_RATINGS = [name for name, spec in METHODS.items() if "needs_ratings" in spec.tags]
NAMES = [name for name in METHODS if name not in NEED_RATINGS]
# The embeddings differ only in their transformers, which have their own contract tests.
DISTINCT_METHODS = [
    n for n in NAMES if n in list_default_methods("clicks") or "embed" not in METHODS[n].class_path
]
NON_PERSONALIZED = "popular", "trending", "shuffled"


def read_clicks(rows, **options):
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "rating"][: len(rows[0])])
    return tastemap.read_ratings(frame, feedback="clicks", **options).sort_ids()


# Two communities of users, each with its own 20 items, whose popularity falls with their index.
rng = np.random.default_rng(0)
ROWS = [
    (
        f"u{user:03}",
        f"{'ab'[(user + (rng.random() < 0.04)) % 2]}{int(20 * rng.random() ** 1.5)}",
    )
    for user in range(120)
    for _ in range(14)
]
CLICKS = read_clicks(ROWS)


@pytest.fixture(scope="module", params=parametrize_methods(NAMES))
def model(request):
    if request.param == "umap":
        pytest.importorskip("umap")
    # Spectral embeddings weight all dimensions equally, so default neighbourhoods would mix both.
    settings = (
        {"n_components": 2, "n_voters": 30}
        if "spectral" in METHODS[request.param].class_path
        else {}
    )
    return tastemap.fit(request.param, CLICKS, **settings)


@pytest.mark.parametrize("name", NEED_RATINGS)
def test_a_method_that_needs_ratings_raises_cannot_fit(name):
    assert name not in list_default_methods("clicks")
    with pytest.raises(CannotFit, match=f"{name} needs ratings, and these are clicks"):
        tastemap.fit(name, CLICKS)


def test_lists_contain_unseen_items_of_the_users_community(model):
    lists = model.recommend_all(n=3)
    assert lists.merge(CLICKS.to_frame()).empty
    in_community = lists.item_id.str[0] == lists.user_id.map(lambda user: "ab"[int(user[1:]) % 2])
    assert (
        in_community.mean() < 0.6 if model.name in NON_PERSONALIZED else in_community.mean() > 0.8
    )


def test_there_are_no_ratings_to_predict(model):
    pairs = pd.DataFrame({"user_id": ["u000"], "item_id": ["a1"]})
    for predict in lambda: model.predict(pairs), lambda: model.predict_new(["a0"], ["a1"]):
        with pytest.raises(TastemapError, match="fitted on clicks, so there are no ratings"):
            predict()
    assert model.recommend("u000").reindex(columns=["predicted_rating"]).isna().all(axis=None)


def test_an_update_adds_events_users_and_items_and_survives_saving(model, tmp_path):
    new_rows = [("new", f"b{item}") for item in range(8)] + [("new", "launch"), ROWS[0]]
    updated = model.update(pd.DataFrame(new_rows, columns=["user_id", "item_id"]))
    updated.save(tmp_path / "model")
    loaded = tastemap.load(tmp_path / "model")
    assert len(loaded.ratings.events) == len(ROWS) + len(new_rows)
    pd.testing.assert_frame_equal(loaded.recommend("new"), updated.recommend("new"))
    assert np.isfinite(loaded.recommend("new").score).all()
    assert "launch" in set(loaded.recommend("u001", n=100).item_id)
    assert model.name in NON_PERSONALIZED or loaded.recommend("new").item_id[0].startswith("b")


@pytest.mark.parametrize("name", parametrize_methods(DISTINCT_METHODS))
def test_with_repeats_lists_contain_items_from_the_history(name):
    lists = tastemap.fit(name, replace(CLICKS, repeats=True)).recommend_all(n=3)
    assert len(lists.merge(CLICKS.to_frame())) > len(lists) / 5


@pytest.mark.parametrize("name", parametrize_methods(["svd", "cosine", "atlas"]))
def test_a_partly_rated_log_ranks_from_all_rows_and_predicts_from_the_rated(name, tmp_path):
    stars = [1 + (int(user[1:]) + int(item[1:])) % 5 for user, item in ROWS]
    rows = [(*row, stars[index] if index % 3 == 0 else None) for index, row in enumerate(ROWS)]
    partly_rated = read_clicks(rows)
    tastemap.fit(name, partly_rated).save(tmp_path / "model")
    model = tastemap.load(tmp_path / "model")
    pairs = partly_rated.rated.to_frame()
    assert model.recommend_all().merge(CLICKS.to_frame()).empty
    np.testing.assert_allclose(
        model.predict(pairs), tastemap.fit(name, partly_rated.rated).predict(pairs), atol=1e-5
    )
    new_rows = pd.DataFrame({"user_id": "new", "item_id": ["a0", "a1"], "rating": [5, None]})
    assert 1 <= model.update(new_rows).predict(new_rows.drop(columns="rating"))[1] <= 5


EDGE_CASES = {
    "one click": [("a", "x")],
    "one click each": [(user, user % 7) for user in range(40)],
    "everyone has everything": [(user, item) for user in range(25) for item in range(12)],
    "nothing in common": [(user, 3 * user + item) for user in range(30) for item in range(3)],
}


@cache
def read_edge_case(case):
    return read_clicks(EDGE_CASES[case])


@pytest.mark.parametrize("name", parametrize_methods(DISTINCT_METHODS))
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_give_finite_results_or_cannot_fit(name, case):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            model = tastemap.fit(name, read_edge_case(case))
        except CannotFit:
            assert case != "nothing in common"
            return
        assert np.isfinite(model.recommend_all().score).all()
    assert np.isfinite(model.embedding.to_numpy()).all()
