"""The stored results that a report shows, read from a manifest, committed or not."""

import json
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from tastemap.ratings.submatrix import ALL
from tastemap.report.style import LIST_METRIC, RATING_METRIC
from tastemap.warehouse.database import load_in_memory
from tastemap.warehouse.engine import Database
from tastemap.warehouse.store.artifacts import Artifact, ArtifactRecord, Slot, Step
from tastemap.warehouse.store.history import HISTORY
from tastemap.warehouse.store.manifest import Manifest

ITEM_MAP = Slot(Step.ITEM_MAP)
MAP_FILE = "map.json"

WHOLE_MATRIX_TABLES = {"metrics", "diagnostics"}
PER_GENRE_TABLES = {
    "experiment_metrics",
    "datasets", "folds", "comparisons", "skipped", "served", "backtests", "backtest_comparisons",
    "findings", "sweeps", "arrival_metrics", "alignment_metrics",
    "model_versions", "metric_history",
}  # fmt: skip
TABLES = sorted({"provenance", *PER_GENRE_TABLES, *WHOLE_MATRIX_TABLES})

LEADERBOARD_QUERY = """
SELECT comparisons.*, mae, coverage, fit_seconds, outdated,
    fit_seconds + coalesce(predict_seconds, 0) + coalesce(rank_seconds, 0) AS seconds
FROM comparisons JOIN leaderboard USING (dataset, genre, method) JOIN (
    SELECT dataset, genre, method, avg(value) FILTER (metric = 'rank_seconds') AS rank_seconds
    FROM metrics GROUP BY ALL
) USING (dataset, genre, method)
WHERE genre = '(all)' ORDER BY metric, if(metric = 'rmse', value, -value), method
"""
VARIETY_QUERY = """
FROM (
    SELECT method, metric, avg(value) AS value FROM backtests
    WHERE segment = 'returning' GROUP BY ALL
)
ORDER BY metric, if(metric = 'popular_share', value, -value), method
"""
BACKTEST_QUERY = f"""
FROM backtest_comparisons WHERE metric = '{LIST_METRIC}' ORDER BY value DESC, method
"""
VERSIONS_QUERY = """
FROM model_versions
-- Each kind is limited by itself, so that frequent inbox files do not displace the studies.
QUALIFY row_number() OVER (PARTITION BY published_by ORDER BY model_version DESC) <= 200
    OR status = 'published'
ORDER BY model_version
"""
SCORE_HISTORY_QUERY = f"""
SELECT versions.*, served.segment, served.metric, served.value, popular.value AS popular
FROM ({VERSIONS_QUERY}) AS versions
JOIN metric_history AS served USING (model_version, method)
LEFT JOIN (FROM metric_history WHERE method = 'popular') AS popular
    USING (model_version, segment, metric)
ORDER BY model_version
"""
OVERVIEW_QUERIES = {
    "datasets": "FROM datasets",
    "served": "FROM served",
    "backtest": BACKTEST_QUERY,
    "leaderboard": LEADERBOARD_QUERY,
    "findings": "FROM findings",
    "arrivals": "FROM arrival_summary",
}
DETAIL_QUERIES = {
    "folds": "FROM folds",
    "variety": VARIETY_QUERY,
    "scores": "FROM comparisons ORDER BY ALL",
    "skipped": "SELECT genre, coalesce(method, step) AS method, reason FROM skipped ORDER BY ALL",
    "diagnostics": "FROM diagnostics WHERE genre = '(all)' ORDER BY ALL",
    "sweeps": "FROM sweeps ORDER BY ALL",
    "waves": "FROM arrival_metrics ORDER BY ALL",
    "experiments": "FROM experiment_metrics ORDER BY started_at DESC, is_control DESC, arm",
    "alignment": "FROM alignment_metrics ORDER BY ALL",
    "versions": VERSIONS_QUERY,
    "score_history": SCORE_HISTORY_QUERY,
}


