"""Hyperparameter search on a validation split, with an equal budget for every method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tastemap.errors import CannotFit
from tastemap.evaluation.metrics import NDCG
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.evaluation.windows import MIN_BACKTEST_USERS, Window
from tastemap.plugins.fitting import fit_method, parse_settings
from tastemap.ratings.table import Ratings


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    metric: str
    value: float

    @property
    def loss(self) -> float:
        return self.value if self.metric == "rmse" else -self.value


def tune_method(
    name: str,
    train: Ratings,
    fixed: dict[str, Any],
    protocol: SplitSettings,
    horizon: float = 0,
    validation: Evaluator | None = None,
) -> list[Trial]:
    """Return the trials in order. The first has the defaults; `fixed` settings are not searched.

    Without `validation`, the trials are scored on a split of `train`.
    """
    defaults = parse_settings(name, fixed)
    space = {key: bounds for key, bounds in defaults.get_search_space().items() if key not in fixed}
    if not (space and protocol.tune):
        return []
    import optuna

    evaluator = validation or _build_validation_split(train, protocol, horizon)
    if not (len(evaluator.train) and len(evaluator.test)):
        return []
    optimizes_lists = protocol.tune_for == "ndcg" and evaluator.scored_user_count > 0
    initial = {key: getattr(defaults, key) for key in space}

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=protocol.seed, n_startup_trials=5)
    search = optuna.create_study(sampler=sampler)
    trials = []
    search.enqueue_trial(initial)
    for _ in range(protocol.tune):
        trial = search.ask()
        trial_settings = dict(fixed)
        for key, bounds in space.items():
            bounds = replace(
                bounds, low=min(bounds.low, initial[key]), high=max(bounds.high, initial[key])
            )
            trial_settings[key] = (
                trial.suggest_int(key, int(bounds.low), int(bounds.high), log=True)
                if isinstance(initial[key], int)
                else trial.suggest_float(key, bounds.low, bounds.high, log=True)
            )
        try:
            method = fit_method(name, evaluator.train, protocol.seed, trial_settings)
        except CannotFit:
            search.tell(trial, state=optuna.trial.TrialState.FAIL)
            continue
        metric = (
            NDCG if optimizes_lists or not (method.rating_predictor and evaluator.rated) else "rmse"
        )
        scores = evaluator.evaluate_method(method, lists=metric == NDCG, ratings=metric != NDCG)
        trials.append(Trial(trial_settings, metric, scores.metrics.get(metric, 0.0)))
        search.tell(trial, trials[-1].loss)
    return trials


def find_best_trial(trials: list[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.loss)


def _build_validation_split(train: Ratings, protocol: SplitSettings, horizon: float) -> Evaluator:
    """Validate on the last `horizon` seconds if they have enough users, else on a single split."""
    if horizon and train.has_times and protocol.tune_for == "ndcg":
        end = float(np.nanmax(train.time))
        chronological = Evaluator.from_fold(
            Window(end - horizon, end).build_returning_fold(train), protocol.seed
        )
        if chronological.scored_user_count >= MIN_BACKTEST_USERS:
            return chronological
    split = protocol.split if train.has_times or protocol.split == "users" else "random"
    single_split = protocol.model_copy(update={"folds": 1, "split": split})
    return Evaluator.from_fold(Splitter(train, single_split).build_fold(1), protocol.seed)
