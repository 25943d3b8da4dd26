"""A home's Dagster definitions."""

import os
import warnings
from collections.abc import Mapping, Sequence

import dagster as dg

from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.pipelines.assets import build_assets
from tastemap.pipelines.graph import DEFAULT_FRESHNESS_HOURS, HomeGraph
from tastemap.pipelines.jobs import build_jobs
from tastemap.pipelines.resources import ComputeResource, WarehouseResource
from tastemap.pipelines.schedules import build_schedules
from tastemap.pipelines.sensors import build_inbox_sensor, build_upstream_sensor
from tastemap.warehouse.home import Home

Upstream = str | Sequence[str] | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec


def build_definitions(
    home: str | os.PathLike[str] | None = None,
    key_prefix: str | Sequence[str] = (),
    upstream: Mapping[str, Upstream] | None = None,
    *,
    rerun_on_upstream: bool = False,
    freshness_hours: float = DEFAULT_FRESHNESS_HOURS,
) -> dg.Definitions:
    """Build a home's assets, jobs, schedules, sensors and resources. No source is read.

    Args:
        home: The results directory. By default TASTEMAP_HOME, else ./tastemap-results.
        key_prefix: A prefix for every asset key, and for the name of every other definition.
        upstream: Maps a data set's name to the asset of yours that writes its source.
        rerun_on_upstream: Whether the sensor `upstream_watch` is on from the start.
        freshness_hours: The age at which `recommendations` fails its freshness policy.

    Returns:
        `dagster.Definitions`, to combine with yours through `Definitions.merge`.

    Raises:
        TastemapError: If `upstream` names an unknown data set, `freshness_hours` is below 1,
            `rerun_on_upstream` is given without `upstream`, or tastemap.toml is invalid.

    Examples:
        >>> from tastemap.pipelines import build_definitions
        >>> definitions = build_definitions("results", key_prefix="recs")
        >>> definitions.resolve_job_def("recs_study").name
        'recs_study'
    """
    if freshness_hours < 1:
        raise TastemapError(f"freshness_hours must be at least 1; got {freshness_hours}.")
    if rerun_on_upstream and not upstream:
        raise TastemapError("rerun_on_upstream needs upstream, the asset that writes each source.")
    prefix = key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix
    upstream_keys = {name: _to_asset_key(asset) for name, asset in (upstream or {}).items()}
    graph = HomeGraph(
        Home.resolve(home), tuple(filter(None, prefix)), upstream_keys, freshness_hours
    )
    for name in upstream_keys.keys() - graph.studies.keys():
        raise make_unknown_name_error("data set", name, graph.studies)
    return assemble_definitions(graph, rerun_on_upstream)


def assemble_definitions(graph: HomeGraph, rerun_on_upstream: bool = False) -> dg.Definitions:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # backfill policies
        jobs = build_jobs(graph)
        sensors = [build_inbox_sensor(graph, jobs)]
        if graph.upstream:
            sensors.append(build_upstream_sensor(graph, rerun_on_upstream))
        return dg.Definitions(
            assets=build_assets(graph),
            jobs=jobs,
            schedules=build_schedules(graph),
            sensors=sensors,
            resources={
                graph.add_prefix("compute"): ComputeResource(),
                graph.add_prefix("warehouse"): WarehouseResource(),
            },
        )


def _to_asset_key(asset: Upstream) -> dg.AssetKey:
    return dg.AssetDep(asset.split("/") if isinstance(asset, str) else asset).asset_key
