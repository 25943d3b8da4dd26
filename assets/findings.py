"""The verdict on each claim."""

from collections import Counter
from functools import partial

import pandas as pd

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.claims.registry import evaluate_claims
from tastemap.evaluation.comparisons import evaluate_baselines
from tastemap.evaluation.splits import SplitSettings
from tastemap.ratings.submatrix import ALL, COMBINED
from tastemap.warehouse.store.artifacts import Artifact, Result, Slot, Step
from tastemap.warehouse.store.inputs import get_input_state

GENRE_TABLES = "user_metrics", "fits", "diagnostics", "sweeps", "sweep_user_metrics"
"""Claims read only these tables' rows for the whole matrix and for the genres combined."""
DATASET_TABLES = (
    "baseline_user_metrics",
    "arrival_metrics",
    "arrival_user_metrics",
    "alignment_user_metrics",
)


def findings(study: Study, genres: list[str]) -> None:
    """Each claim with its verdict, effect and interval, from the results that are stored."""
    _score_baselines(study)
    artifacts = [
        artifact
        for _, artifact in sorted(study.manifest.artifacts.items())
        if _is_evidence(artifact)
    ]
    cache_key = study.build_cache_key(Slot(Step.FINDINGS), "input", uses=artifacts)
    study.ensure_artifact(cache_key, partial(_build_result, study, artifacts))


def _is_evidence(artifact: Artifact) -> bool:
    if artifact.slot.step == Step.EMBEDDINGS:  # claims read only the per-fold rows of `fits`
        return False
    if artifact.skipped:
        return artifact.slot.partition == ALL or artifact.slot.step in (
            Step.ALIGNMENT,
            Step.ARRIVALS,
        )
    tables = DATASET_TABLES + (GENRE_TABLES if artifact.slot.partition in (ALL, COMBINED) else ())
    return any(name in tables for name in artifact.record.tables)


def _build_result(study: Study, artifacts: list[Artifact]) -> Result:
    skip_reasons = {
        (artifact.slot.step.value, artifact.slot.method): artifact.skipped
        for artifact in artifacts
        if artifact.skipped
    }
    evidence = Evidence(
        study.name,
        {name: read_frame(artifacts, name) for name in GENRE_TABLES + DATASET_TABLES},
        has_genres=bool(get_input_state(study.manifest).genres),
        skipped=skip_reasons,
        feedback=study.feedback,
    )
    rows = evaluate_claims(evidence)
    summary_rows = [{name: row[name] for name in ("claim", "verdict", "summary")} for row in rows]
    verdict_counts = Counter(row["verdict"] for row in rows)
    return Result({"findings": rows}, summary={**verdict_counts, "findings": summary_rows})


def _score_baselines(study: Study) -> None:
    """Score the controls that claims are tested against, whichever methods were requested."""

    def build_result() -> Result:
        fold_numbers = range(1, len(study.folds.splitter) + 1)
        rows = pd.concat(evaluate_baselines(study.folds, number) for number in fold_numbers)
        return Result({"baseline_user_metrics": rows})

    study.ensure_artifact(
        study.build_cache_key(Slot(Step.BASELINES), "input", "test_input", SplitSettings),
        build_result,
    )
    study.mark_stale()


ASSET = Asset(
    findings,
    "publishing",
    (Step.FINDINGS,),
    deps=("ratings", "metrics", "diagnostics", "sweeps", "alignment_metrics", "arrival_metrics"),
)
