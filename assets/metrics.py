"""Each method's scores on held-out ratings, in each genre and with the genres combined."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats
from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.display import format_summaries
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import dump_arrays, load_arrays, read_mean_scores
from tastemap.assets.embeddings import build_fit_tables
from tastemap.assets.submatrices import Submatrix, ensure_submatrix, get_submatrix_inputs
from tastemap.evaluation.combining import combine_predictions
from tastemap.evaluation.held_out import build_pair_rows, build_prediction_rows
from tastemap.evaluation.metrics import (
    ScoreSettings,
    compute_error_metrics,
    sum_errors_by_user,
    sum_folds_by_user,
)
from tastemap.evaluation.neighbor_agreement import estimate_correlations
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings, filter_test_set
from tastemap.evaluation.tasks import FoldResult, Task, score_fold
from tastemap.ratings.submatrix import ALL, COMBINED
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step

PREDICTIONS_FILE = "predictions.npz"
AGREEMENT_FILE = "agreement.json"
SUMMARY_FIELDS = ("rmse", "mae", "ndcg@10", "coverage", "fit_seconds")


class Splits(NamedTuple):
    folds: int
    overlap: int = 0
    """The number of test ratings whose (user, item) pair is also in the training set."""


def metrics(study: Study, genres: list[str]) -> None:
    """Error, list quality, coverage and time, from a refit on each fold's training ratings."""
    fold_numbers = range(1, ensure_folds(study).folds + 1)
    scoring = study.settings.extract_base(ScoreSettings)
    tasks = {}
    for genre in genres:
        skip_reason = ensure_submatrix(study, genre).too_small
        inputs = *get_submatrix_inputs(genre), "test_input", SplitSettings
        for method in study.methods:
            cache_key = study.build_cache_key(Slot(Step.METRICS, genre, method), *inputs)
            cache_key = replace(cache_key, variant=scoring.scores_variant)
            if study.is_retained(cache_key.slot):
                continue
            if skip_reason:
                study.store_skip(cache_key, skip_reason)
            else:
                task = Task(genre, method, study.settings.method.get(method, {}), scoring=scoring)
                tasks[cache_key] = [task._replace(fold=number) for number in fold_numbers]
    study.ensure_artifacts(
        "Scoring",
        tasks,
        score_fold,
        _build_result,
        lambda task: (genres.index(task.genre), task.fold),
    )
    for method in study.methods:
        _ensure_combined(study, method)
    for genre in genres:
        _ensure_held_out_pairs(study, genre)
    study.folds.clear_cache()


def train_test_disjoint(study: Study, artifacts: list[Artifact]) -> list[str]:
    """No fold has a user and item on both sides or, where clicks may repeat, the same event."""
    counts = (
        artifact.get_state(Splits).overlap for artifact in study.manifest.get_artifacts(Step.FOLDS)
    )
    return [f"{count:,} test ratings are in training too" for count in counts if count]


def no_method_skipped(study: Study, artifacts: list[Artifact]) -> list[str]:
    """Every method could be scored in every genre that is large enough."""
    submatrix = study.manifest.artifacts.get(Slot(Step.SUBMATRICES, artifacts[0].slot.partition))
    if submatrix and submatrix.get_state(Submatrix).too_small:
        return []
    return [
        f"{artifact.slot.method}: {artifact.skipped}" for artifact in artifacts if artifact.skipped
    ]


def ensure_folds(study: Study) -> Splits:
    """Store the table `folds`. Raises TastemapError if the ratings cannot be split as set."""
    cache_key = study.build_cache_key(Slot(Step.FOLDS), "input", "test_input", SplitSettings)
    return study.ensure_artifact(cache_key, partial(_build_folds, study)).get_state(Splits)


def _build_folds(study: Study) -> Result:
    splitter = study.folds.splitter
    rows = []
    overlap_count = 0
    splitter.check_protocol(study.folds.get_full_fold)
    # The last fold comes first, because the check has just built it.
    for number in range(len(splitter), 0, -1):
        fold = study.folds.get_full_fold(number)
        rows.append(
            {
                "fold": number,
                "split": splitter.protocol.split if splitter.test is None else "file",
                "train": len(fold.train),
                "test": len(fold.test),
                "revealed": len(fold.revealed or ()),
                "left_out": len(splitter.test or fold.test) - len(fold.test),
            }
        )
        overlap_count += len(fold.test.events) - len(filter_test_set(fold.test, fold.train).events)
    return Result({"folds": rows[::-1]}, state=Splits(len(rows), overlap_count))


