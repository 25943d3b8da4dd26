"""A study's two kinds of task: fit on all ratings, and fit and score on one fold."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.cache import Stopwatch
from tastemap.errors import CannotFit
from tastemap.evaluation.folds import Folds
from tastemap.evaluation.held_out import build_list_rows, build_prediction_rows
from tastemap.evaluation.metrics import DEFAULT_SCORES, ScoreSettings
from tastemap.evaluation.neighbor_agreement import AgreementSums, measure_agreement
from tastemap.evaluation.scoring import Evaluator, Scores
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.tuning import Trial, find_best_trial, tune_method
from tastemap.inference.model import Model
from tastemap.manifold.neighbors import APPROXIMATE_WIDTH
from tastemap.methods.base import Method, Notes
from tastemap.methods.registry import METHODS
from tastemap.persistence import archive
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.synthetic import generate
from tastemap.ratings.table import Ratings

STORED_NEIGHBORS = 20
MAX_SEARCHED_USERS = 200_000
"""Past this many users, neighbours are stored only for methods that predict from them."""
MAX_EXACT_USERS = 50_000
"""The same limit for coordinates that are too wide for the approximate search."""


class Task(NamedTuple):
    genre: str
    method: str
    settings: dict[str, Any]
    fold: int = 0
    """The fold number, from 1; 0 is the fit on all ratings."""
    horizon: float = 0
    """The length in seconds of the backtest window, or 0 outside a backtest."""
    scoring: ScoreSettings = DEFAULT_SCORES


@dataclass(frozen=True)
class Fit:
    """A fit's time, its settings after tuning, and what it adapted."""

    seconds: float
    settings: dict[str, Any]
    notes: Notes
    trials: list[Trial]


@dataclass(frozen=True)
class EmbeddingResult:
    fit: Fit
    users: list[str]
    coordinates: Floats
    neighbors: Ints
    distances: Floats
    model: bytes | None
    """Only the whole matrix's model is kept, without the ratings that it was fitted on."""

    @classmethod
    def from_method(cls, method: Method[Any], fit: Fit, model: bytes | None) -> EmbeddingResult:
        method = method.without_guests()
        size = len(method.ratings.users)
        if has_neighbor_sets(method):
            neighbors, distances = method.find_nearest_users(
                method.training_queries, STORED_NEIGHBORS
            )
        else:
            neighbors = np.empty((size, 0), dtype=np.int32)
            distances = np.empty((size, 0))
        return cls(fit, list(method.ratings.users), method.coordinates, neighbors, distances, model)


@dataclass(frozen=True)
class FoldResult:
    fit: Fit
    scores: Scores
    users: list[str]
    positions: Ints
    support: Ints
    agreement: AgreementSums | None
    held_out: dict[str, pd.DataFrame]
    """The predictions and lists by table name, if `store_held_out` is set."""


def has_neighbor_sets(method: Method[Any]) -> bool:
    users, dimensions = method.coordinates.shape
    max_users = MAX_SEARCHED_USERS if dimensions <= APPROXIMATE_WIDTH else MAX_EXACT_USERS
    return method.uses_neighbors or (dimensions > 0 and users <= max_users)


def fit_embedding(folds: Folds, task: Task) -> EmbeddingResult:
    method, fit = fit_task(
        task, folds.get_submatrix(task.genre), folds.protocol, lists=task.genre == ALL
    )
    model = Model(task.method, method)
    if (
        task.method not in METHODS and task.genre == ALL
    ):  # surface a plugin's errors before it is served
        model.recommend(method.ratings.users.ids[0])
        model.similar_items(method.ratings.items.ids[0])
        method.item_coordinates()
    model_bytes = archive.dumps(model, without=folds.ratings) if task.genre == ALL else None
    return EmbeddingResult.from_method(method, fit, model_bytes)


def score_fold(folds: Folds, task: Task) -> FoldResult:
    try:
        fold = folds.get_genre_fold(task.genre, task.fold)
        if not len(fold.evaluator.test):
            raise CannotFit("No held-out rating falls in the submatrix.")
        method, fit = fit_task(task, fold.train, folds.protocol, validation=fold.validation)
    except CannotFit as error:
        raise type(error)(f"In fold {task.fold}: {error}") from None
    evaluator = fold.evaluator
    held_out = {}
    scores = evaluator.evaluate_method(method, cutoffs=task.scoring.cutoffs)
    if task.scoring.store_held_out:
        held_out = {
            "held_out_predictions": build_prediction_rows(evaluator, scores.predicted),
            "held_out_lists": build_list_rows(evaluator.test, fold.train.items, scores.lists),
        }
    # One fold suffices, unless a claim needs more and the neighbours are already cached.
    needs_agreement = task.fold == 1 or (task.genre == ALL and method.uses_neighbors)
    agreement_sums = (
        measure_agreement(fold, method) if needs_agreement and has_neighbor_sets(method) else None
    )
    users = list(evaluator.test.users)
    scores = replace(scores, lists=None)
    return FoldResult(fit, scores, users, fold.positions, fold.support, agreement_sums, held_out)


def fit_task(
    task: Task,
    train: Ratings,
    protocol: SplitSettings,
    lists: bool = True,
    validation: Evaluator | None = None,
) -> tuple[Method[Any], Fit]:
    """Fit and time the task's method on `train`, after tuning it if `protocol.tune` is set."""
    trials = tune_method(task.method, train, task.settings, protocol, task.horizon, validation)
    warm_up_method(task.method)
    stopwatch = Stopwatch(train.cache)
    settings = find_best_trial(trials).settings if trials else task.settings
    method = fit_method(task.method, train, protocol.seed, settings, lists)
    seconds = stopwatch.get_elapsed_seconds()
    recorded = method.settings.model_dump(mode="json")
    if train.timeless and "timeless" in recorded:  # a random split overrides the setting
        recorded["timeless"] = True
    return method, Fit(seconds, recorded, method.notes, trials)


@cache
def warm_up_method(method: str) -> None:
    """Fit on a tiny sample, so that imports and compilation are not timed as part of a fit."""
    sample = generate(n_users=60, n_items=40, n_ratings=900)
    with suppress(CannotFit if method in METHODS else Exception):
        Evaluator(sample, sample).evaluate_method(fit_method(method, sample, 0, {}))
