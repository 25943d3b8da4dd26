"""Finding the materialization events that make Dagster's status agree with the store.

Dagster shows a reported materialization as unsynced while a parent has a later one. So results are
logged in topological order, and one event of the asset `inputs` marks all stale ones as unsynced.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import dagster as dg

from tastemap.assets import inputs
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.assets.inbox import list_unstudied_files
from tastemap.assets.materialization import get_partition_statuses
from tastemap.pipelines.graph import HomeGraph
from tastemap.pipelines.partitions import format_partition_key
from tastemap.warehouse.store.artifacts import Artifact, hash_json

DATA_VERSION_TAG = "dagster/data_version"


class Node(NamedTuple):
    asset_name: str
    partition_key: str | None = None

    @classmethod
    def from_partition(cls, asset: Asset, dataset: str, genre_or_wave: str) -> Node:
        if asset.partitioned_by == "dataset":
            return cls(asset.name)
        return cls(asset.name, format_partition_key(dataset, genre_or_wave))


INPUTS = Node(inputs.ASSET.name)


@dataclass(frozen=True, eq=False)
class StoredResult:
    node: Node
    asset: Asset
    study: Study
    artifacts: list[Artifact]
    data_version: str
    is_stale: bool = False
    is_staged: bool = False


@dataclass
class StatusDiff:
    """The difference between the store and Dagster's events, for some of a home's data sets."""

    graph: HomeGraph
    instance: dg.DagsterInstance
    datasets: Collection[str]
    computed: Collection[Node] = ()
    """The results that the run has brought up to date, whether or not they changed."""
    required: Collection[Node] = ()
    """The results that need an event even if they are unchanged."""
    results: dict[Node, StoredResult] = field(init=False)

    def __post_init__(self) -> None:
        self.results = {
            result.node: result
            for asset in self.graph.assets
            for result in self._load_asset_results(asset)
        }
        self._records = {
            node: record
            for asset in self.graph.assets
            for node, record in self._fetch_latest_records(asset)
        }
        failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
        runs = self.instance.get_run_records(failed, limit=1)
        self._last_failure_time = max((run.end_time or 0 for run in runs), default=0)

    def find_removed_assets(self) -> set[str]:
        """Return the assets with an event for a result that the store no longer has."""
        stored_assets = {asset.name for asset in self.graph.assets if asset.steps}
        return {node.asset_name for node in self._records.keys() - self.results} & stored_assets

    def list_events(self) -> list[Node]:
        """List the nodes to log, in order."""
        events, is_complete = self._plan_events(
            INPUTS in self.required or INPUTS not in self._records
        )
        return events if is_complete else self._plan_events(log_inputs=True)[0]

    def _plan_events(self, log_inputs: bool) -> tuple[list[Node], bool]:
        """Return the nodes to log, and whether every stale result then shows as unsynced."""
        positions = {node: record.storage_id for node, record in self._records.items()}
        first_position = max(positions.values(), default=0) + 1
        events: list[Node] = []

        def append_event(node: Node) -> None:
            positions[node] = first_position + len(events)
            events.append(node)

        def list_newer_parents(result: StoredResult) -> list[Node]:
            parents = self._list_parents(result)
            return [node for node in parents if positions.get(node, 0) > positions[result.node]]

        stale = [result for result in self.results.values() if result.is_stale]
        for result in filter(self._is_unreported, stale):
            append_event(result.node)
        if log_inputs:
            append_event(INPUTS)
        for result in self.results.values():
            if not result.is_stale and (
                self._is_unreported(result) or self._is_valid(result, list_newer_parents(result))
            ):
                append_event(result.node)
        # Dagster never shows an external asset as unsynced.
        executable = [result for result in stale if result.asset.partitioned_by != "wave"]
        return events, all(map(list_newer_parents, executable))

    def _is_unreported(self, result: StoredResult) -> bool:
        record = self._records.get(result.node)
        event = record.asset_materialization if record else None
        version = (event.tags or {}).get(DATA_VERSION_TAG) if event else None
        if record is None or version != result.data_version or result.node in self.required:
            return True
        # Dagster shows the partitions of a failed run as failed until they get another event.
        return result.node in self.computed and record.timestamp < self._last_failure_time

    def _is_valid(self, result: StoredResult, newer_parents: list[Node]) -> bool:
        """Return whether Dagster shows `result` as unsynced although it is up to date."""
        if not newer_parents or result.asset.partitioned_by == "wave":
            return False
        if INPUTS not in newer_parents and list_unstudied_files(result.study):
            return result.node in self.computed  # the others lag behind the inbox until a refit
        parents = filter(None, map(self.results.get, newer_parents))
        is_behind = any(parent.is_staged for parent in parents) and not result.is_staged
        return result.node in self.computed or not is_behind

    def _list_parents(self, result: StoredResult) -> Iterator[Node]:
        for parent in self.graph.parents[result.asset.name]:
            if parent.partitioned_by == result.asset.partitioned_by:
                yield Node(parent.name, result.node.partition_key)
            elif parent.partitioned_by != "wave":
                yield from self._list_nodes(parent)

    def _list_nodes(self, asset: Asset) -> list[Node]:
        partitions = self.graph.partitions[asset.partitioned_by]
        return [
            Node.from_partition(asset, dataset, name)
            for dataset in self.datasets
            for name in partitions[dataset]
        ]

    def _load_asset_results(self, asset: Asset) -> list[StoredResult]:
        if asset.partitioned_by != "dataset":
            studies = map(self.graph.studies.__getitem__, self.datasets)
            nodes = set(self._list_nodes(asset))
            results = [result for study in studies for result in load_results(asset, study)]
            # The UI opens on the latest event, so the whole matrix comes last.
            results.sort(key=lambda result: str(result.node.partition_key).endswith("/(all)"))
            return [result for result in results if result.node in nodes]
        if not asset.steps:  # it stores nothing, so only the run that computed it knows of it
            study = self.graph.studies[max(self.datasets)]
            result = StoredResult(Node(asset.name), asset, study, [], study.manifest.published_hash)
            return [result] if result.node in self.computed and result.node != INPUTS else []
        all_studies = self.graph.studies.values()
        results = [result for study in all_studies for result in load_results(asset, study)]
        return _merge_results(results, self.datasets)

    def _fetch_latest_records(self, asset: Asset) -> Iterator[tuple[Node, dg.EventLogRecord]]:
        """Yield the latest materialization of each of the asset's nodes."""
        key = self.graph.get_key(asset.name)
        if asset.partitioned_by == "dataset":
            for record in self.instance.fetch_materializations(key, limit=1).records:
                yield Node(asset.name), record
            return
        remaining = {str(node.partition_key) for node in self._list_nodes(asset)}
        while remaining:
            query = dg.AssetRecordsFilter(key, asset_partitions=list(remaining))
            page = self.instance.fetch_materializations(query, limit=len(remaining))
            for record in page.records:
                if record.partition_key in remaining:
                    remaining.remove(record.partition_key)
                    yield Node(asset.name, record.partition_key), record
            if not page.has_more:
                return


def load_results(asset: Asset, study: Study) -> Iterator[StoredResult]:
    manifest = study.manifest
    for partition, status in get_partition_statuses(study, asset).items():
        current = asset.get_artifacts(study).get(partition, [])
        artifacts = status.published if status.is_stale else current
        is_stale = status.is_stale or any(artifact.is_outdated for artifact in artifacts)
        if asset.name == "warehouse":
            is_stale |= manifest.artifacts != manifest.published
        if artifacts:
            node = Node.from_partition(asset, study.name, partition)
            version = hash_json([artifact.key for artifact in artifacts])
            yield StoredResult(
                node, asset, study, artifacts, version, is_stale, bool(status.staged)
            )


def _merge_results(results: list[StoredResult], datasets: Collection[str]) -> list[StoredResult]:
    """Merge all data sets' results of an unpartitioned asset. Only `datasets` set its status."""
    if not results:
        return []
    selected = [result for result in results if result.study.name in datasets]
    return [
        replace(
            (selected or results)[-1],
            data_version=hash_json([result.data_version for result in results]),
            is_stale=any(result.is_stale for result in selected),
            is_staged=any(result.is_staged for result in selected),
        )
    ]
