"""The sensors that watch a home's inbox and store, and the user's upstream assets."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from tastemap.assets.context.study import Study
from tastemap.assets.database_export import has_pending_export
from tastemap.assets.events import is_import_due
from tastemap.assets.inbox import get_refit_reason, has_outdated_models, list_files
from tastemap.errors import TastemapError
from tastemap.pipelines.graph import HomeGraph, list_published_datasets
from tastemap.pipelines.schedules import build_run_request, describe_active_run
from tastemap.pipelines.status import StatusDiff
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.inbox.files import (
    describe_misplaced_entries,
    get_inbox_directory,
    select_ready_files,
)
from tastemap.warehouse.store.artifacts import hash_json
from tastemap.warehouse.store.code_version import get_code_version

RETRY_SECONDS = {"inbox": 120, "refresh_status": 600, "study": 3600}
"""The time within which a failed or killed run of each job is requested again."""


def build_inbox_sensor(graph: HomeGraph, jobs: Sequence[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name=graph.add_prefix("inbox_watch"),
        jobs=[job for job in jobs if job.name in map(graph.add_prefix, RETRY_SECONDS)],
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch_inbox(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Ingests the inbox's files, refits when they change enough, and keeps the status true."""
        names = HomeSettings.from_home(graph.home).names
        reported_hashes = json.loads(context.cursor or "[]")
        requests = []
        reasons = [] if names else ["The home has no data set yet: launch the job add_dataset."]
        for name in names:
            try:
                outcome = _evaluate_dataset(graph, context.instance, name, reported_hashes)
            except TastemapError as error:
                outcome = str(error)
            if isinstance(outcome, str):
                reasons.append(outcome)
            else:
                requests.append(outcome)
        reasons += describe_misplaced_entries(graph.home, names) if names else []
        cursor = json.dumps(reported_hashes[-len(names) :])
        return dg.SensorResult(requests, None if requests else " ".join(reasons[:10]), cursor)

    return watch_inbox


def build_upstream_sensor(graph: HomeGraph, is_running: bool) -> dg.SensorDefinition:
    @dg.sensor(
        name=graph.add_prefix("upstream_watch"),
        job_name=graph.add_prefix("study"),
        default_status=dg.DefaultSensorStatus["RUNNING" if is_running else "STOPPED"],
    )
    def watch_upstream(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Reruns a data set's study after the asset that writes its source is materialized."""
        instance = context.instance
        cursor = json.loads(context.cursor or "{}")
        requests = []
        for name, key in graph.upstream.items():
            records = instance.fetch_materializations(key, limit=1).records
            if not records or cursor.get(name) == records[0].storage_id:
                continue
            run = instance.get_run_by_id(records[0].run_id)
            if (run and not run.is_finished) or describe_active_run(graph, instance, name):
                continue
            cursor[name] = records[0].storage_id
            published = instance.get_latest_materialization_event(graph.get_key("warehouse"))
            # A run that included `warehouse` has already studied the new source.
            if not (run and published and published.run_id == run.run_id):
                requests.append(build_run_request(graph, "study", name, f"{name}-{cursor[name]}"))
        reason = None if requests else "No finished run has updated an upstream asset."
        return dg.SensorResult(requests, reason, json.dumps(cursor))

    return watch_upstream


def _evaluate_dataset(
    graph: HomeGraph, instance: dg.DagsterInstance, name: str, reported_hashes: list[str]
) -> dg.RunRequest | str:
    """Return the run that is due for a data set, or the reason to skip it.

    `reported_hashes` caches the states of the store that Dagster is known to agree with.
    """
    if name not in list_published_datasets(graph.home):
        return f"Files for {name!r} wait for its first study, which sets the scale of its ratings."
    if reason := describe_active_run(graph, instance, name):
        return reason
    study = Study.load_published(graph.home, name)
    files = list_files(study)
    ready_files = select_ready_files(files, study.settings.inbox_settle_seconds)
    refit_reason = get_refit_reason(study)

    def build_request(job_name: str, state: object) -> dg.RunRequest:
        # Dagster launches one run for each key, so the key changes with time to allow a retry.
        period = time.time() // RETRY_SECONDS[job_name]
        run_key = f"{job_name}-{hash_json([name, study.manifest.published_hash, state, period])}"
        reason = refit_reason if job_name == "study" else None
        return build_run_request(graph, job_name, name, run_key, reason)

    is_erasing = bool(ErasedUsers.load(graph.home, name).pending_ids)
    if ready_files or is_erasing or (has_outdated_models(study) and not refit_reason):
        return build_request("inbox", [file.signature for file in ready_files])
    if refit_reason and name in graph.studies:
        return build_request("study", None)
    if is_import_due(study):
        return build_request("inbox", "events")
    if has_pending_export(study):
        return build_request("inbox", study.settings.export_url)
    state_hash = _hash_state(Study.load(graph.home, name))
    if state_hash not in reported_hashes:
        diff = StatusDiff(replace(graph), instance, [name])
        if diff.list_events() or diff.find_removed_assets():
            return build_request("refresh_status", state_hash)
    reported_hashes.append(state_hash)
    if files:
        return f"A file for {name!r} is still being written, or was only a moment ago."
    return f"No file is waiting in {get_inbox_directory(graph.home, name)}."


def _hash_state(study: Study) -> str:
    study.manifest.load_staged()
    keys = sorted(artifact.key for artifact in study.manifest.artifacts.values())
    return hash_json([study.name, keys, study.inputs, get_code_version()])