def _build_result(cache_key: CacheKey, folds: list[FoldResult]) -> Result:
    arrays: dict[str, Any] = {}
    for number, fold in enumerate(folds, 1):
        if fold.scores.predicted is not None:
            arrays[f"predicted{number}"] = fold.scores.predicted
            if cache_key.slot.partition != ALL:
                arrays |= {f"positions{number}": fold.positions, f"support{number}": fold.support}
    scores = [fold.scores.metrics | {"fit_seconds": fold.fit.seconds} for fold in folds]
    tables = _build_tables(scores, [(fold.users, fold.scores.by_user) for fold in folds])
    tables |= build_fit_tables({number: fold.fit for number, fold in enumerate(folds, 1)})
    for name in folds[0].held_out:
        tables[name] = _concat_folds(fold.held_out[name] for fold in folds)
    agreement = json.dumps(estimate_correlations(fold.agreement for fold in folds))
    files = {PREDICTIONS_FILE: dump_arrays(arrays), AGREEMENT_FILE: agreement.encode()}
    return Result(tables, files, _average_scores(scores))


def _ensure_combined(study: Study, method: str) -> None:
    artifacts = study.manifest.get_artifacts(Step.METRICS, method=method)
    overall = next((artifact for artifact in artifacts if artifact.slot.partition == ALL), None)
    by_genre = [
        artifact for artifact in artifacts if artifact.slot.partition not in (ALL, COMBINED)
    ]
    if overall and by_genre and study.feedback == "ratings" and "rmse" in read_mean_scores(overall):
        cache_key = study.build_cache_key(
            Slot(Step.METRICS, COMBINED, method), uses=[overall, *by_genre]
        )
        study.ensure_artifact(cache_key, partial(_combine_genres, study, overall, by_genre))


def _combine_genres(study: Study, overall: Artifact, by_genre: list[Artifact]) -> Result:
    overall_arrays = load_arrays(overall, PREDICTIONS_FILE)
    genre_arrays = [load_arrays(artifact, PREDICTIONS_FILE) for artifact in by_genre]
    scores = []
    user_errors = []
    prediction_frames = []
    for number in range(1, len(study.folds.splitter) + 1):
        fold = study.folds.get_full_fold(number)
        votes = [
            (arrays[f"positions{number}"], arrays[f"predicted{number}"], arrays[f"support{number}"])
            for arrays in genre_arrays
        ]
        predicted, covered = combine_predictions(overall_arrays[f"predicted{number}"], votes)
        errors = sum_errors_by_user(fold.test, predicted)
        fold_scores = compute_error_metrics(errors, float(np.ptp(fold.train.scale)))
        scores.append(
            fold_scores | {"coverage": float(covered.mean()), "test_ratings": len(fold.test)}
        )
        user_errors.append((list(fold.test.users), errors))
        if study.settings.store_held_out:
            evaluator = Evaluator(fold.test, fold.train)
            prediction_frames.append(build_prediction_rows(evaluator, predicted))
    tables = _build_tables(scores, user_errors)
    tables["held_out_predictions"] = _concat_folds(prediction_frames)
    return Result(tables, summary=_average_scores(scores))


def _build_tables(
    scores: list[dict[str, float]], by_user: list[tuple[list[str], dict[str, Floats]]]
) -> dict[str, Any]:
    rows = [
        {"fold": number, "metric": metric, "value": float(value)}
        for number, fold in enumerate(scores, 1)
        for metric, value in fold.items()
    ]
    return {"metrics": rows, "user_metrics": sum_folds_by_user(by_user)}


def _average_scores(scores: list[dict[str, float]]) -> dict[str, float]:
    fold_values = {name: [fold[name] for fold in scores if name in fold] for name in SUMMARY_FIELDS}
    means = {name: float(np.mean(values)) for name, values in fold_values.items() if values}
    return means | {"folds": len(scores), "ndcg_folds": len(fold_values["ndcg@10"])}


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    return format_summaries(
        study, [artifact for artifact in artifacts if artifact.slot.partition != COMBINED]
    )


def _ensure_held_out_pairs(study: Study, genre: str) -> None:
    """Store a genre's test set if, and only if, any of its metrics stores held-out lists."""

    def build_result() -> Result:
        numbers = range(1, len(study.folds.splitter) + 1)
        tests = (study.folds.get_genre_fold(genre, number).evaluator.test for number in numbers)
        return Result({"held_out_pairs": _concat_folds(map(build_pair_rows, tests))})

    slot = Slot(Step.HELD_OUT, genre)
    artifacts = study.manifest.get_artifacts(Step.METRICS, genre)
    if any("held_out_lists" in artifact.record.tables for artifact in artifacts):
        inputs = *get_submatrix_inputs(genre), "test_input", SplitSettings
        study.ensure_artifact(study.build_cache_key(slot, *inputs), build_result)
    else:
        study.manifest.artifacts.pop(slot, None)


def _concat_folds(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    numbered = [frame.assign(fold=number) for number, frame in enumerate(frames, 1) if len(frame)]
    return pd.concat(numbered, ignore_index=True) if numbered else pd.DataFrame()


ASSET = Asset(
    metrics,
    "results",
    (Step.METRICS,),
    is_by_method=True,
    deps=("ratings", "submatrices"),
    partitioned_by="genre",
    metadata=_build_metadata,
    checks=(Check(train_test_disjoint), Check(no_method_skipped, blocking=False)),
)
