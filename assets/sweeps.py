"""Sweeps over dimensions, neighbours, the form of the row, and the order of the matrix."""

from functools import partial
from typing import Any

import pandas as pd

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_table
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.evaluation.metrics import get_main_metric, sum_folds_by_user
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.studies.sweeps import (
    SWEPT_METHODS,
    SweepPoint,
    SweepResult,
    evaluate_point,
    plan_sweep,
)
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step


def sweeps(study: Study, genres: list[str]) -> None:
    """Scores on the whole matrix as dimensions, neighbours, the row and the matrix's order vary."""
    if ALL not in genres:
        return
    tasks = {}
    for method in SWEPT_METHODS:
        if method in study.methods:
            slot = Slot(Step.SWEEPS, ALL, method)
            cache_key = study.build_cache_key(slot, "input", "test_input", SplitSettings)
            tasks[cache_key] = plan_sweep(
                study.folds, method, study.settings.method.get(method, {})
            )
    build = partial(_build_result, tasks)
    study.ensure_artifacts("Sweeping", tasks, evaluate_point, build, lambda point: point.fold)


def _build_result(
    tasks: dict[CacheKey, list[SweepPoint]], cache_key: CacheKey, results: list[SweepResult]
) -> Result:
    folds_by_level: dict[tuple[str, str], list[SweepResult]] = {}
    for point, result in zip(tasks[cache_key], results, strict=True):
        folds_by_level.setdefault((point.setting, str(point.level)), []).append(result)
    rows = []
    user_frames = []
    for (setting, level), folds in folds_by_level.items():
        keys = {"setting": setting, "level": level}
        rows += [
            keys | {"metric": metric, "value": values.mean(), "folds": values.count()}
            for metric, values in pd.DataFrame(fold.metrics for fold in folds).items()
        ]
        user_sums = sum_folds_by_user([(fold.users, fold.by_user) for fold in folds])
        user_frames.append(pd.DataFrame(keys | user_sums))
    return Result({"sweeps": rows, "sweep_user_metrics": pd.concat(user_frames)})


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    metric = get_main_metric(study.feedback)
    rows = read_frame(artifacts, "sweeps")
    rows = rows[rows["metric"] == metric]
    by_level = rows.pivot_table("value", ["setting", "level"], "method", sort=False)
    return {metric: format_table(by_level.reset_index())}


ASSET = Asset(
    sweeps,
    "studies",
    (Step.SWEEPS,),
    is_by_method=True,
    deps=("ratings",),
    metadata=_build_metadata,
    enabled=lambda settings: settings.full,
)
