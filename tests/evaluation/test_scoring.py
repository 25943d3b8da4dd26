from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import tastemap
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.ratings.submatrix import ALL, Thresholds
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=150, n_items=100, n_ratings=6000, seed=1)


def test_scores_match_the_public_model():
    fold = Splitter(RATINGS, SplitSettings()).build_fold(1)
    model, test = tastemap.fit("als", fold.train), fold.test.to_frame()
    scores = Evaluator(fold.test, fold.train).evaluate_method(model.method).metrics
    error = model.predict(test) - test.rating
    assert scores["rmse"] == pytest.approx(np.sqrt((error**2).mean()))
    assert scores["nmae"] == pytest.approx(error.abs().mean() / 4)
    gains = []
    for user, liked in test[test.rating >= 4].groupby("user_id").item_id:
        ranked = model.recommend(user, n=1000)
        gains.append(ndcg_score([ranked.item_id.isin(liked)], [-np.arange(len(ranked))], k=10))
    assert scores["ndcg@10"] == pytest.approx(np.mean(gains))


def test_outlier_rating_does_not_change_the_like_threshold():
    def count_scored_lists(ratings):
        fold = Splitter(ratings, SplitSettings()).build_fold(1)
        method = tastemap.fit("bias", fold.train).method
        return Evaluator(fold.test, fold.train).evaluate_method(method).by_user["lists"].sum()

    with_outlier = replace(RATINGS, value=np.append(10, RATINGS.value[1:])).resolve_scale()
    assert count_scored_lists(with_outlier) == pytest.approx(count_scored_lists(RATINGS), abs=1)
    assert count_scored_lists(RATINGS.resolve_scale(liked_from=5)) < count_scored_lists(RATINGS)


@pytest.mark.parametrize("name", ["pearson", "cosine"])
def test_searching_only_for_test_users_gives_the_same_scores(name, monkeypatch):
    fold = Splitter(RATINGS, SplitSettings()).build_fold(1)
    evaluator = Evaluator(fold.test.take(fold.test.user % 3 == 0), fold.train)
    method = tastemap.fit(name, fold.train).method
    actual = evaluator.evaluate_method(method)
    assert method.training_queries.neighbor_cache.neighborhoods is None
    monkeypatch.setattr("tastemap.evaluation.scoring.MAX_TEST_USER_FRACTION", 0)
    expected = evaluator.evaluate_method(method)
    np.testing.assert_array_equal(actual.predicted, expected.predicted)
    np.testing.assert_array_equal(actual.lists.items, expected.lists.items)


def test_clear_cache_frees_the_folds():
    folds = Folds(Splitter(RATINGS, SplitSettings()), Thresholds())
    cached = folds.get_genre_fold(ALL, 1)
    folds.clear_cache()
    assert folds.get_genre_fold(ALL, 1).train is not cached.train
