"""Atlas's lists and similar items, against dense formulas and planted behaviour."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.methods.atlas.lists import examples, graph, links, signals
from tastemap.methods.atlas.lists import model as list_model
from tastemap.methods.atlas.lists.features import FEATURE_INDEX
from tastemap.methods.atlas.lists.reranker import Examples, Reranker
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.synthetic import generate

pytestmark = pytest.mark.filterwarnings("ignore::tastemap.errors.TastemapWarning")

DAY = 86_400
START = 1.6e9
WORDS = "Teapot", "Spade", "Candle"


def make_clicks(rows):
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "day"])
    frame["rated_at"] = START + DAY * frame.pop("day")
    return tastemap.read_ratings(frame)


def make_group_rows(n_users=120):
    """Each user clicks within one of three groups of items, at any time in 100 days."""
    rng = np.random.default_rng(0)
    return [
        (user, f"{'abc'[user % 3]}{item}", rng.uniform(0, 100))
        for user in range(n_users)
        for item in rng.choice(20, 8, replace=False)
    ]


def recommend_ids(model, **arguments):
    return model.recommend(**arguments).item_id.tolist()


@pytest.fixture(scope="module")
def rated():
    return tastemap.fit("atlas", generate(200, 120, 5_000, seed=1), timeless=True)


@pytest.fixture(scope="module")
def shop():
    titles = {
        f"{g}{i}": f"{word} {g}{i}" for g, word in zip("abc", WORDS, strict=True) for i in range(20)
    }
    genres = {id_: (id_[0],) for id_ in titles}
    catalogue = Catalogue(titles | {"new": "Teapot deluxe"}, genres | {"new": ("a",)})
    return tastemap.fit("atlas", make_clicks(make_group_rows()).with_catalogue(catalogue))


@pytest.fixture
def learning(monkeypatch):
    monkeypatch.setattr(list_model, "MIN_LEARNING_PAIRS", 0)
    monkeypatch.setattr(list_model, "MIN_FORWARD_LEARNING_PAIRS", 0)


def test_link_and_manifold_features_equal_their_dense_formulas(rated):
    method = rated.method
    ratings = rated.ratings
    x = ratings.matrix(graph.compute_edge_weights(ratings)).toarray()
    weighted = x / np.sqrt(x.sum(axis=1, keepdims=True) + 1)
    norms = np.sqrt(weighted.sum(axis=0) + links.SHRINKAGE * weighted[x > 0].mean())
    cosine = weighted.T @ x / np.outer(norms, norms) * (1 - np.eye(len(norms)))
    query = method.training_queries.take(np.array([5]))
    history = query.ratings.matrix(method.signals.compute_weights(query.ratings)).toarray()[0]
    candidates = method.signals.retrieve_candidates(query.ratings, query.coordinates)
    items = candidates.items[0]
    features = candidates.features[0].T

    sums = (history / history.sum() @ cosine)[items]
    np.testing.assert_allclose(
        features[:, FEATURE_INDEX["links_uniform"]], np.log1p(sums / 5e-4), rtol=1e-4
    )
    vectors = method.lists.graph.eigenvectors
    scales = method.signals.item_scales
    smooth = (history / scales @ vectors @ vectors.T * scales)[items]
    expected = np.arcsinh(smooth / np.sqrt(np.mean(smooth**2)))
    np.testing.assert_allclose(features[:, FEATURE_INDEX["low_pass_wide"]], expected, atol=1e-3)


def test_the_ranker_learns_what_no_linear_score_can():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3_000, 10, 3)).astype(np.float32)
    best = (features[..., 0] * features[..., 1]).argmax(axis=1)
    data = Examples(
        5 + 3 * features.mT.copy(), np.zeros((3_000, 10), np.float32), np.eye(10, dtype="f4")[best]
    )
    ranker = Reranker.from_linear(np.float32([0, 0, 0.2])).fit_correction(
        data, np.ones(3, bool), rng
    )
    assert (ranker.compute_logits(data.features).argmax(axis=1) == best).mean() > 0.75


def test_a_history_gets_the_list_of_a_known_user_with_it(rated):
    own = rated.ratings.to_frame().query("user_id == '7'")
    pd.testing.assert_frame_equal(rated.recommend(history=own), rated.recommend("7"), rtol=1e-4)


def test_items_beyond_the_candidates_follow_them_with_scores_of_their_own(rated, monkeypatch):
    monkeypatch.setattr(signals, "CANDIDATE_COUNT", 10)
    method = tastemap.fit("atlas", rated.ratings).method
    query = method.training_queries.take(np.array([0]))
    scores = method.rank(replace(query, coordinates=query.coordinates * 1e4))[0]
    candidates = method.signals.retrieve_candidates(query.ratings, query.coordinates).items[0]
    remaining = np.delete(scores, [*candidates, *query.ratings.item])
    assert scores[candidates].min() > remaining.max() > remaining.min() > 0
    assert len(np.unique(remaining)) > 0.9 * len(remaining)


def test_a_dislike_draws_nothing_in_and_is_never_a_reason():
    rng = np.random.default_rng(0)
    rows = [(user, item, rng.integers(1, 6)) for user, item, _ in make_group_rows()]
    fitted = tastemap.fit("atlas", pd.DataFrame(rows, columns=["user_id", "item_id", "rating"]))
    best = fitted.recommend(history={f"a{i}": 2 for i in range(10)} | {"b0": 5})
    assert best.item_id.str.startswith("b").all()
    assert best.because.tolist() == [["b0"]] * 10


def test_one_click_places_a_visitor_and_is_the_reason(shop):
    best = shop.recommend(history=["b3"])
    assert best.item_id.str.startswith("b").all()
    assert best.reason.str.endswith("of your interest in Spade b3").all()
    assert best.predicted_rating.isna().all()


def test_a_new_hit_leads_unless_the_lists_are_timeless():
    old = [(user, "old", user % 50) for user in range(60, 120)]
    log = make_clicks(
        make_group_rows() + old + [(user, "hit", 100 + user / 100) for user in range(60, 100)]
    )
    first = tastemap.fit("atlas", log).recommend("0", only=["old", "hit"]).iloc[0]
    assert first.item_id == "hit"
    assert first.reason.startswith("Rising")
    for timeless in (
        tastemap.fit("atlas", log, timeless=True),
        tastemap.fit("atlas", replace(log, timeless=True)),
    ):
        assert recommend_ids(timeless, user="0", only=["old", "hit"]) == ["old", "hit"]


def test_it_learns_from_earlier_windows_that_only_the_latest_items_matter(learning):
    # Users move on to another group of items every 25 days.
    rng = np.random.default_rng(0)
    rows = [
        (user, f"{group}-{item}", 25 * phase + rng.uniform(0, 25) - user % 25)
        for user in range(300)
        for phase, group in enumerate(rng.permutation(8)[:4])
        for item in rng.choice(15, 6, replace=False)
    ]
    fitted = tastemap.fit("atlas", make_clicks([row for row in rows if row[2] < 76]))
    assert fitted.notes["list_weights"] == "learnt on earlier windows"
    history = [(0, f"0-{i}", 20) for i in range(6)] + [(0, f"1-{i}", 75.9) for i in range(3)]
    best = recommend_ids(
        fitted.update(make_clicks([("new", *row[1:]) for row in history])), user="new", n=5
    )
    assert all(item.startswith("1-") for item in best)


def test_with_repeats_a_habit_comes_first():
    log = make_clicks(make_group_rows() + [(0, "b5", day) for day in range(10, 100, 10)])
    first = tastemap.fit("atlas", replace(log, repeats=True)).recommend("0").iloc[0]
    assert (first.item_id, first.reason) == ("b5", "You have had this before")
    assert "b5" not in recommend_ids(tastemap.fit("atlas", log), user="0", n=60)


def test_an_inner_fit_sees_nothing_of_its_window():
    log = make_clicks(make_group_rows())
    splits = examples.make_time_splits(log, np.random.default_rng(0))[: examples.MAX_WINDOWS]
    assert len(splits) == examples.MAX_WINDOWS
    assert all(log.time[train].max() < log.time[test].min() for train, test in splits)


def test_learnt_lists_survive_saving_and_do_not_depend_on_threads(
    rated, learning, monkeypatch, tmp_path
):
    fitted = tastemap.fit("atlas", rated.ratings, timeless=True)
    assert fitted.notes["list_weights"] == "learnt on held-out pairs"
    fitted.save(tmp_path / "model")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    again = tastemap.fit("atlas", rated.ratings, timeless=True)
    for other in tastemap.load(tmp_path / "model"), again:
        pd.testing.assert_frame_equal(other.recommend_all(), fitted.recommend_all())


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_tiny_log_can_be_learnt_from(seed, learning, monkeypatch):
    monkeypatch.setattr(examples, "MIN_RETURNING_USERS", 1)
    rng = np.random.default_rng(seed)
    log = make_clicks(rng.integers(rng.integers(1, 12, 3), size=(rng.integers(1, 80), 3)).tolist())
    method = tastemap.fit("atlas", replace(log, repeats=bool(seed % 2))).method
    assert np.isfinite(method.rank(method.training_queries)).all()


def test_an_update_brings_a_new_item_to_those_like_its_buyers(shop):
    updated = shop.update(make_clicks([(user, "fresh", 101) for user in range(3, 60, 3)]))
    assert "fresh" in recommend_ids(updated, user="0", n=3)
    assert "fresh" not in recommend_ids(updated, user="1", n=3)


def test_an_unrated_item_is_offered_to_those_who_like_its_kind(shop):
    fan = shop.recommend(history=[f"a{i}" for i in range(12)]).set_index("item_id")
    assert fan.reason["new"].startswith("Similar to Teapot")
    assert "new" not in recommend_ids(shop, history=["b0", "b1"], n=18)
    assert shop.similar_items("new").item_id.str.startswith("a").all()
    assert "new" in shop.similar_items("a0", n=20).item_id.tolist()


def test_many_unrated_items_do_not_flood_a_list(shop):
    genres = shop.ratings.catalogue.genres | {f"new{i}": ("a",) for i in range(200)}
    fitted = tastemap.fit("atlas", shop.ratings.with_catalogue(Catalogue({}, genres)))
    assert all(item.startswith("a") for item in recommend_ids(fitted, user="0"))


@pytest.mark.slow
def test_similar_films_look_right(real_data, monkeypatch):
    monkeypatch.setattr(list_model, "MIN_FORWARD_LEARNING_PAIRS", 10**9)
    directory = real_data / "ml-latest-small"
    ratings = tastemap.read_ratings(directory / "ratings.csv", items=directory / "movies.csv")
    fitted = tastemap.fit("atlas", ratings, sweeps=2)
    titles = set(fitted.similar_items("Toy Story (1995)").title)
    assert {"Toy Story 2 (1999)", "Monsters, Inc. (2001)", "Aladdin (1992)"} <= titles
    neighbors = fitted.similar_items("Tokyo Godfathers (2003)").item_id
    assert fitted.ratings.item_counts[fitted.ratings.items.get_rows(neighbors)].min() > 2
    assert all("Animation" in ratings.catalogue.genres[item] for item in neighbors[:5])


def test_a_history_of_one_genre_gets_that_genre():
    # Everyone has the same hits, and the genre has no audience of its own.
    rng = np.random.default_rng(0)
    rows = [(user, f"hit{i}", 0) for user in range(200) for i in rng.choice(20, 12, replace=False)]
    rows += [(user, f"horror{i}", 0) for user in range(200) for i in rng.choice(12, 2)]
    genres = {item: (item.rstrip("0123456789"),) for _, item, _ in rows}
    fitted = tastemap.fit("atlas", make_clicks(rows).with_catalogue(Catalogue({}, genres)))
    best = recommend_ids(fitted, history=[f"horror{i}" for i in range(5)], n=5)
    assert all(item.startswith("horror") for item in best)


def test_a_second_listing_of_a_history_item_is_not_offered(shop):
    catalogue = shop.ratings.catalogue.merge(Catalogue({"twin": "TEAPOT A0"}, {"twin": ("a",)}))
    fitted = tastemap.fit("atlas", shop.ratings.with_catalogue(catalogue))
    assert "twin" not in recommend_ids(fitted, history=[f"a{i}" for i in range(10)])


def test_a_large_log_is_learnt_from_a_sample_of_whole_histories(learning, monkeypatch):
    log = make_clicks(make_group_rows(600))
    monkeypatch.setattr(examples, "MAX_PAIRS", len(log) // 3)
    monkeypatch.setattr(examples, "MAX_PAIRS_PER_ITEM", 0)
    sample = examples.sample_users(log, np.random.default_rng(0))
    assert 0.25 < len(sample) / len(log) < 0.42
    assert (sample.user_counts == log.user_counts[log.users.get_rows(sample.users)]).all()
    assert tastemap.fit("atlas", log).notes["list_weights"].startswith("learnt")


def test_sampled_candidates_keep_the_targets_and_the_softmax_denominator():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2_000, 250)).astype(np.float32)
    targets = np.eye(250, dtype=np.float32)[rng.integers(250, size=2_000)]
    examples = Examples(logits[:, None], np.zeros_like(logits), targets)
    sample = examples.sample_candidates(logits, rng)
    assert sample.features.shape == (2_000, 1, 80)
    assert sample.targets.sum(axis=1) == pytest.approx(1)
    denominators = np.exp(sample.features[:, 0] + sample.log_weights).sum(axis=1)
    assert (denominators / np.exp(logits).sum(axis=1)).mean() == pytest.approx(1, abs=0.01)
