"""The job `study`, and the jobs whose work is not a fixed set of assets and partitions."""

from collections.abc import Callable, Iterator, Mapping
from inspect import getdoc
from typing import Any

import dagster as dg

from tastemap._utils.option_names import format_option
from tastemap.assets import ratings
from tastemap.assets.graph import list_assets
from tastemap.assets.inbox import ingest_files
from tastemap.assets.registration import register_dataset, resolve_dataset_name
from tastemap.errors import TastemapError
from tastemap.pipelines.execution import Execution, start_execution
from tastemap.pipelines.graph import HomeGraph, list_published_datasets
from tastemap.pipelines.runtime.instance import get_home_tags
from tastemap.ratings.io.sources.locations import resolve_location
from tastemap.ratings.io.sources.urls import reject_secrets
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.config.settings import PATH_SETTINGS, DatasetSettings
from tastemap.warehouse.inbox.storage import load_records
from tastemap.warehouse.store.history import Trigger

Config = Mapping[str, Any]

DATASET_SCHEMA = {
    "dataset": dg.Field(str, "", description="By default, every data set that has been studied.")
}
ARRIVE_SCHEMA = DATASET_SCHEMA | {"waves": dg.Field(int, 1, description="How many waves arrive.")}
LAUNCHPAD_DEFAULTS = {"source": "", "items": "", "methods": [], "genres": []}
"""The Launchpad prefills the keys that have a default. An empty value counts as not given."""


def add_dataset(execution: Execution, config: Config) -> None:
    """Adds a data set to the home and studies it, as `tastemap run` does."""
    home = execution.graph.home
    settings = {
        key: resolve_location(value, home.path) if key in PATH_SETTINGS else value
        for key, value in config.items()
        if key in DatasetSettings.model_fields and value not in (None, LAUNCHPAD_DEFAULTS.get(key))
    }
    if not ("source" in settings or config["name"]):
        raise TastemapError(f"Give the path of your ratings as {format_option('source')}.")
    if isinstance(settings.get("genres"), list):
        settings["genres"] = ",".join(map(str, settings["genres"]))
    name = resolve_dataset_name(home, config["name"] or None, config["source"] or None)
    with execution.process_dataset(name):
        request = register_dataset(home, name, settings, config["replace"], config["accept_loss"])
        assets = [asset for asset in list_assets([request.study]) if asset.partitioned_by != "wave"]
        materializer = execution.create_materializer(name, request.study)
        materializer.materialize(assets, [ALL, *request.genres])
        if request.study.settings.full:
            materializer.advance_waves(request.study.settings.waves)


def arrive(execution: Execution, config: Config) -> None:
    """Simulates the next waves of new users."""
    if config["waves"] < 1:
        raise TastemapError(f"waves must be at least 1; got {config['waves']}.")
    for name in _select_datasets(execution, config):
        with execution.process_dataset(name):
            execution.create_materializer(name).advance_waves(config["waves"])


def inbox(execution: Execution, config: Config) -> None:
    """Adds the inbox's files to the ratings, and updates the whole-matrix models."""
    context = execution.context
    for name in _select_datasets(execution, config):
        with execution.process_dataset(name):
            materializer = execution.create_materializer(name)
            study = materializer.study
            study.use_settings(study.manifest.version.settings)
            previous_count = len(load_records(study.manifest))
            ratings.prepare_input(study)
            ingest_files(study)
            materializer.publish(Trigger.INBOX)
            materializer.run_checks([ratings.ASSET])
            for record in load_records(study.manifest)[previous_count:]:
                message = record.mask_values().describe()
                metadata = {"data set": name, "inbox file": record.file, "outcome": message}
                key = execution.graph.get_key("ratings")
                context.log_event(dg.AssetObservation(key, message, metadata=metadata))


def refresh_status(execution: Execution, config: Config) -> None:
    """Reports the stored results, after a change that was made outside this Dagster instance."""
    for name in _select_datasets(execution, config):
        with execution.process_dataset(name):
            execution.create_materializer(name)


def build_jobs(graph: HomeGraph) -> list[Any]:
    study_job = dg.define_asset_job(
        graph.add_prefix("study"),
        [graph.get_key(asset.name) for asset in graph.executable_assets],
        description="From a data set's source to its leaderboard and recommendations.",
        executor_def=dg.in_process_executor,
        run_tags=get_home_tags(graph.home),
    )
    return [
        study_job,
        _build_job(graph, add_dataset, _build_settings_schema()),
        _build_job(graph, arrive, ARRIVE_SCHEMA),
        _build_job(graph, inbox, DATASET_SCHEMA),
        _build_job(graph, refresh_status, DATASET_SCHEMA),
    ]


def build_run_config(graph: HomeGraph, job_name: str, **op_config: Any) -> dict[str, Any]:
    return {"ops": {graph.add_prefix(f"run_{job_name}"): {"config": op_config}}}


def _select_datasets(execution: Execution, config: Config) -> list[str]:
    name = config["dataset"]
    return [name] if name else list_published_datasets(execution.graph.home)


def _build_settings_schema() -> dict[str, dg.Field]:
    """Dagster checks the scalar types, and `DatasetSettings` everything else."""
    schema = {
        "name": dg.Field(str, "", description="By default, taken from the source."),
        "replace": dg.Field(bool, False, description="Discard what is stored under this name."),
        "accept_loss": dg.Field(bool, False, description="Publish although data has been lost."),
    }
    for name, setting in DatasetSettings.model_fields.items():
        is_scalar = setting.annotation in (bool, int, float, str)
        config_type = dg.Noneable(setting.annotation) if is_scalar else dg.Any
        default: Any = (
            {"default_value": LAUNCHPAD_DEFAULTS[name]} if name in LAUNCHPAD_DEFAULTS else {}
        )
        schema[name] = dg.Field(
            config_type, is_required=False, description=setting.description, **default
        )
    return schema


def _build_job(
    graph: HomeGraph, run: Callable[[Execution, Config], None], schema: Mapping[str, dg.Field]
) -> dg.JobDefinition:
    @dg.op(
        name=graph.add_prefix(f"run_{run.__name__}"),
        config_schema=schema,
        out={},
        required_resource_keys=graph.resource_keys,
    )
    def run_op(context: dg.OpExecutionContext) -> Iterator[Any]:
        with start_execution(context, graph) as execution:
            run(execution, context.op_config)
            yield from execution.generate_events()

    # Dagster maps a config before it stores the run, so a secret never reaches the run's record.
    @dg.configured(run_op, schema, name=run_op.name, description=getdoc(run))
    def checked_op(config: Config) -> Config:
        for name, value in config.items():
            reject_secrets(name, value)
        return config

    @dg.job(
        name=graph.add_prefix(run.__name__),
        description=getdoc(run),
        executor_def=dg.in_process_executor,
        run_tags=get_home_tags(graph.home),
    )
    def job() -> None:
        checked_op()

    return job
