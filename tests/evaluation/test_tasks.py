from dataclasses import replace

import numpy as np
import pytest

import tastemap
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.evaluation.tasks import Task, score_fold
from tastemap.methods.baselines.popular import Popular
from tastemap.methods.registry import list_default_methods
from tastemap.ratings.submatrix import ALL, Thresholds
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=150, n_items=100, n_ratings=6000, seed=1)
GENRE = max(RATINGS.genre_items, key=lambda genre: len(RATINGS.genre_items[genre]))


@pytest.mark.parametrize("method", list_default_methods())
@pytest.mark.slow
def test_other_test_ratings_change_no_prediction(method):
    fold = Splitter(RATINGS, SplitSettings()).build_fold(1)
    forged = replace(fold.test, value=np.random.default_rng(0).uniform(-50, 50, len(fold.test)))
    for genre in (ALL, GENRE):
        original, altered = (
            score_fold(
                Folds(Splitter(fold.train, SplitSettings(tune=2), test), Thresholds()),
                Task(genre, method, {}, 1),
            )
            for test in (fold.test, forged)
        )
        np.testing.assert_array_equal(original.scores.predicted, altered.scores.predicted)
        assert original.fit.trials == altered.fit.trials
        assert original.scores.metrics["recall@10"] != altered.scores.metrics["recall@10"]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["random", "time"])
def test_recorded_settings_reproduce_the_scores_on_a_test_file(split, make_folds):
    fold = make_folds(RATINGS, split=split).get_full_fold(1)
    train = replace(fold.train, timeless=False)
    folds = Folds(Splitter(train, SplitSettings(), fold.test), Thresholds())
    result = score_fold(folds, Task(ALL, "atlas", {}, 1))
    assert result.fit.settings["timeless"] == (split == "random")
    model = tastemap.fit("atlas", train, **result.fit.settings)
    scores = Evaluator(folds.get_full_fold(1).test, train).evaluate_method(model.method)
    assert scores.metrics["ndcg@10"] == result.scores.metrics["ndcg@10"]


@pytest.mark.parametrize("genre", [ALL, GENRE])
def test_leave_last_out_tunes_on_the_validation_item(make_folds, genre):
    folds = make_folds(RATINGS, split="leave-last-out", tune=1)
    fold = folds.get_genre_fold(genre, 1)
    (trial,) = score_fold(folds, Task(genre, "ease", {}, fold=1)).fit.trials
    validation = folds.get_full_fold(1).validation.reindex_items(fold.train.items)
    method = tastemap.fit("ease", fold.train).method
    expected = Evaluator(validation, fold.train).evaluate_method(method).metrics["ndcg@10"]
    assert trial.value == pytest.approx(expected)
    assert expected > 0


def test_leave_last_out_ranks_all_users_in_session(make_folds, monkeypatch):
    monkeypatch.setattr("tastemap.evaluation.scoring.MAX_SCORED_LISTS", 5)
    batches = []
    rank = Popular.rank
    monkeypatch.setattr(Popular, "rank", lambda *args: batches.append(args[1]) or rank(*args))
    folds = make_folds(RATINGS, split="leave-last-out")
    scores = score_fold(folds, Task(ALL, "popular", {}, fold=1)).scores
    assert scores.by_user["lists"].sum() == folds.get_full_fold(1).test.liked.sum() > 5
    assert batches[-1].in_session
    assert (batches[-1].user_indices >= 0).all()


def test_leave_last_out_measures_agreement_for_training_users(make_folds):
    folds = make_folds(RATINGS, split="leave-last-out")
    users, sums = score_fold(folds, Task(ALL, "pca", {}, fold=1)).agreement
    assert len(users) == len(sums["heldout_agreement xy"]) == len(RATINGS.users)
