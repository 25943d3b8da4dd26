"""Rolling-origin backtests. A window is computed once, and reused while the log grows."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import dump_arrays, load_arrays
from tastemap.errors import CannotFit, CannotFitHere
from tastemap.evaluation.backtests import (
    BASELINES,
    Backtest,
    WindowResult,
    WindowTask,
    evaluate_window,
)
from tastemap.evaluation.comparisons import compare_methods
from tastemap.evaluation.held_out import build_list_rows, build_pair_rows
from tastemap.evaluation.new_items import hash_item_content
from tastemap.evaluation.scoring import Lists
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.windows import (
    NEW,
    RETURNING,
    BacktestSettings,
    Window,
    plan_windows,
    to_datetime,
)
from tastemap.methods.registry import is_servable
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step

LISTS_FILE = "lists.npz"
SUMMARY_FIELDS = ["method", "value", "users", "tied_with_best"]


class Windows(NamedTuple):
    spans: list[list[float]]
    """Each window's cut-off and end."""
    missing: str | None = None
    """The reason that no backtest could be run, or None."""


class WindowMetrics(NamedTuple):
    by_segment: dict[str, dict[str, float]]


def backtests(study: Study, genres: list[str]) -> None:
    """Each method's lists at rolling cut-offs, judged on what users did next, by segment."""
    ensure_backtests(study)


def ensure_backtests(study: Study) -> Artifact:
    candidates = {
        *BASELINES,
        *study.methods,
        *list_fitted_methods(study),
    } - _find_unfittable_methods(study)
    methods = sorted(filter(is_servable, candidates))
    method_inputs = (f"method.{name}" for name in methods)
    cache_key = study.build_cache_key(
        Slot(Step.BACKTESTS), "input", SplitSettings, BacktestSettings, *method_inputs
    )
    content_hash = hash_item_content(study.ratings.catalogue, study.ratings.items)
    cache_key = replace(cache_key, variant=study.settings.scores_variant + content_hash)
    return study.ensure_artifact(cache_key, partial(_run_backtest, study, methods))


def list_fitted_methods(study: Study) -> list[str]:
    """List the methods scored on the whole matrix whose fit on all ratings was not skipped."""
    scored_methods = {
        artifact.slot.method for artifact in study.manifest.get_artifacts(Step.METRICS, ALL)
    }
    return sorted(scored_methods - _find_unfittable_methods(study))


def _find_unfittable_methods(study: Study) -> set[str]:
    return {
        slot.method
        for slot, artifact in study.manifest.artifacts.items()
        if slot.step == Step.EMBEDDINGS and slot.partition == ALL and artifact.skipped
    }


def _run_backtest(study: Study, methods: list[str]) -> Result:
    settings = study.settings
    backtest = Backtest(
        study.ratings, settings.extract_base(BacktestSettings), study.folds.protocol
    )
    try:
        windows = plan_windows(backtest.ratings, backtest.settings)
    except CannotFit as error:
        _ensure_windows(study, backtest, [], methods)
        return Result(summary={"note": f"No backtest. {error}"}, state=Windows([], str(error)))
    artifacts = _ensure_windows(study, backtest, windows, methods)
    result = _aggregate_windows(backtest, artifacts)
    if settings.store_held_out:
        return replace(
            result, tables={**result.tables, **_build_held_out_tables(backtest, artifacts)}
        )
    return result


def _ensure_windows(
    study: Study, backtest: Backtest, windows: list[Window], methods: list[str]
) -> dict[Window, list[Artifact]]:
    """A window is keyed by a hash of its own events, so it stays valid when the log grows."""
    settings = study.settings
    tasks: dict[CacheKey, list[WindowTask]] = {}
    for window in windows:
        variant = backtest.hash_window(window) + settings.scores_variant
        for method in methods:
            slot = Slot(Step.BACKTEST_WINDOW, to_datetime(window.cutoff).isoformat(), method)
            cache_key = study.build_cache_key(slot, SplitSettings, "backtest_reveal")
            task = WindowTask(window, method, settings.method.get(method, {}), settings.cutoffs)
            tasks[replace(cache_key, variant=variant)] = [task]
    for slot in study.manifest.artifacts.keys() - {cache_key.slot for cache_key in tasks}:
        if slot.step == Step.BACKTEST_WINDOW:
            del study.manifest.artifacts[slot]
    build = partial(_build_window_result, settings.store_held_out)
    artifacts = iter(
        study.ensure_artifacts("Backtesting", tasks, evaluate_window, build, data=backtest)
    )
    return {window: [next(artifacts) for _ in methods] for window in windows}


