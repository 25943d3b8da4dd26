"""Dagster's status of each asset and partition agrees with the warehouse."""

import random
import re
import tomllib
from unittest.mock import patch

import dagster as dg
import pytest

from tastemap.assets.warehouse import check_candidate

pytestmark = pytest.mark.slow

PUBLISHED_QUERY = """
SELECT table_name AS asset, dataset || '/' || genre AS key FROM provenance
WHERE table_name IN ('submatrices', 'neighbors', 'metrics', 'comparisons', 'diagnostics')
    AND genre <> '(combined)'
UNION SELECT 'embeddings/' || method, dataset || '/' || genre FROM fits WHERE fold = 0
UNION SELECT 'leaderboard', dataset || '/' || genre FROM leaderboard WHERE genre <> '(combined)'
UNION SELECT table_name, NULL FROM provenance
WHERE table_name IN ('ratings', 'items', 'served', 'recommendations', 'similar_items', 'findings')
"""
KEPT_QUERY = "SELECT model_version FROM model_versions WHERE status = 'kept'"
SUMMARY_QUERY = """
SELECT (SELECT count(*) FROM folds) AS folds, (SELECT count(*) FROM ratings) AS ratings,
    (SELECT count(*) FROM recommendations) AS recommendations,
    (SELECT max(len(vector)) FROM embeddings WHERE method = 'svd') AS n_components,
    (SELECT model_version FROM model_versions WHERE status = 'published') AS version,
    (SELECT rmse FROM leaderboard WHERE method = 'svd' AND genre = 'Drama') AS rmse,
    EXISTS (FROM freshness) AS has_unstudied_files
"""


def assert_status_agrees(deployment):
    shell = deployment.shell
    statuses = deployment.get_statuses()
    published = {(row["asset"], row["key"]) for row in shell.sql(PUBLISHED_QUERY)}
    assert not {node for node in published if statuses[node] == "MISSING"}
    (actual,) = shell.sql(SUMMARY_QUERY)
    assert deployment.get_metadata("warehouse")["version"] == actual["version"]

    settings = tomllib.loads((shell.home / "tastemap.toml").read_text())["datasets"]["films"]
    n_components = settings["method"]["svd"]["n_components"]
    is_current = (settings["folds"], n_components) == (actual["folds"], actual["n_components"])
    # A result that is shown in sync was computed with the current settings, published or not.
    if statuses["embeddings/svd", "films/Drama"] == "FRESH":
        assert (
            deployment.get_metadata("embeddings/svd", "films/Drama")["dimensions"] == n_components
        )
    if statuses["metrics", "films/Drama"] == "FRESH":
        table = deployment.get_metadata("metrics", "films/Drama")["by method"]
        assert re.search(rf"svd .*\| {settings['folds']} \| {settings['folds']} \|", table)
    if statuses["warehouse", None] == "FRESH":
        assert is_current
        for name in ("ratings", "recommendations"):
            assert deployment.get_metadata(name)["dagster/row_count"] == actual[name]
        scores = deployment.get_metadata("leaderboard", "films/Drama")
        assert scores["rmse of svd"] == pytest.approx(actual["rmse"])
    if is_current and not (shell.home / "store/films/staged.json").exists():
        assert statuses["warehouse", None] == "FRESH"
        assert actual["has_unstudied_files"] or set(statuses.values()) == {"FRESH"}


def run_study(deployment, rng):
    deployment.shell("run")
    assert not deployment.find_unsynced()


def run_one_asset(deployment, rng):
    name = rng.choice(
        ["ratings", "embeddings/svd", "metrics", "leaderboard", "served", "warehouse"]
    )
    deployment.materialize(name, partition_key=rng.choice(["films/(all)", "films/Drama"]))


def edit_setting(deployment, rng):
    name, values = rng.choice([("folds", {1, 2}), ("n_components", {3, 4})])
    match = re.search(rf"{name} = (\d)", (deployment.shell.home / "tastemap.toml").read_text())
    (value,) = values - {int(match[1])}
    deployment.edit_settings(match[0], f"{name} = {value}")


def add_inbox_file(deployment, rng):
    user = f"new{rng.randrange(10**6)}"
    path = deployment.shell.home / f"inbox/films/{user}.csv"
    path.write_text(f"user,item,rating\n{user},1,4\n{user},2,2\n")


