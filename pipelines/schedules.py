"""The nightly rerun and the waves of simulated users, and the run requests that sensors share."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from tastemap.assets.arrivals import list_remaining_waves
from tastemap.assets.context.study import Study
from tastemap.errors import TastemapError
from tastemap.pipelines.graph import HomeGraph, list_published_datasets
from tastemap.pipelines.jobs import build_run_config
from tastemap.pipelines.partitions import format_partition_key
from tastemap.pipelines.runtime.instance import DATASET_TAG, PENDING_STATUSES, get_home_tags
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.store.locks import is_dataset_locked


def build_schedules(graph: HomeGraph) -> list[dg.ScheduleDefinition]:
    def request_studies() -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Reruns each data set's study, and computes only what a change affects."""
        names = sorted(HomeSettings.from_home(graph.home).datasets.keys() & graph.studies.keys())
        yield from (build_run_request(graph, "study", name, name) for name in names)
        if not names:
            yield dg.SkipReason("The home has no data set yet.")

    def request_waves(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Requests each data set's next wave of simulated users, while it has any left."""
        names = []
        for name in list_published_datasets(graph.home):
            with suppress(TastemapError):
                names += [name] if list_remaining_waves(Study.load(graph.home, name)) else []
        reasons = {name: describe_active_run(graph, context.instance, name) for name in names}
        idle_names = [name for name in names if not reasons[name]]
        requests = [build_run_request(graph, "arrive", name, name) for name in idle_names]
        return requests or dg.SkipReason(" ".join(reasons.values()) or "No wave is left.")

    return [
        _build_schedule(graph, request_studies, "nightly", "nightly", "study"),
        _build_schedule(graph, request_waves, "waves", "wave_ticks", "arrive"),
    ]


def build_run_request(
    graph: HomeGraph, job_name: str, dataset: str, run_key: str, refit_reason: str | None = None
) -> dg.RunRequest:
    tags = {DATASET_TAG: dataset} | ({"tastemap/refit": refit_reason} if refit_reason else {})
    config = build_run_config(graph, job_name, dataset=dataset)
    partition_key = None
    if job_name == "study":
        config = {"resources": {graph.add_prefix("warehouse"): {"config": {"every_genre": True}}}}
        partition_key = format_partition_key(dataset)
    job_name = graph.add_prefix(job_name)
    return dg.RunRequest(run_key, config, tags, job_name, partition_key=partition_key)


def describe_active_run(graph: HomeGraph, instance: dg.DagsterInstance, dataset: str) -> str:
    """Describe a run on `dataset` that is queued or in progress, or return "" if there is none."""
    tags = get_home_tags(graph.home) | {DATASET_TAG: dataset}
    for record in instance.get_run_records(dg.RunsFilter(statuses=PENDING_STATUSES, tags=tags), 1):
        return f"Run {record.dagster_run.run_id[:8]} on {dataset!r} is waiting to start."
    return f"A run on {dataset!r} is in progress." if is_dataset_locked(graph.home, dataset) else ""


def _build_schedule(
    graph: HomeGraph, evaluate: Callable[..., Any], name: str, setting: str, job_name: str
) -> dg.ScheduleDefinition:
    cron = getattr(HomeSettings.from_home(graph.home), setting)
    name = graph.add_prefix(name)
    try:
        return dg.schedule(
            cron, name=name, job_name=graph.add_prefix(job_name), description=evaluate.__doc__
        )(evaluate)
    except dg.DagsterInvalidDefinitionError:
        raise TastemapError(f"tastemap.toml: {setting} = {cron!r} is no cron schedule.") from None
