"""Materializing assets and executing checks, as the UI and the schedules do."""

import shutil

import dagster as dg
import pandas as pd
import pytest

from tastemap.pipelines.graph import HomeGraph
from tastemap.warehouse.home import Home

pytestmark = pytest.mark.slow


def build_backfill_tags(start, end):
    prefix = "dagster/asset_partition_range"
    return {f"{prefix}_start": start, f"{prefix}_end": end, "dagster/backfill": "abcdefgh"}


def test_lineage_covers_every_dependency_between_artifacts(original):
    graph = HomeGraph(Home(original.home))
    study = graph.studies["films"]
    families = {
        artifact.key: asset.family
        for asset in reversed(graph.assets)
        if asset.name != "warehouse"  # the report plots the history that is published with it
        for artifacts in asset.get_artifacts(study).values()
        for artifact in artifacts
    }
    edges = {
        (families[key], families[artifact.key])
        for artifact in study.manifest.artifacts.values()
        for key in artifact.record.uses
        if key in families and artifact.key in families
    }
    declared = {
        (dep, asset.family) for asset in graph.assets for dep in (*asset.deps, asset.family)
    }
    assert {("embeddings", "neighbors"), ("findings", "report")} <= edges <= declared
    assert ("embeddings", "metrics") not in declared


def test_only_the_warehouse_asset_publishes(films, deployment):
    deployment.edit_settings('"svd"]', '"svd", "pca"]')
    result = deployment.materialize("embeddings/pca", partition_key="films/Drama")
    assert deployment.list_materialized(result) == [("embeddings/pca", "films/Drama")]
    assert not films.sql("FROM embeddings WHERE method = 'pca'")
    deployment.materialize("warehouse", partition_key=None)
    genres = films.query_column("SELECT DISTINCT genre FROM embeddings WHERE method = 'pca'")
    assert genres == ["Drama"]


def test_backfill_recomputes_stale_dependencies_and_reports_every_partition(deployment):
    deployment.edit_settings("folds = 1", "folds = 2")
    tags = build_backfill_tags("films/(all)", "films/Drama")
    expected = {("leaderboard", "films/(all)"), ("leaderboard", "films/Drama")}
    for is_reused in (False, True):
        result = deployment.materialize("leaderboard", partition_key=None, tags=tags)
        assert expected <= set(deployment.list_materialized(result))
        assert deployment.get_metadata("leaderboard")["reused"] is is_reused


def test_first_run_of_a_backfill_does_not_claim_the_assets_of_later_runs(deployment):
    tags = {"dagster/backfill": "abcdefgh"}
    result = deployment.materialize("inputs", "ratings", partition_key=None, tags=tags)
    assert deployment.list_materialized(result) == [("inputs", None), ("ratings", None)]
    assert not deployment.find_unsynced()


def test_run_that_can_compute_nothing_says_why(deployment):
    second_dataset = '[datasets.books]\nsource = "demo:2k"\nmethods = ["item_mean"]\n'
    deployment.edit_settings("[datasets.films]", f"{second_dataset}[datasets.films]")
    result = deployment.materialize("embeddings/item_mean")
    assert "'films' does not use item_mean" in deployment.get_error(result)
    result = deployment.materialize("leaderboard", partition_key="books/(all)")
    assert "needs metrics, comparisons" in deployment.get_error(result)


def test_missing_source_fails_only_its_own_data_set(films, deployment):
    second_dataset = '[datasets.books]\nsource = "gone.csv"\nmethods = ["item_mean"]\n'
    deployment.edit_settings("[datasets.films]", f"{second_dataset}[datasets.films]")
    deployment.edit_settings("folds = 1", "folds = 2")
    tags = build_backfill_tags("books/(all)", "films/Drama")
    error = deployment.get_error(deployment.materialize(partition_key=None, tags=tags))
    assert error.startswith("books: ")
    assert "gone.csv" in error
    partitions_def = deployment.definitions.resolve_job_def("study").partitions_def
    statuses = deployment.instance.get_status_by_partition(
        dg.AssetKey("metrics"), ["books/(all)", "films/Drama"], partitions_def
    )
    assert [status.name for status in statuses.values()] == ["FAILED", "MATERIALIZED"]
    assert films.query_column("SELECT count(*) FROM folds") == [2]


def test_check_runs_without_a_partition(deployment):
    key = dg.AssetCheckKey(dg.AssetKey("submatrices"), "large_enough")
    job = deployment.definitions.resolve_job_def("study").get_subset(asset_check_selection={key})
    result = job.execute_in_process(instance=deployment.instance)
    (evaluation,) = result.get_asset_check_evaluations()
    assert evaluation.metadata["failed in"].value == "films/Rare"
    assert evaluation.severity == dg.AssetCheckSeverity.WARN
    assert not deployment.list_materialized(result)


def test_home_without_the_materialized_results_is_refused(films, deployment):
    shutil.rmtree(films.home / "store")
    assert "shared volume" in deployment.get_error(deployment.materialize())
    assert not list(films.home.glob("store/films"))


def test_nightly_run_reuses_unchanged_results_and_finds_new_genres(films, deployment):
    deployment.edit_settings('["Drama", "Rare"]', '"all"')
    definitions = deployment.definitions

    def run_nightly():
        context = dg.build_schedule_context(repository_def=definitions.get_repository_def())
        (request,) = definitions.resolve_schedule_def("nightly").evaluate_tick(context).run_requests
        job = definitions.resolve_job_def("study")
        return job.execute_in_process(
            request.run_config, deployment.instance, request.partition_key
        )

    run_nightly()
    provenance = films.sql("FROM provenance ORDER BY ALL")
    run_nightly()
    assert films.sql("FROM provenance ORDER BY ALL") == provenance

    path = films.home / "films/items.csv"
    pd.read_csv(path, dtype=str).replace("Drama", "Tragedy").to_csv(path, index=False)
    assert ("metrics", "films/Tragedy") in deployment.list_materialized(run_nightly())
    assert "Drama" not in films.query_column("SELECT genre FROM leaderboard")