def cancel_run(deployment, rng):
    instance = deployment.instance

    def terminate_run(*arguments, **options):
        assert instance.run_launcher.terminate(instance.get_runs(limit=1)[0].run_id)
        return check_candidate(*arguments, **options)

    statuses = deployment.get_statuses()
    with patch("tastemap.assets.warehouse.check_candidate", terminate_run):
        assert "Aborted" in deployment.shell.run_expecting_error("run", "--seed", 5)
    assert instance.get_runs(limit=1)[0].status == dg.DagsterRunStatus.CANCELED
    assert deployment.get_statuses() == statuses


def roll_back(deployment, rng):
    versions = deployment.shell.query_column(KEPT_QUERY)
    if versions:
        deployment.shell("rollback", "films", "--to", rng.choice(sorted(versions)))


@pytest.mark.parametrize("seed", [0])
@pytest.mark.extended
def test_status_agrees_after_each_step_of_a_random_sequence(deployment, seed):
    rng = random.Random(seed)
    steps = [run_study, run_one_asset, edit_setting, add_inbox_file, cancel_run, roll_back]
    steps += [run_study, run_one_asset, run_one_asset, edit_setting, edit_setting, roll_back]
    rng.shuffle(steps)
    for step in steps:
        print(step.__name__)
        step(deployment, rng)
        deployment.run_sensor()
        assert_status_agrees(deployment)


def test_published_results_show_as_unsynced_after_a_partial_run(films, deployment):
    leaderboard = films.sql("FROM leaderboard")
    deployment.edit_settings("n_components = 4", "n_components = 3")
    deployment.materialize("embeddings/svd", partition_key="films/Drama")
    statuses = deployment.get_statuses()
    assert films.sql("FROM leaderboard") == leaderboard
    assert statuses["warehouse", None] == statuses["leaderboard", "films/(all)"] == "STALE"
    assert statuses["metrics", "films/Drama"] == "STALE"
    assert statuses["embeddings/svd", "films/Drama"] == "FRESH"
    assert statuses["embeddings/bias", "films/Drama"] == statuses["ratings", None] == "FRESH"
    assert deployment.get_metadata("inputs")["changed settings"] == "method"


def test_each_result_has_one_event_that_names_no_user(films, deployment):
    for key in deployment.instance.get_asset_keys():
        records = deployment.instance.fetch_materializations(key, limit=9).records
        assert [record.partition_key for record in records] in (
            [None],
            ["films/(all)", "films/Drama"],
        )
    paths = filter(lambda path: path.is_file(), (films.home / "dagster").rglob("*"))
    assert not [path.name for path in paths if b"zq1" in path.read_bytes()]
    (row_count,) = films.query_column("SELECT count(*) FROM neighbors WHERE genre = 'Drama'")
    metadata = deployment.get_metadata("neighbors", "films/Drama")
    assert metadata["dagster/partition_row_count"] == row_count


def test_unchanged_rerun_says_that_its_results_were_reused(deployment):
    result = deployment.materialize()
    events = deployment.list_materialized(result)
    assert {("recommendations", None), ("warehouse", None)} < set(events)
    assert {partition_key for _, partition_key in events} == {None}
    assert deployment.get_metadata("warehouse")["reused"]
    assert result.asset_observations_for_node("run_study")[0].description.startswith("Reused")
    assert "did not yield" not in str(deployment.instance.all_logs(result.run_id))
    assert not deployment.find_unsynced()


def test_rollback_removes_a_method_that_the_restored_version_lacks(films, deployment):
    films("run", "--methods", "pca")
    films("rollback", "films")
    assert deployment.get_statuses()["embeddings/pca", "films/Drama"] == "MISSING"
    assert deployment.get_metadata("warehouse")["version"] == 1


def test_second_data_set_has_its_own_status_and_outlives_the_first(films, deployment):
    options = "--methods", "bias", "--genres", "none", "--folds", 1, "--backtest-windows", 0
    films("run", "demo:2000", "--name", "other", *options)
    # `ratings` is one table, so its direct children in the first data set show as unsynced.
    unsynced = deployment.find_unsynced() - {("embeddings/svd", "other/(all)")}
    assert {name for name, _ in unsynced} == {"submatrices", "metrics"}
    assert not any(key.startswith("other") for _, key in unsynced)
    films("forget", "films")
    assert not deployment.find_unsynced()
    paths = filter(lambda path: path.is_file(), (films.home / "dagster").rglob("*"))
    assert not [path.name for path in paths if b"films/(all)" in path.read_bytes()]
