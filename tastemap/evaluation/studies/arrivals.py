"""One method in one wave: scored on the new users, updated, and compared with a refit."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tastemap._utils.arrays import Floats
from tastemap.errors import CannotFit
from tastemap.evaluation.metrics import NDCG
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.studies.timeline import Timeline
from tastemap.evaluation.studies.update_strategies import get_update_strategy
from tastemap.evaluation.tasks import Task, fit_task
from tastemap.manifold.diagnostics import procrustes, subspace_angle
from tastemap.methods.base import Method
from tastemap.methods.registry import METHODS
from tastemap.persistence import archive
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.synthetic import generate
from tastemap.ratings.table import Ratings

TIMED_FOLD_INS = 9

UserScores = dict[str, Floats]
"""As `Scores.by_user`. Empty if there was nothing to test."""


class WaveTask(NamedTuple):
    strategy: str
    settings: dict[str, Any]
    wave: int
    before: bytes | None = None
    """The previous wave's `after`. If None, the earlier waves are replayed from the base."""


@dataclass(frozen=True)
class WaveResult:
    metrics: dict[str, float]
    by_user: dict[str, Any]
    after: bytes | None
    """The updated model without its ratings, and the refit's scores on the next wave, if any."""


def run_wave(timeline: Timeline, task: WaveTask) -> WaveResult:
    wave = task.wave
    is_last = task.wave == timeline.plan.waves
    _warm_up(task.strategy)
    model, reference = _load_previous_model(timeline, task)
    evaluator = timeline.get_evaluator(wave)
    batch = timeline.get_batch(wave)
    scores = _evaluate_users(evaluator, model)
    metrics = _compare_with_refit(scores, reference) | _measure_fold_in_time(
        model, evaluator.revealed
    )

    start_time = perf_counter()
    model = _update_model(model, batch)
    metrics["update_seconds"] = perf_counter() - start_time

    refit, metrics["refit_seconds"] = _refit_model(timeline, task, wave)
    metrics |= measure_drift(model, refit) | {
        "newcomers": timeline.count_new_users(wave),
        "users_absorbed": model.ratings.user_count - timeline.count_new_users(0),
        "ratings_known": len(model.ratings),
    }
    if hasattr(model, "compute_orthogonality_loss"):
        metrics["orthogonality_loss"] = model.compute_orthogonality_loss()
    # The refit is scored on the next wave now, so that it need not be stored.
    state = None if is_last else (model, _evaluate_users(timeline.get_evaluator(wave + 1), refit))
    return WaveResult(
        {name: float(value) for name, value in metrics.items() if np.isfinite(value)},
        _build_user_columns(evaluator, scores, reference),
        state and archive.dumps(state, without=model.ratings),
    )


def measure_drift(updated: Method[Any], refit: Method[Any]) -> dict[str, float]:
    """Measure the distance between two embeddings of the same users."""
    if not refit.coordinates.shape[1]:
        return {}
    updated_points = updated.coordinates[
        updated.ratings.users.get_rows(refit.ratings.users)
    ].astype(float)
    refit_points = refit.coordinates.astype(float)
    return {
        "drift": procrustes(updated_points, refit_points),
        "drift_angle": subspace_angle(updated_points, refit_points),
    }


def _load_previous_model(timeline: Timeline, task: WaveTask) -> tuple[Method[Any], UserScores]:
    """Return the model before the wave, and the wave's scores of a refit on the same ratings."""
    if task.before is not None:
        return archive.load(task.before, tuple, timeline.get_merged_ratings(task.wave - 1))
    model = refit = _refit_model(timeline, task, 0)[0]
    for wave in range(1, task.wave):
        model = _update_model(model, timeline.get_batch(wave))
    if task.wave > 1:
        refit = _refit_model(timeline, task, task.wave - 1)[0]
    return model, _evaluate_users(timeline.get_evaluator(task.wave), refit)


