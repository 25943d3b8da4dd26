"""Partial runs only add results, and publishing completes the version."""

import dagster as dg
import pytest

import tastemap
from tastemap.assets import embeddings, metrics
from tastemap.assets.context.study import Study
from tastemap.assets.graph import list_assets
from tastemap.assets.materialization import Materializer, get_partition_statuses
from tastemap.errors import CannotFitHere, TastemapError
from tastemap.pipelines import build_definitions
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
METHODS = "SELECT method FROM leaderboard ORDER BY method"
RATINGS_FILE = "user_id,item_id,rating\nann,1,5\nann,2,2\n"


def materialize(shell, *names):
    study = Study.load(Home.resolve(shell.home), "films")
    Materializer(study).materialize(
        [asset for asset in list_assets([study]) if asset.name in names]
    )
    return study


def append_rating(shell):
    with (shell.home / "films.csv").open("a") as source:
        source.write("ann,1,5,2021-01-01\n")


def add_inbox_file(shell):
    (shell.home / "inbox" / "new.csv").write_text(RATINGS_FILE)
    shell("inbox")


@pytest.mark.parametrize("change_data", [append_rating, add_inbox_file])
def test_run_of_one_method_keeps_other_methods_waves_and_served_model(studied, change_data):
    studied("arrive", "--waves", 2)
    served_method = tastemap.open_model(home=studied.home).name
    change_data(studied)
    studied("run", "--methods", "popular")
    assert studied.query_column(METHODS) == ["bias", "popular", "svd_zha_simon"]
    assert studied.query_column("SELECT DISTINCT wave FROM arrival_metrics ORDER BY 1") == [1, 2]
    assert studied.query_column("SELECT previous_method FROM served") == [served_method]
    assert "ann" in tastemap.open_model(method=served_method, home=studied.home).ratings.users
    assert studied.query_column(
        "SELECT count(DISTINCT input_hash) FROM provenance WHERE method > ''"
    ) == [1]


def test_inbox_run_uses_settings_of_published_version(studied, configure):
    tables = "leaderboard", "served", "folds"
    expected = [studied.sql(f"FROM {table}") for table in tables]
    configure(studied, folds=2)
    add_inbox_file(studied)
    assert [studied.sql(f"FROM {table}") for table in tables] == expected
    assert "ann" in studied.query_column("SELECT user_id FROM recommendations")
    assert "folds = 2" in (studied.home / "tastemap.toml").read_text()


def test_inbox_run_keeps_unpublished_backfill(studied, configure):
    configure(studied, methods=["bias", "svd_zha_simon", "pca"])

    def execute_job(*keys):
        job = build_definitions(studied.home).resolve_job_def("study")
        selection = [dg.AssetKey(key) for key in keys]
        return job.execute_in_process(partition_key="films/(all)", asset_selection=selection).run_id

    backfill_id = execute_job(["embeddings", "pca"], ["metrics"])
    add_inbox_file(studied)
    assert "pca" not in studied.query_column(METHODS)
    execute_job(["warehouse"])
    scored_by = "SELECT run_id FROM provenance WHERE method = 'pca' AND table_name = 'metrics'"
    assert studied.query_column(scored_by) == [backfill_id]
    assert "pca" in studied.query_column("SELECT method FROM comparisons")
    assert "ann" in studied.query_column("SELECT user_id FROM embeddings WHERE method = 'pca'")


def test_partial_run_computes_stale_dependencies_and_publishes_nothing(studied, configure):
    configure(studied, folds=2)
    study = materialize(studied, "leaderboard")
    assert [artifact.summary["folds"] for artifact in study.manifest.get_artifacts("metrics")] == [
        2,
        2,
    ]
    assert studied.query_column("SELECT folds FROM leaderboard") == [1, 1]
    materialize(studied, "warehouse")
    assert studied.query_column("SELECT folds FROM leaderboard") == [2, 2]
    assert len(studied.sql("FROM served")) == 1


def test_partition_status_follows_edit_partial_run_and_publish(studied, configure):
    def get_status(study):
        status = get_partition_statuses(study, metrics.ASSET)[ALL]
        return len(status.published), len(status.staged), status.is_stale, status.is_reused

    configure(studied, folds=2)
    assert get_status(Study.load(Home.resolve(studied.home), "films")) == (2, 0, True, True)
    assert get_status(materialize(studied, "metrics")) == (2, 2, False, False)
    assert get_status(materialize(studied, "warehouse")) == (2, 0, False, True)


def test_method_removed_from_settings_is_not_recomputed(studied, configure):
    configure(studied, methods=["bias"], seed=1)
    materialize(studied, "warehouse")
    assert studied.query_column(METHODS) == ["bias"]


def test_version_stands_if_served_method_cannot_be_fitted(studied, configure, monkeypatch):
    expected = studied.sql("FROM recommendations ORDER BY ALL")
    fit_embedding = embeddings.fit_embedding

    def fit_unless_served(folds, task):
        if task.method == expected[0]["method"]:
            raise CannotFitHere("It needs more memory.")
        return fit_embedding(folds, task)

    monkeypatch.setattr(embeddings, "fit_embedding", fit_unless_served)
    configure(studied, seed=1)
    with pytest.raises(TastemapError, match=r"needs more memory\. Version 1 stays published"):
        materialize(studied, "warehouse")
    assert studied.sql("FROM recommendations ORDER BY ALL") == expected
