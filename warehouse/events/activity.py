"""The tables `impressions` and `recorded_events`, stored by day, and the experiments' results.

These artifacts have no inputs, so they never go stale, and a rollback keeps them.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tastemap.evaluation.experiments import Outcomes, analyze_experiment
from tastemap.ratings.events import EventKind
from tastemap.warehouse.engine import Database, connect
from tastemap.warehouse.events.store import COLUMNS, EVENTS, IMPRESSIONS
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step
from tastemap.warehouse.store.manifest import Manifest

EXPERIMENTS = Slot(Step.EXPERIMENTS)
TABLE_NAMES = {EVENTS: "recorded_events", IMPRESSIONS: "impressions"}
TIME_COLUMNS = {"recorded_events": "received_at", "impressions": "shown_at"}
REMEMBERED_BATCHES = 500

EXPERIMENTS_QUERY = """
SELECT experiment, arms, min(shown_at), max(shown_at) FROM impressions
WHERE experiment IS NOT NULL GROUP BY ALL HAVING max(shown_at) >= ? ORDER BY ALL
"""
OUTCOMES_QUERY = """
WITH users AS (
    SELECT arm, user_id, min(shown_at) AS first_shown_at, count(*) AS lists,
        count(clicks.request_id) AS clicked_lists
    FROM impressions LEFT JOIN (
        SELECT DISTINCT request_id FROM recorded_events
        WHERE weight > 0 OR kind NOT IN ('other', 'return') OR event IS NULL
    ) clicks USING (request_id)
    WHERE experiment = ? AND arms = ? GROUP BY ALL
)
SELECT arm, lists, clicked_lists,
    coalesce(bool_or(kind = 'purchase' OR revenue > 0), false) AS converted,
    coalesce(sum(revenue), 0) AS revenue