def _refit_model(timeline: Timeline, task: WaveTask, wave: int) -> tuple[Method[Any], float]:
    strategy = get_update_strategy(task.strategy)
    refit = Task(ALL, strategy.method, {**task.settings, **strategy.fixed})
    method, fit = fit_task(
        refit, timeline.get_ratings_through(wave), SplitSettings(seed=timeline.seed)
    )
    return method, fit.seconds


def _update_model(model: Method[Any], batch: Ratings) -> Method[Any]:
    return model.with_new_ratings(batch) if batch.row_count else model


def _evaluate_users(evaluator: Evaluator, method: Method[Any]) -> UserScores:
    return evaluator.evaluate_method(method).by_user if len(evaluator.test) else {}


def _compare_with_refit(scores: UserScores, reference: UserScores) -> dict[str, float]:
    """Return both models' metrics, and the standard errors of their differences."""
    if not scores:
        return {}
    metrics = _aggregate_scores(scores) | {
        f"refit_{name}": value for name, value in _aggregate_scores(reference).items()
    }
    metrics["lists"] = scores["lists"].sum()
    metrics["ndcg_gap_error"] = _compute_standard_error(
        scores["ndcg"] - reference["ndcg"], scores["lists"]
    )
    if "rmse" in metrics and "refit_rmse" in metrics:
        squared = scores["squared_error"] - reference["squared_error"]
        # A difference of squares is the difference of the roots times their sum.
        rmse_sum = metrics["rmse"] + metrics["refit_rmse"]
        metrics["rmse_gap_error"] = _compute_standard_error(squared, scores["ratings"]) / (
            rmse_sum or 1
        )
        metrics["test_ratings"] = scores["ratings"].sum()
    return metrics


def _aggregate_scores(scores: UserScores) -> dict[str, float]:
    count = scores["ratings"].sum()
    lists = scores["lists"].sum()
    metrics = {NDCG: scores["ndcg"].sum() / lists if lists else np.nan}
    if "squared_error" in scores:
        metrics["rmse"] = np.sqrt(scores["squared_error"].sum() / count)
        metrics["mae"] = scores["absolute_error"].sum() / count
    return metrics


def _compute_standard_error(totals: Floats, counts: Floats) -> float:
    """Return the standard error of `totals.sum() / counts.sum()`, with one entry per user."""
    if (users := np.count_nonzero(counts)) < 2:
        return np.nan
    residuals = totals - counts * totals.sum() / counts.sum()
    return float(np.sqrt(residuals @ residuals * users / (users - 1)) / counts.sum())


def _build_user_columns(
    evaluator: Evaluator, scores: UserScores, reference: UserScores
) -> dict[str, Any]:
    if not scores:
        return {}
    sums = (name for name in ("squared_error", "absolute_error", "ndcg") if name in reference)
    refit = {f"refit_{name}": reference[name] for name in sums}
    return {"user_id": evaluator.test.users.ids} | scores | refit


def _measure_fold_in_time(model: Method[Any], revealed: Ratings | None) -> dict[str, float]:
    """Return the median time to fold in a single user."""
    if revealed is None or not len(revealed):
        return {}
    histories = revealed.reindex_items(model.ratings.items)
    seconds = []
    for row in range(min(len(histories.users), TIMED_FOLD_INS)):
        history = histories.take_users(np.array([row]))
        start_time = perf_counter()
        model.fold_in_users(history)
        seconds.append(perf_counter() - start_time)
    return {"place_seconds": float(np.median(seconds))}


@cache
def _warm_up(name: str) -> None:
    """Update on a tiny sample, so that compilation is not timed as part of an update."""
    sample = generate(n_users=60, n_items=40, n_ratings=900)
    strategy = get_update_strategy(name)
    with suppress(CannotFit if strategy.method in METHODS else Exception):
        method = fit_method(strategy.method, sample.take(sample.user < 50), 0, strategy.fixed)
        method.with_new_ratings(sample.take(sample.user >= 50))
