"""Dagster runs inside this process, recorded in the home's instance."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dagster as dg

from tastemap.assets import inputs
from tastemap.assets.arrivals import list_remaining_waves
from tastemap.assets.context.study import Study, StudyRequest
from tastemap.errors import TastemapError
from tastemap.pipelines.assembly import assemble_definitions
from tastemap.pipelines.graph import HomeGraph
from tastemap.pipelines.jobs import build_run_config
from tastemap.pipelines.partitions import format_partition_key
from tastemap.pipelines.runtime.erasure import lock_dataset
from tastemap.pipelines.runtime.instance import (
    DATASET_TAG,
    hold_run_lock,
    open_instance,
    set_origin,
)
from tastemap.warehouse.home import Home


@dataclass(frozen=True)
class Runner:
    home: Home
    scheduler: str = ""

    def run_study(self, request: StudyRequest) -> None:
        study = request.study
        self._materialize_assets(study, methods=list(study.only_methods), genres=request.genres)

    def run_alignment(self, request: StudyRequest) -> None:
        self._materialize_assets(request.study, ["alignment_metrics", "findings", "warehouse"])

    def refit(self, dataset: str) -> None:
        """Execute the run that the nightly schedule would request."""
        with lock_dataset(self.home, dataset):
            self._materialize_assets(Study.load(self.home, dataset), every_genre=True)

    def run_waves(self, dataset: str, wave_count: int | None = None) -> range:
        """Simulate and return the next `wave_count` waves, by default all that are left."""
        with lock_dataset(self.home, dataset):
            waves = list_remaining_waves(Study.load(self.home, dataset))[:wave_count]
            if waves:
                self.run_job("arrive", dataset, waves=len(waves))
        return waves

    def run_job(self, job_name: str, dataset: str, **op_config: Any) -> None:
        """Run `arrive`, `inbox` or `refresh_status` on one data set."""
        with lock_dataset(self.home, dataset):
            graph = HomeGraph(self.home, preloaded={dataset: Study.load(self.home, dataset)})
            config = build_run_config(graph, job_name, dataset=dataset, **op_config)
            self._execute_job(graph, job_name, config, tags={DATASET_TAG: dataset})

    def _materialize_assets(
        self, study: Study, asset_names: Sequence[str] = (), **scope: Any
    ) -> None:
        """The run has one partition, since Dagster logs a planned event for each."""
        graph = HomeGraph(self.home, preloaded={study.name: study})
        assets = [asset for asset in graph.executable_assets if asset is not inputs.ASSET]
        names = asset_names or [asset.name for asset in assets if asset.applies_to(study)]
        self._execute_job(
            graph,
            "study",
            {"resources": {"warehouse": {"config": scope}}},
            partition_key=format_partition_key(study.name),
            asset_selection=list(map(graph.get_key, names)),
        )

    def _execute_job(
        self, graph: HomeGraph, job_name: str, config: dict[str, Any], **options: Any
    ) -> None:
        config["loggers"] = {"console": {"config": {"log_level": "CRITICAL"}}}
        config.setdefault("resources", {})["compute"] = {"config": {"scheduler": self.scheduler}}
        run_id = str(uuid4())
        with (
            warnings.catch_warnings(action="ignore", category=dg.BetaWarning),
            open_instance(self.home) as instance,
            hold_run_lock(self.home, run_id),
        ):
            # Dagster leaves this coroutine behind where an event loop is running, as in Jupyter.
            warnings.filterwarnings("ignore", "coroutine .*shutdown_asyncgens", RuntimeWarning)
            job = assemble_definitions(graph).resolve_job_def(job_name)
            set_origin(instance, job_name)
            try:
                job.execute_in_process(config, instance, run_id=run_id, **options)
            except dg.Failure as failure:
                raise TastemapError(failure.description) from None
            except dg.DagsterExecutionInterruptedError:
                raise KeyboardInterrupt from None