@dataclass(frozen=True)
class Overview:
    """The results behind the report's first screen, which the terminal and a notebook repeat."""

    dataset: str
    served_method: str | None
    list_summary: dict[str, Any]
    """The summary of the `recommendations` artifact; empty if there is none."""
    datasets: pd.DataFrame
    served: pd.DataFrame
    backtest: pd.DataFrame
    """The backtest's comparisons, best first."""
    leaderboard: pd.DataFrame
    """The whole matrix's comparisons, best first, with times."""
    findings: pd.DataFrame
    arrivals: pd.DataFrame

    @staticmethod
    def from_database(database: Database, manifest: Manifest) -> Overview:
        """Read the rows of the manifest's data set. `database` may hold other data sets too."""
        frames = {
            name: filter_rows(database.sql(query).df(), dataset=manifest.dataset)
            for name, query in OVERVIEW_QUERIES.items()
        }
        lists = manifest.get_artifacts(Step.RECOMMENDATIONS)
        list_summary = lists[0].summary if lists else {}
        return Overview(manifest.dataset, list_summary.get("method"), list_summary, **frames)

    @cached_property
    def about(self) -> dict[str, Any]:
        return to_records(self.datasets)[0]

    @property
    def clicks(self) -> bool:
        return bool(self.about["feedback"] == "clicks")

    @property
    def rated(self) -> bool:
        """Whether there are ratings to predict, as there may be in part of a log."""
        return not self.clicks or RATING_METRIC in set(self.leaderboard["metric"])

    def get_arrival_scores(self, metric: str) -> pd.DataFrame:
        """Return each method's `value` over all the simulated waves, best first."""
        rows = self.arrivals.assign(
            value=self.arrivals["ndcg" if metric == LIST_METRIC else metric]
        )
        return rows.dropna(subset="value").sort_values(
            "value", ascending=metric != LIST_METRIC, kind="stable"
        )


@dataclass(frozen=True)
class Results(Overview):
    origin: ArtifactRecord
    """The record of the newest artifact shown: settings, input hash, code version and time."""
    item_map: dict[str, Any] | None
    folds: pd.DataFrame
    variety: pd.DataFrame
    scores: pd.DataFrame
    """Every genre's comparisons."""
    skipped: pd.DataFrame
    diagnostics: pd.DataFrame
    sweeps: pd.DataFrame
    waves: pd.DataFrame
    alignment: pd.DataFrame
    experiments: pd.DataFrame
    versions: pd.DataFrame
    """The latest rows of `model_versions`."""
    score_history: pd.DataFrame
    """Each of `versions` with a score of its served method, and that of `popular`."""

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Results:
        subset = copy(manifest)
        subset.artifacts = {artifact.slot: artifact for artifact in list_report_artifacts(manifest)}
        with load_in_memory([subset], TABLES) as database:
            overview = Overview.from_database(database, manifest)
            frames = {name: database.sql(query).df() for name, query in DETAIL_QUERIES.items()}
        records = (subset.artifacts[slot].record for slot in subset.artifacts if slot != HISTORY)
        origin = max(records, key=lambda record: record.created_at)
        map_artifact = manifest.artifacts.get(ITEM_MAP)
        item_map = (
            json.loads((map_artifact.directory / MAP_FILE).read_bytes()) if map_artifact else None
        )
        return cls(**vars(overview), origin=origin, item_map=item_map, **frames)


def list_report_artifacts(manifest: Manifest) -> list[Artifact]:
    """Return the artifacts that the report reads."""
    return [
        artifact
        for slot, artifact in sorted(manifest.artifacts.items())
        if slot == ITEM_MAP
        or not PER_GENRE_TABLES.isdisjoint(artifact.record.tables)
        or (slot.partition == ALL and not WHOLE_MATRIX_TABLES.isdisjoint(artifact.record.tables))
    ]


def filter_rows(frame: pd.DataFrame, **conditions: object) -> pd.DataFrame:
    for column, value in conditions.items():
        frame = frame.loc[frame[column] == value]
    return frame


def to_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows as dictionaries, with None for missing values."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
