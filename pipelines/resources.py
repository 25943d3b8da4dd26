"""The two resources that every job uses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg
from pydantic import Field

from tastemap.assets.context.study import Compute
from tastemap.pipelines.compute.cluster import ClusterCompute
from tastemap.pipelines.compute.local import LocalCompute
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.home import Home


class ComputeResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Runs the genre, fold and method tasks, locally or on a Dask cluster."""

    scheduler: str = Field(default="", description="A Dask scheduler; by default tastemap.toml's.")

    @contextmanager
    def start_workers(self, home: Home) -> Iterator[Compute]:
        settings = HomeSettings.from_home(home)
        address = self.scheduler or settings.scheduler
        with ExitStack() as stack:
            yield (
                ClusterCompute(stack, address) if address else LocalCompute(stack, settings.workers)
            )


class WarehouseResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The methods and genres that a run computes."""

    methods: list[str] = Field(default=[], description="By default, the data set's methods.")
    genres: list[str] = Field(default=[], description="Genres besides the run's partitions.")
    every_genre: bool = Field(
        default=False, description="Study every genre that the settings select in the source."
    )
    accept_loss: bool = Field(default=False, description="Publish although data has been lost.")
