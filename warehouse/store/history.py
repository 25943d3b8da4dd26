"""The tables `model_versions` and `metric_history`, which outlive the versions they describe."""

import glob
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import pandas as pd
import pyarrow.parquet as pq

from tastemap.warehouse.engine import connect
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step, hash_json

HISTORY = Slot(Step.HISTORY)
LISTS = Slot(Step.RECOMMENDATIONS)
FOLD_METRICS = "rmse", "mae", "ndcg@10", "coverage"

LIST_CHANGE_QUERY = """
WITH old AS (FROM read_parquet($old, hive_partitioning = false) WHERE user_id IS NOT NULL)
SELECT avg((old.item_id IS NULL)::INTEGER)
FROM read_parquet($new, hive_partitioning = false) AS new LEFT JOIN old USING (user_id, item_id)
WHERE new.user_id IN (SELECT user_id FROM old)
"""


class Trigger(StrEnum):
    """What published a version."""

    STUDY = "study"
    WAVES = "waves"
    INBOX = "inbox"
    ERASURE = "erasure"


class VersionRow(NamedTuple):
    """A row of `model_versions`, whose schema documents the fields."""

    model_version: int
    published_at: datetime
    published_by: str
    run_id: str
    previous_version: int | None = None
    status: str = "published"
    restored_at: datetime | None = None
    method: str | None = None
    ratings: int | None = None
    events: int | None = None
    users: int | None = None
    items: int | None = None
    list_change: float | None = None


@dataclass
class History:
    """Stored as one artifact, so that it is committed together with the version it ends in."""

    versions: dict[int, VersionRow]
    metrics: list[pd.DataFrame]

    @classmethod
    def read(cls, artifacts: Mapping[Slot, Artifact]) -> History:
        artifact = artifacts.get(HISTORY)
        if artifact is None or not artifact.is_complete:
            return cls({}, [])
        table = pq.read_table(artifact.directory / "model_versions.parquet", partitioning=None)
        rows = [VersionRow(**row) for row in table.drop_columns("dataset").to_pylist()]
        metrics = artifact.read_table("metric_history").drop(columns="dataset")
        return cls({row.model_version: row for row in rows}, [metrics])

    def append(
        self,
        row: VersionRow,
        artifacts: Mapping[Slot, Artifact],
        previous_artifacts: Mapping[Slot, Artifact],
    ) -> None:
        """Add `row`, with the sizes, scores and served method that `artifacts` hold."""
        ratings, lists = artifacts.get(Slot(Step.RATINGS)), artifacts.get(LISTS)
        summary = ratings.summary if ratings else {}
        self.versions[row.model_version] = row._replace(
            method=lists.summary["method"] if lists else None,
            ratings=summary.get("ratings"),
            events=summary.get("events"),
            users=summary.get("users"),
            items=summary.get("items"),
            list_change=measure_list_change(previous_artifacts.get(LISTS), lists),
        )
        scores = pd.DataFrame(_collect_scores(artifacts))
        self.metrics.append(
            scores.assign(model_version=row.model_version, published_at=row.published_at)
        )

    def list_ancestors(self, number: int) -> list[int]:
        """Return the version that `number` replaced, the one that that replaced, and so on."""
        ancestors = []
        row = self.versions.get(number)
        while row and row.previous_version in self.versions:
            row = self.versions[row.previous_version]
            ancestors.append(row.model_version)
        return ancestors

    def select_kept(self, published_number: int, keep_count: int) -> list[int]:
        """Return the versions to keep besides `published_number`, which counts as one.

        Its ancestors have priority over versions that were rolled back. Studies are also counted
        separately, so that frequent inbox files do not evict them all.
        """
        numbers = [*self.list_ancestors(published_number), *sorted(self.versions, reverse=True)]
        candidates = [
            row
            for row in map(self.versions.__getitem__, dict.fromkeys(numbers))
            if row.model_version != published_number and row.status != "expired"
            if row.published_by != Trigger.ERASURE  # it has no models
        ]
        studies = [row for row in candidates if row.published_by == Trigger.STUDY]
        kept_rows = candidates[: keep_count - 1] + studies[: keep_count - 1]
        return sorted({row.model_version for row in kept_rows})

    def set_statuses(self, published_number: int, kept_numbers: Collection[int]) -> None:
        statuses = dict.fromkeys(kept_numbers, "kept") | {published_number: "published"}
        for number, row in self.versions.items():
            self.versions[number] = row._replace(status=statuses.get(number, "expired"))

    def to_result(self) -> tuple[CacheKey, Result]:
        rows = [row._asdict() for row in self.versions.values()]
        frames = [frame for frame in self.metrics if len(frame)]
        metrics = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
        result = Result({"model_versions": rows, "metric_history": metrics})
        return CacheKey(HISTORY, variant=hash_json(json.dumps(rows, default=str))), result


def measure_list_change(old: Artifact | None, new: Artifact | None) -> float | None:
    """Return the fraction of entries in `new` that `old` lacks, over the users who have both."""
    paths = {
        name: artifact.directory / "recommendations.parquet"
        for name, artifact in (("old", old), ("new", new))
        if artifact and "recommendations" in artifact.record.tables and artifact.is_complete
    }
    if len(paths) < 2:
        return None
    if paths["old"] == paths["new"]:
        return 0.0
    with connect(memory_fraction=0.3) as database:
        parameters = {name: glob.escape(str(path)) for name, path in paths.items()}
        ((fraction,),) = database.execute(LIST_CHANGE_QUERY, parameters).fetchall()
    return None if fraction is None else float(fraction)


def _collect_scores(artifacts: Mapping[Slot, Artifact]) -> list[dict[Any, Any]]:
    scores: list[dict[Any, Any]] = [
        {"method": slot.method, "segment": "folds", "metric": metric, "value": value}
        for slot, artifact in sorted(artifacts.items())
        if slot == Slot(Step.METRICS, method=slot.method)
        for metric, value in artifact.summary.items()
        if metric in FOLD_METRICS
    ]
    backtests = artifacts.get(Slot(Step.BACKTESTS))
    if backtests and backtests.is_complete:
        rows = backtests.read_table("backtest_comparisons")[
            ["method", "segment", "metric", "value"]
        ]
        scores += rows.to_dict("records")
    return scores
