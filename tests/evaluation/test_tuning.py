from dataclasses import replace

import numpy as np
import pandas as pd

import tastemap
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.tuning import find_best_trial, tune_method
from tastemap.evaluation.windows import Window
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=150, n_items=100, n_ratings=6000, seed=1)


def test_tuning_starts_from_the_defaults_and_leaves_fixed_settings_alone():
    trials = tune_method("pca", RATINGS, {"n_components": 3}, SplitSettings(tune=8))
    trial_settings = pd.DataFrame([trial.settings for trial in trials])
    assert trial_settings.n_components.tolist() == [3] * 8
    assert trial_settings.n_voters[0] == tastemap.fit("pca", RATINGS).settings["n_voters"]
    assert {trial.metric for trial in trials} == {"ndcg@10"}
    assert find_best_trial(trials).value == max(trial.value for trial in trials) > trials[0].value


def test_tuning_for_ratings_minimises_rmse():
    trials = tune_method(
        "pca", RATINGS, {"n_components": 3}, SplitSettings(tune=8, tune_for="rmse")
    )
    assert {trial.metric for trial in trials} == {"rmse"}
    assert find_best_trial(trials).value == min(trial.value for trial in trials) < trials[0].value


def test_lists_for_a_horizon_are_tuned_on_the_latest_one():
    ratings = replace(RATINGS, time=np.random.default_rng(0).uniform(0, 100, len(RATINGS)))
    (trial,) = tune_method("als", ratings, {}, SplitSettings(tune=1), horizon=25)
    end = ratings.time.max()
    fold = Window(end - 25, end).build_returning_fold(ratings)
    scores = Evaluator(fold.test, fold.train).evaluate_method(
        tastemap.fit("als", fold.train).method
    )
    assert trial.value == scores.metrics["ndcg@10"]
    # Too few users in the latest horizon: the study's own kind of split.
    assert tune_method("als", ratings, {}, SplitSettings(tune=1), horizon=1) == tune_method(
        "als", ratings, {}, SplitSettings(tune=1)
    )
