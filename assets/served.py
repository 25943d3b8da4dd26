"""The choice of the method that recommends, with its reason."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tastemap.assets.backtests import Windows, ensure_backtests, list_fitted_methods
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.evaluation import explanations
from tastemap.evaluation.choice import Choice, choose_method, select_deciding_segment
from tastemap.evaluation.metrics import NDCG
from tastemap.evaluation.segments import SEGMENTS
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import Window
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step

CHOICE = Slot(Step.CHOICE)
INCUMBENT = Slot(Step.INCUMBENT)
"""The previous choice. It has no inputs, so it stays valid when the data changes."""


class Served(NamedTuple):
    method: str


def served(study: Study, genres: list[str]) -> None:
    """The method that recommends, chosen by the backtest or else by the folds, and why."""
    candidates = list_fitted_methods(study)
    configured_method = study.settings.recommend_with
    if not (candidates or configured_method):
        study.manifest.artifacts.pop(CHOICE, None)
        return
    metrics = study.manifest.get_artifacts(Step.METRICS, ALL)
    backtests = ensure_backtests(study)
    # The key omits the incumbent, so that the same evidence keeps the same choice and reason.
    cache_key = study.build_cache_key(CHOICE, "recommend_with", uses=[*metrics, backtests])
    build = partial(_build_result, study, candidates, metrics, backtests)
    state = study.ensure_artifact(
        replace(cache_key, variant=",".join(candidates)), build
    ).get_state(Served)
    if configured_method:
        study.manifest.artifacts.pop(INCUMBENT, None)
    else:
        study.ensure_artifact(
            CacheKey(INCUMBENT, variant=state.method), lambda: Result(state=state)
        )


def resolve_served_method(study: Study) -> str | None:
    """Return the method whose lists are stored, choosing one only if none has been chosen."""
    manifest = study.manifest
    if not (manifest.get_artifacts(CHOICE.step) or manifest.get_artifacts(Step.RECOMMENDATIONS)):
        served(study, [ALL])
    artifacts = manifest.get_artifacts(CHOICE.step) or manifest.get_artifacts(Step.RECOMMENDATIONS)
    return study.settings.recommend_with or (
        artifacts[0].get_state(Served).method if artifacts else None
    )


def _build_result(
    study: Study, candidates: list[str], metrics: list[Artifact], backtests: Artifact
) -> Result:
    folds = PairedScores.from_user_rows(read_frame(metrics, "user_metrics"), NDCG)
    user_rows = backtests.read_table("backtest_user_metrics")
    scores = {
        segment: PairedScores.from_user_rows(user_rows[user_rows["segment"] == segment], NDCG)
        for segment in SEGMENTS
    }
    segment = select_deciding_segment(scores)
    incumbent = study.manifest.artifacts.get(INCUMBENT)
    previous = incumbent.get_state(Served).method if incumbent else None
    if study.settings.recommend_with:
        choice = Choice(study.settings.recommend_with, "setting", segment=segment)
    else:
        choice = choose_method(candidates, folds, scores[segment], previous, segment)

    spans, skip_reason = backtests.get_state(Windows)
    if skip_reason:
        backtest_summary = f"It could not be tested forward in time. {skip_reason}"
    else:
        windows = [Window(*span) for span in spans]
        backtest_summary = explanations.describe_backtest(choice.method, windows, scores)
    row = {
        "method": choice.method,
        "chosen_by": choice.basis,
        "previous_method": previous,
        "users": choice.users or None,
        "reason": explanations.explain_choice(choice),
        "going_forward": backtest_summary,
        "disagreement": explanations.describe_disagreement(choice, folds, scores[segment]),
    }
    row = {name: value for name, value in row.items() if value is not None}
    return Result({"served": [row]}, summary=row, state=Served(choice.method))


ASSET = Asset(served, "results", (Step.CHOICE,), deps=("metrics", "backtests"))
