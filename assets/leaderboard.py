"""The `leaderboard` view, for Dagster's UI."""

from math import inf
from typing import Any

from tastemap.assets.comparisons import Ties
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_table, get_summary
from tastemap.assets.context.study import Study
from tastemap.methods.registry import is_servable
from tastemap.ratings.submatrix import COMBINED
from tastemap.warehouse.store.artifacts import Artifact, Step

PLOTTED_METRICS = {"rmse": min, "ndcg@10": max}
"""The metrics that the UI plots from run to run, each with the function that selects its best."""


def leaderboard(study: Study, genres: list[str]) -> None:
    """Which method is best: each one's mean scores over the folds, and whether it ties the best."""
    # A view of `metrics` and `comparisons`, so there is nothing to compute.


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    rows = _build_rows([artifact for artifact in artifacts if artifact.slot.partition != COMBINED])
    combined_rows = _build_rows(
        [artifact for artifact in artifacts if artifact.slot.partition == COMBINED]
    )
    metadata: dict[str, Any] = {"leaderboard": format_table(rows)}
    metadata["dagster/partition_row_count"] = len(rows) + len(combined_rows)
    if combined_rows:
        metadata["genres combined"] = format_table(combined_rows)
    for metric, select_best in PLOTTED_METRICS.items():
        scores = {row["method"]: row[metric] for row in rows if metric in row}
        if best := select_best(filter(is_servable, scores), key=scores.__getitem__, default=None):
            metadata |= {f"best method by {metric}": best, f"best {metric}": scores[best]}
        metadata |= {f"{metric} of {method}": score for method, score in scores.items()}
    return metadata


def _build_rows(artifacts: list[Artifact]) -> list[dict[str, Any]]:
    comparisons = [artifact for artifact in artifacts if artifact.slot.step == Step.COMPARISONS]
    tied_metrics = (comparisons[0].get_state(Ties).tied if comparisons else None) or {}
    rows = [
        {
            "method": artifact.slot.method,
            **get_summary(artifact),
            "ties the best by": tied_metrics.get(artifact.slot.method),
        }
        for artifact in artifacts
        if artifact.slot.step == Step.METRICS
    ]
    return sorted(rows, key=lambda row: (row.get("rmse", inf), -row.get("ndcg@10", 0)))


ASSET = Asset(
    leaderboard,
    "results",
    (Step.METRICS, Step.COMPARISONS),
    deps=("metrics", "comparisons"),
    partitioned_by="genre",
    metadata=_build_metadata,
)