FROM users LEFT JOIN (
    FROM recorded_events WHERE received_at <= ? + INTERVAL 1 DAY
) events ON events.user_id = users.user_id AND received_at >= first_shown_at
GROUP BY arm, users.user_id, lists, clicked_lists ORDER BY ALL
"""


class ImportState(NamedTuple):
    batches: Sequence[int] = ()
    """The latest imported batches of the event store, ascending."""


def get_imported_batches(artifacts: Mapping[Slot, Artifact]) -> Sequence[int]:
    return artifacts[EXPERIMENTS].get_state(ImportState).batches if EXPERIMENTS in artifacts else ()


def convert_rows(table: str, rows: Sequence[tuple[Any, ...]]) -> pa.Table:
    """Convert rows of the store's `table` to the columns of the warehouse's."""
    columns = {}
    for index, (name, sql_type) in enumerate(COLUMNS[table].items()):
        cells = [row[index] for row in rows]
        if name.endswith("_at"):
            times = np.round(np.array(cells, float) * 1e6).astype("datetime64[us]")
            columns[name] = pa.array(times, from_pandas=True)
        elif name == "kind":
            columns[name] = pa.array([EventKind(cell).name.lower() for cell in cells], pa.string())
        elif name == "item_ids":
            columns[name] = pa.array(list(map(json.loads, cells)), pa.list_(pa.string()))
        else:
            arrow_type = {"TEXT": pa.string(), "INTEGER": pa.int32()}.get(sql_type, pa.float64())
            columns[name] = pa.array(cells, arrow_type)
    return pa.table(columns)


SCHEMAS = {name: convert_rows(table, []).schema for table, name in TABLE_NAMES.items()}


@dataclass(frozen=True)
class ActivityLog:
    """Changes `manifest` through `store`. The caller commits it."""

    manifest: Manifest
    store: Callable[[CacheKey, Result], Artifact]

    def append_rows(self, tables: Mapping[str, pa.Table]) -> None:
        """Rewrite only the days that gain a row."""
        days = {name: table[TIME_COLUMNS[name]].cast(pa.date32()) for name, table in tables.items()}
        for day in {day for column in days.values() for day in column.unique().to_pylist()}:
            merged = self._read_day(day.isoformat())
            for name, table in tables.items():
                new_rows = table.filter(pc.equal(days[name], day))
                merged[name] = pa.concat_tables([merged[name], new_rows])
            self._store_day(day.isoformat(), merged)

    def list_user_ids(self) -> set[str]:
        columns = (self._open_table(name).to_table(["user_id"])[0] for name in SCHEMAS)
        return {id_ for column in columns for id_ in column.drop_null().unique().to_pylist()}

    def erase_users(self, user_ids: Collection[str]) -> None:
        for artifact in self.manifest.get_artifacts(Step.ACTIVITY):
            tables = self._read_day(artifact.slot.partition)
            remaining = {name: drop_users(table, user_ids) for name, table in tables.items()}
            if sum(map(len, remaining.values())) < sum(map(len, tables.values())):
                self._store_day(artifact.slot.partition, remaining)

    def update_experiments(self, keep_days: int, new_batches: Collection[int] = ()) -> None:
        """Analyze the experiments that had a list within `keep_days`, and delete expired days.

        The days of such an experiment do not expire. Older experiments keep their last results.
        """
        cutoff = datetime.now(UTC).replace(tzinfo=None) - timedelta(keep_days)
        rows = []
        with connect() as database:
            for name in SCHEMAS:
                database.register(name, self._open_table(name))
            for experiment in database.execute(EXPERIMENTS_QUERY, [cutoff]).fetchall():
                rows += _analyze_outcomes(database, *experiment)
        first_day = min([cutoff, *(row["started_at"] for row in rows)]).date().isoformat()
        for artifact in self.manifest.get_artifacts(Step.ACTIVITY):
            if artifact.slot.partition < first_day:
                del self.manifest.artifacts[artifact.slot]
        if previous := self.manifest.artifacts.get(EXPERIMENTS):
            analyzed = {(row["experiment"], row["arms"]) for row in rows}
            frame = previous.read_table("experiment_metrics").drop(columns="dataset")
            rows += [
                row
                for row in pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
                if row["ended_at"] < cutoff and (row["experiment"], row["arms"]) not in analyzed
            ]
        batches = sorted({*get_imported_batches(self.manifest.artifacts), *new_batches})
        state = ImportState(batches[-REMEMBERED_BATCHES:])
        self._store_result(EXPERIMENTS, Result({"experiment_metrics": rows}, state=state))

    def _open_table(self, name: str, day: str | None = None) -> ds.Dataset:
        paths = [
            str(artifact.directory / f"{name}.parquet")
            for artifact in self.manifest.get_artifacts(Step.ACTIVITY, day)
            if name in artifact.record.tables and artifact.is_complete
        ]
        return ds.dataset(paths, SCHEMAS[name], "parquet")

    def _read_day(self, day: str) -> dict[str, pa.Table]:
        return {name: self._open_table(name, day).to_table() for name in SCHEMAS}

    def _store_day(self, day: str, tables: Mapping[str, pa.Table]) -> None:
        columns = {
            name: dict(zip(table.column_names, table.columns, strict=True))
            for name, table in tables.items()
        }
        self._store_result(Slot(Step.ACTIVITY, day), Result(columns))

    def _store_result(self, slot: Slot, result: Result) -> None:
        self.store(CacheKey(slot, variant=uuid4().hex), result)


def drop_users(table: pa.Table, user_ids: Collection[str]) -> pa.Table:
    is_dropped = pc.is_in(table["user_id"], pa.array(list(user_ids), pa.string()))
    return table.filter(pc.invert(is_dropped))


def _analyze_outcomes(
    database: Database, name: str, arms: str, started_at: datetime, ended_at: datetime
) -> list[dict[str, Any]]:
    users = database.execute(OUTCOMES_QUERY, [name, arms, ended_at]).df()
    shares = json.loads(arms)
    outcomes = {
        arm: Outcomes(*users.loc[users["arm"] == arm, list(Outcomes._fields)].to_numpy(float).T)
        for arm in shares
    }
    constants = {"experiment": name, "arms": arms, "started_at": started_at, "ended_at": ended_at}
    return [constants | row for row in analyze_experiment(shares, outcomes)]
