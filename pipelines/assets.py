"""A home's Dagster assets. All but the waves are one multi-asset, of which any subset can run."""

import os
from collections.abc import Iterator
from datetime import timedelta
from inspect import getdoc
from typing import Any

import dagster as dg

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_link
from tastemap.pipelines.execution import start_execution
from tastemap.pipelines.graph import HomeGraph
from tastemap.pipelines.report_server import REPORTS_URL_VARIABLE
from tastemap.warehouse.database import describe_columns
from tastemap.warehouse.publishing.reports import get_report_path


def build_assets(graph: HomeGraph) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    executable = graph.executable_assets
    check_specs = [
        dg.AssetCheckSpec(
            check.name,
            asset=graph.get_key(asset.name),
            description=getdoc(check.find_failures),
            blocking=check.blocking,
        )
        for asset in executable
        for check in asset.checks
    ]

    @dg.multi_asset(
        name=graph.add_prefix("run_study"),
        description="Computes the selected assets of each data set, and reuses what is unchanged.",
        specs=[_build_spec(graph, asset) for asset in executable],
        check_specs=check_specs,
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys=graph.resource_keys,
    )
    def run_study(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with start_execution(context.op_execution_context, graph) as execution:
            execution.run_selection()
            yield from execution.generate_events()

    external = [asset for asset in graph.assets if asset not in executable]
    return [run_study, *(_build_spec(graph, asset) for asset in external)]


def _build_spec(graph: HomeGraph, asset: Asset) -> dg.AssetSpec:
    deps = {graph.get_key(parent.name) for parent in graph.parents[asset.name]}
    if asset.name == "ratings":
        deps.update(graph.upstream.values())
    links = _build_report_links(graph) if asset.name == "report" else {}
    metadata: dict[str, Any] = {text: dg.MetadataValue.url(url) for text, url in links.items()}
    # No UI loads the definitions of a command, so it need not wait for the schemas.
    if not graph.preloaded and (columns := describe_columns().get(asset.family)):
        schema = dg.TableSchema([dg.TableColumn(*column) for column in columns])
        metadata |= {"dagster/table_name": asset.family, "dagster/column_schema": schema}
    max_age = timedelta(hours=graph.freshness_hours)
    policy = dg.FreshnessPolicy.time_window(fail_window=max_age, warn_window=0.75 * max_age)
    return dg.AssetSpec(
        graph.get_key(asset.name),
        deps=sorted(deps),
        description="\n\n".join(
            [asset.description, *(format_link(*link) for link in links.items())]
        ),
        group_name=graph.add_prefix(asset.group),
        kinds={"duckdb"},
        metadata=metadata,
        partitions_def=graph.build_partitions_def(asset.partitioned_by),
        freshness_policy=policy if asset.name == "recommendations" else None,
        skippable=asset.partitioned_by != "wave",
    )


def _build_report_links(graph: HomeGraph) -> dict[str, str]:
    base_url = os.environ.get(REPORTS_URL_VARIABLE)
    paths = {name: get_report_path(graph.home, name) for name in graph.studies}
    return {
        f"Open the report on {name}": f"{base_url}/{path.name}" if base_url else path.as_uri()
        for name, path in paths.items()
    }