def _build_window_result(
    with_lists: bool, cache_key: CacheKey, results: list[WindowResult]
) -> Result:
    """Users are stored by index: the artifact outlives an erasure, so it must contain no id."""
    (result,) = results
    if result.error:
        return Result(skipped=str(result.error), retry=isinstance(result.error, CannotFitHere))
    arrays: dict[str, Any] = {}
    metrics = {}
    for segment, scores in result.scores.items():
        user_indices = np.flatnonzero(scores.by_user["lists"])
        if len(user_indices):
            arrays[f"{segment} rows"] = user_indices
            arrays[f"{segment} ndcg"] = scores.by_user["ndcg"][user_indices]
            if with_lists and scores.lists:
                arrays[f"{segment} items"] = scores.lists.items
            metrics[segment] = {name: float(value) for name, value in scores.metrics.items()}
    return Result(files={LISTS_FILE: dump_arrays(arrays)}, state=WindowMetrics(metrics))


def _aggregate_windows(backtest: Backtest, artifacts: dict[Window, list[Artifact]]) -> Result:
    # Paired tests need the same users from every method, so one that skipped a window is left out.
    skip_reasons = {
        artifact.slot.method: artifact.skipped
        for artifact in chain(*artifacts.values())
        if artifact.skipped
    }
    window_rows = []
    metric_rows = []
    user_frames = []
    for window, window_artifacts in artifacts.items():
        evaluators = backtest.evaluators(window)
        cut_at = to_datetime(window.cutoff)
        window_rows.append(
            {
                "cut_at": cut_at,
                "ends_at": to_datetime(window.end),
                "train": len(evaluators[RETURNING].train),
                "test": len(evaluators[RETURNING].test) + len(evaluators[NEW].test),
            }
        )
        for artifact in window_artifacts:
            if artifact.slot.method in skip_reasons:
                continue
            arrays = load_arrays(artifact, LISTS_FILE)
            for segment, metrics in artifact.get_state(WindowMetrics).by_segment.items():
                keys = {"method": artifact.slot.method, "cut_at": cut_at, "segment": segment}
                user_ids = evaluators[segment].test.users.ids[arrays[f"{segment} rows"]]
                columns = {"user_id": user_ids, "lists": 1, "ndcg": arrays[f"{segment} ndcg"]}
                user_frames.append(pd.DataFrame(keys | columns))
                metric_rows += [
                    keys | {"users": len(user_ids), "metric": name, "value": value}
                    for name, value in metrics.items()
                ]
    user_metrics = pd.concat(user_frames or [pd.DataFrame({"segment": []})], ignore_index=True)
    comparisons = {
        str(segment): sorted(compare_methods(frame), key=lambda row: -row["value"])
        for segment, frame in user_metrics.groupby("segment")
    }
    return Result(
        {
            "backtest_windows": window_rows,
            "backtests": metric_rows,
            "backtest_user_metrics": user_metrics,
            "backtest_comparisons": [
                row | {"segment": segment} for segment, rows in comparisons.items() for row in rows
            ],
            "skipped": [
                {"method": method, "step": "backtests", "reason": f"In the backtest: {reason}"}
                for method, reason in skip_reasons.items()
            ],
        },
        summary={
            f"nDCG@10 for {segment} users": pd.DataFrame(rows)[SUMMARY_FIELDS].to_dict("records")
            for segment, rows in comparisons.items()
        },
        state=Windows([[window.cutoff, window.end] for window in artifacts]),
        retry=bool(skip_reasons),
    )


def _build_held_out_tables(
    backtest: Backtest, artifacts: dict[Window, list[Artifact]]
) -> dict[str, Any]:
    pair_frames = []
    list_frames = []
    for window, window_artifacts in artifacts.items():
        for segment, evaluator in backtest.evaluators(window).items():
            keys: dict[str, Any] = {"cut_at": to_datetime(window.cutoff), "segment": segment}
            pair_frames.append(build_pair_rows(evaluator.test).assign(**keys))
            for artifact in window_artifacts:
                arrays = {} if artifact.skipped else load_arrays(artifact, LISTS_FILE)
                if f"{segment} items" in arrays:
                    lists = Lists(arrays[f"{segment} rows"], arrays[f"{segment} items"])
                    rows = build_list_rows(evaluator.test, evaluator.listed_items, lists)
                    list_frames.append(rows.assign(method=artifact.slot.method, **keys))
    tables = {"backtest_pairs": pair_frames, "backtest_lists": list_frames}
    return {name: pd.concat(frames, ignore_index=True) for name, frames in tables.items() if frames}


ASSET = Asset(
    backtests, "results", (Step.BACKTESTS,), deps=("ratings", "items", "embeddings", "metrics")
)
