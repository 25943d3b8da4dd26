"""Paired comparisons between methods."""

from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_summaries
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import read_frame
from tastemap.evaluation.comparisons import compare_methods
from tastemap.ratings.submatrix import COMBINED
from tastemap.warehouse.store.artifacts import Artifact, Result, Slot, Step

SUMMARY_FIELDS = "method", "value", "difference_low", "difference_high", "p_value", "tied_with_best"


class Ties(NamedTuple):
    tied: dict[str, list[str]] | None = None
    """For each method, the metrics on which it does not differ significantly from the best."""


def comparisons(study: Study, genres: list[str]) -> None:
    """Each method against the best, with intervals paired over users and Holm's correction."""
    for genre in [*genres, COMBINED]:
        if metrics := study.manifest.get_artifacts(Step.METRICS, genre):
            cache_key = study.build_cache_key(Slot(Step.COMPARISONS, genre), uses=metrics)
            study.ensure_artifact(cache_key, partial(_build_result, metrics))


def _build_result(metrics: list[Artifact]) -> Result:
    rows = compare_methods(read_frame(metrics, "user_metrics"))
    summary: dict[str, list[dict[str, object]]] = {}
    tied_metrics: dict[str, list[str]] = {}
    # The round trip through Arrow turns NumPy scalars into values that JSON can store.
    plain_rows = pa.Table.from_pylist(rows).to_pylist()
    for row in sorted(plain_rows, key=lambda row: abs(row["difference"])):
        summary.setdefault(row["metric"], []).append(
            {name: row.get(name) for name in SUMMARY_FIELDS}
        )
        if row.get("tied_with_best"):
            tied_metrics.setdefault(row["method"], []).append(row["metric"])
    return Result({"comparisons": rows}, summary=summary, state=Ties(tied_metrics))


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    return {
        f"{metric}, genres combined" if artifact.slot.partition == COMBINED else metric: table
        for artifact in artifacts
        for metric, table in format_summaries(study, [artifact]).items()
    }


ASSET = Asset(
    comparisons,
    "results",
    (Step.COMPARISONS,),
    deps=("metrics",),
    partitioned_by="genre",
    metadata=_build_metadata,
)
