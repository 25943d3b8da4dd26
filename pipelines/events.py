"""The events that a run reports: materializations, observations and check results."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import getdoc
from pathlib import Path
from typing import Any

import dagster as dg

from tastemap.assets import inputs
from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.display import Markdown
from tastemap.assets.context.tables import count_rows
from tastemap.pipelines.graph import HomeGraph
from tastemap.pipelines.partitions import format_partition_key
from tastemap.pipelines.status import (
    DATA_VERSION_TAG,
    INPUTS,
    Node,
    StatusDiff,
    StoredResult,
    load_results,
)

BACKFILL_TAG = "dagster/backfill"
REUSED = "Reused: nothing that it depends on has changed."


@dataclass
class Reporter:
    """The caller holds the home's `status` lock."""

    context: dg.OpExecutionContext
    graph: HomeGraph
    _row_counts: dict[str, int] = field(default_factory=dict)

    def report_results(self, diff: StatusDiff, requested: Collection[Node]) -> Iterator[Any]:
        """Yield the materializations that are due, and an observation of each reused result."""
        events = diff.list_events()
        if INPUTS in events or diff.find_removed_assets():  # these concern every data set
            changed_study = self.graph.studies[max(diff.datasets)]
            diff = replace(diff, datasets=list(self.graph.studies))
            if removed := diff.find_removed_assets():
                # Dagster cannot wipe a single partition.
                self.context.instance.wipe_assets(list(map(self.graph.get_key, removed)))
                diff = replace(diff)
            events = diff.list_events()
            run_id = self.context.run_id
            diff.results[INPUTS] = StoredResult(INPUTS, inputs.ASSET, changed_study, [], run_id)
        for node in events:
            # A backfill does not launch a run for an asset that one of its runs has already logged.
            is_runless = self.context.has_tag(BACKFILL_TAG) and node not in diff.required
            for event in self._build_materializations(diff.results[node], events):
                if is_runless and isinstance(event, dg.AssetMaterialization):
                    self.context.instance.report_runless_asset_event(event)
                else:
                    yield event
        for node in sorted((diff.results.keys() & requested) - {INPUTS, *events}):
            key = self.graph.get_key(node.asset_name)
            yield dg.AssetObservation(key, REUSED, {"reused": True}, node.partition_key)

    def report_check(self, asset: Asset, check: Check, failures: Mapping[str, list[str]]) -> Any:
        """`failures` has the messages of each partition key that was checked."""
        failures = dict(failures)
        if not check.blocking:
            # The UI shows only the latest result, so it names the other data sets that fail too.
            # Their details stay in their own runs, which `forget` deletes.
            for name, study in self.graph.studies.items():
                for partition, artifacts in asset.get_artifacts(study).items():
                    key = format_partition_key(name, partition)
                    if key not in failures and check.find_failures(study, artifacts):
                        failures[key] = ["see its own last run"]
        failed_keys = sorted(key for key in failures if failures[key])
        messages = [f"{key}: {message}" for key in failed_keys for message in failures[key]]
        if messages and not check.blocking:
            self.context.log.warning("\n".join([f"{check.name} on {asset.name}:", *messages]))
        metadata = {"partitions": ", ".join(sorted(failures))}
        asset_key = self.graph.get_key(asset.name)
        is_selected = self.context.has_assets_def and (
            dg.AssetCheckKey(asset_key, check.name) in self.context.selected_asset_check_keys
        )
        event_type: Any = dg.AssetCheckResult if is_selected else dg.AssetCheckEvaluation
        return event_type(
            asset_key=asset_key,
            check_name=check.name,
            passed=not messages,
            metadata=metadata | ({"failed in": ", ".join(failed_keys)} if messages else {}),
            severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            description="\n".join(messages) or getdoc(check.find_failures),
        )

    def _build_materializations(self, result: StoredResult, events: list[Node]) -> Iterator[Any]:
        """A `MaterializeResult` would cover every partition of the run with one data version, so
        it is used only where a step of the user's waits for the output.
        """
        key = self.graph.get_key(result.asset.name)
        metadata = self._build_metadata(result)
        if self._is_awaited(result):
            version = dg.DataVersion(result.data_version)
            yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)
            # Dagster read the versions of unselected parents before the step could update them.
            parents = {parent.name for parent in self.graph.parents[result.asset.name]}
            updated = parents.intersection(node.asset_name for node in events)
            if set(map(self.graph.get_key, updated)) <= self.context.selected_asset_keys:
                return
        description = REUSED if metadata.get("reused") else None
        if result.is_stale:
            description = "Published, but its settings, data or code have changed since."
        elif result.is_staged:
            description = "Staged: the next run of `warehouse` publishes it."
        tags = {DATA_VERSION_TAG: result.data_version}
        yield dg.AssetMaterialization(key, description, metadata, result.node.partition_key, tags)

    def _is_awaited(self, result: StoredResult) -> bool:
        context = self.context
        if not context.has_assets_def or context.job_name == self.graph.add_prefix("study"):
            return False
        step_keys = context.selected_asset_keys
        is_output = self.graph.get_key(result.asset.name) in step_keys and not result.is_stale
        has_other_steps = context.run.asset_selection != step_keys
        return is_output and has_other_steps and result.node.partition_key is None

    def _build_metadata(self, result: StoredResult) -> dict[str, Any]:
        asset = result.asset
        computed = [artifact for artifact in result.artifacts if not artifact.skipped]
        metadata: dict[str, Any] = {"data set": result.study.name}
        if skips := {artifact.skipped for artifact in result.artifacts if artifact.skipped}:
            metadata["skipped"] = " ".join(sorted(skips))
        with suppress(FileNotFoundError):  # a run of another data set has just deleted its files
            if any(asset.family in artifact.record.tables for artifact in computed):
                if asset.name not in self._row_counts:
                    self._row_counts[asset.name] = sum(
                        count_rows(stored.artifacts, asset.family)
                        for study in self.graph.studies.values()
                        for stored in load_results(asset, study)
                    )
                metadata["dagster/row_count"] = self._row_counts[asset.name]
                if result.node.partition_key:
                    metadata["dagster/partition_row_count"] = count_rows(computed, asset.family)
            if computed or not asset.steps:
                metadata |= asset.metadata(result.study, computed)
        if result.artifacts:
            run_ids = {artifact.record.run_id for artifact in result.artifacts}
            metadata["reused"] = self.context.run_id not in run_ids
        return {name: _to_metadata_value(value) for name, value in metadata.items()}


def _to_metadata_value(value: Any) -> Any:
    if isinstance(value, Markdown):
        return dg.MetadataValue.md(str(value))
    return dg.MetadataValue.path(value) if isinstance(value, Path) else value
