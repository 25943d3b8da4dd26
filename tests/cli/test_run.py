"""`tastemap run`, from a file to SQL."""

import json
import os
import subprocess
import sys

import dagster as dg
import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.methods.baselines.means import Bias
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.warehouse.database import add_comments
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing import build

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
QUICK_OPTIONS = "--methods", "bias", "--genres", "none", "--folds", "2", "--backtest-windows", "0"
METHODS = {"bias", "ease", "isomap", "pearson"}


@pytest.fixture(scope="module")
def studied(create_shell, write_source, tmp_path_factory):
    source = write_source(tmp_path_factory.mktemp("data") / "films", n_items=150, n_ratings=9000)
    shell = create_shell()
    items = pd.read_csv(source / "items.csv", dtype=str)
    items["genres"] = items["genres"].replace(
        {"Drama": "../x", "Comedy": "日本, a/b..."}, regex=True
    )
    items.loc[0, ["title", "genres"]] = "=1+1", "Children's"
    items.to_csv(source / "items.csv", index=False)
    genres = "../x,日本, a/b...,children's"
    shell.result = shell(
        "run", source, "--methods", ",".join(METHODS), "--folds", 2, "--genres", genres
    )
    shell.source = source
    shell.first_item = items.item_id[0]
    return shell


def get_run_ids(shell, table="metrics"):
    rows = shell.sql(f"select method, run_id from provenance where table_name = '{table}'")
    return {row["method"]: row["run_id"] for row in rows}


def test_every_table_is_filled_for_each_genre_that_is_large_enough(studied):
    large_genres = {"(all)", "../x", "日本, a/b..."}
    for table in ("submatrices", "submatrix_users", "submatrix_items", "embeddings", "neighbors"):
        assert set(studied.query_column(f"select distinct genre from {table}")) == large_genres
    assert set(studied.query_column("select genre from leaderboard")) == large_genres | {
        "(combined)"
    }
    assert (
        set(studied.query_column("select method from leaderboard where genre = '../x'")) == METHODS
    )
    assert (
        set(studied.query_column("select method from skipped where genre = 'Children''s'"))
        == METHODS
    )
    assert studied.query_column("select count(*) from ratings where rated_at is not null") == [9000]
    assert "films: the whole matrix" in studied.result.stdout
    assert "DEBUG" not in studied.result.output


def test_all_methods_are_scored_on_the_same_ratings(studied):
    counts = """select count(distinct value) from metrics where metric = 'test_ratings'
                group by fold, replace(genre, '(combined)', '(all)')"""
    assert set(studied.query_column(counts)) == {1}


def test_stored_results_match_the_library(studied):
    model = tastemap.fit("isomap", studied.source)
    condition = "where genre = '(all)' and method = 'isomap'"
    stored = studied.query_column(f"select vector from embeddings {condition} order by user_id")
    np.testing.assert_allclose(stored, model.embedding, atol=1e-5)
    user = model.embedding.index[0]
    neighbors = pd.DataFrame(
        studied.sql(f"from neighbors {condition} and user_id = '{user}' order by rank")
    )
    expected = model.similar_users(user, n=20)
    assert (
        neighbors[["neighbor_id", "corated"]].values.tolist()
        == expected[["user_id", "corated"]].values.tolist()
    )


def test_every_table_and_column_has_a_comment(studied, monkeypatch):
    monkeypatch.setattr(build, "add_comments", add_comments)
    build.sync_warehouse(Home.resolve(studied.home), force=True)
    for catalog_function in ("duckdb_tables()", "duckdb_views()", "duckdb_columns()"):
        assert not studied.sql(f"from {catalog_function} where not internal and comment is null")


def test_recommendations_come_from_the_method_that_ranked_best(studied):
    (best,) = studied.query_column(
        "select arg_max(method, ndcg) from leaderboard where genre = '(all)'"
    )
    user = studied.query_column("select user_id from ratings group by all order by count(*), 1")[0]
    stored = studied.sql(f"from recommendations where user_id = '{user}' order by rank")
    served = json.loads(studied("recommend", "--user", user, "--format", "json").stdout)
    assert {row["method"] for row in stored} == {best}
    assert [row["item_id"] for row in stored] == [row["item_id"] for row in served]
    assert not studied.sql("from recommendations join ratings using (user_id, item_id)")


def test_similar_items_is_also_a_query(studied):
    item = studied.first_item
    query = f"select similar_id from similar_items where item_id = '{item}' order by rank limit 3"
    served = json.loads(studied("similar", "--item", "=1+1", "-n", 3, "--format", "json").stdout)
    assert studied.query_column(query) == [row["item_id"] for row in served]


def test_a_history_file_is_served_and_titles_stay_text(studied, tmp_path):
    history = studied.query_column("select item_id from items where title <> '=1+1' limit 2")
    (tmp_path / "me.csv").write_text(f"item,rating\n{history[0]},5\n{history[1]},1\nunheard of,3\n")
    result = studied(
        "recommend",
        "--history",
        tmp_path / "me.csv",
        "--method",
        "isomap",
        "--genre",
        "children's",
        "--format",
        "csv",
    )
    assert result.stdout.splitlines()[1].startswith(f"{studied.first_item},'=1+1,")
    assert "'unheard of'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "--user", "nobody"], "Unknown user 'nobody'"),
        (["recommend", "--user", "1", "--method", "lle"], "--methods lle"),
        (["similar", "--item", "1", "--dataset", "flims"], "Close matches: 'films'"),
        (["run", "--name", "films", "--methods", "isomapp"], "Close matches: 'isomap'"),
        (["run", "--name", "films", "--genres", "Western"], "Unknown genre"),
        (["run", "--name", "films", "--folds", "0"], "folds"),
        (["run", "demo", "--name", "films"], "--replace"),
        (["run", "no-such-file.csv"], "no-such-file.csv"),
        (["sql", "delete from ratings"], "only reads"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(studied, arguments, message):
    files = studied.home / "warehouse.duckdb", studied.home / "tastemap.toml"
    before = [file.read_bytes() for file in files]
    assert message in studied.run_expecting_error(*arguments)
    assert [file.read_bytes() for file in files] == before


def get_imported_modules(*arguments):
    script = "import sys; from tastemap.cli import main; main(standalone_mode=False)"
    script += "; print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, check=True
    )
    return set(process.stdout.decode().splitlines()[-1].split())


def test_light_commands_import_no_heavy_library(studied):
    user = studied.query_column("select min(user_id) from ratings")[0]
    assert not get_imported_modules("--help") & {"dagster", "duckdb", "numpy", "pandas", "sklearn"}
    assert not get_imported_modules("sql", "from leaderboard", "--home", studied.home) & {
        "dagster",
        "pandas",
    }
    assert "dagster" not in get_imported_modules(
        "recommend", "--user", user, "--home", studied.home
    )


def test_closed_pipe_does_not_fail_the_run(shell, source):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with shell.start_process(
        "run", source, *QUICK_OPTIONS, stdout=write_end, stderr=write_end
    ) as process:
        os.close(write_end)
    assert process.returncode == 0
    with open_instance(Home(shell.home)) as instance:
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.SUCCESS]


def test_a_rerun_computes_only_what_has_changed(shell, source):
    shell("run", source, *QUICK_OPTIONS)
    first = get_run_ids(shell)
    shell("run", source, "--methods", "svd")
    second = get_run_ids(shell)
    assert second["bias"] == first["bias"] != second["svd"]

    with (shell.home / "tastemap.toml").open("a") as settings:
        settings.write("\n[datasets.films.method.svd]\nn_components = 3  # mine\n")
    shell("run", "--name", "films")
    assert get_run_ids(shell)["bias"] == first["bias"]
    assert shell.query_column(
        "select distinct len(vector) from embeddings where method = 'svd'"
    ) == [3]
    assert "# mine" in (shell.home / "tastemap.toml").read_text()


def test_a_test_file_and_tuning(shell, source, tmp_path):
    frame = pd.read_csv(source / "ratings.csv", dtype=str)
    test = frame.sample(500, random_state=0)
    frame.drop(test.index).to_csv(train := tmp_path / "train.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    shell("run", train, "--test", tmp_path / "test.csv", "--methods", "cosine", "--tune", 3)

    assert shell.sql("select split, train, test from folds") == [
        {"split": "file", "train": 3500, "test": 500}
    ]
    assert shell.query_column("select count(*) from trials group by fold") == [3, 3]
    (best_settings,) = shell.query_column("select settings from trials where chosen and fold = 1")
    error = tastemap.fit("cosine", train, **json.loads(best_settings)).predict(
        test
    ) - test.rating.astype(float)
    assert shell.query_column("select rmse from leaderboard") == pytest.approx(
        [np.sqrt((error**2).mean())]
    )


@pytest.mark.parametrize("split", ["time", "users"])
def test_other_splits(shell, write_source, tmp_path, split):
    source = write_source(tmp_path / "films", n_items=150, n_ratings=9000)
    options = "--methods item_mean,als --genres Drama --folds 2 --backtest-windows 0"
    shell("run", source, "--split", split, *options.split())
    assert shell.query_column("select distinct split from folds") == [split]
    assert shell.query_column("select count(rmse) from leaderboard") == [6]


def test_a_bug_fails_the_run_and_publishes_nothing(shell, source, monkeypatch):
    monkeypatch.setattr(Bias, "rate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        shell("run", source, *QUICK_OPTIONS)
    assert not (shell.home / "warehouse.duckdb").exists()


def test_a_failed_check_stops_the_run(shell, source, monkeypatch):
    def return_own_row(method, queries, k):
        return queries.user_indices[:, None], np.zeros((len(queries), 1))

    monkeypatch.setattr(Bias, "uses_neighbors", True)
    monkeypatch.setattr(Bias, "find_nearest_users", return_own_row)
    assert "no_self_neighbors" in shell.run_expecting_error("run", source, *QUICK_OPTIONS)
    assert not (shell.home / "warehouse.duckdb").exists()


def test_align_stores_error_against_users_crossed_over(shell, source, tmp_path):
    frame = pd.read_csv(source / "ratings.csv", dtype=str)
    in_b = frame.item_id.isin(frame.item_id.unique()[::2])
    frame[~in_b].to_csv(tmp_path / "books.csv", index=False)
    frame[in_b].to_csv(tmp_path / "music.csv", index=False)
    assert "laplacian" in shell("align", tmp_path / "books.csv", tmp_path / "music.csv").stdout
    levels = shell.sql(
        "select method, count(*) n from alignment_metrics where metric = 'rmse' group by 1"
    )
    assert {row["method"] for row in levels if row["n"] == 5} >= {
        "laplacian",
        "lle",
        "popular",
        "svd",
        "pearson",
    }


def test_test_and_history_files_are_read_like_the_source(shell, source, tmp_path):
    (other := tmp_path / "other.csv").write_text("user,item,rating\n1,7,10\n2,7,8\n3,7,4\n")
    quick_options = "--methods", "als", "--genres", "none", "--backtest-windows", 0
    assert "is off the scale of 1 to 5" in shell.run_expecting_error("run", source, "--test", other)

    shell("run", source, *quick_options, "--folds", 1, "--not-rated", 0)
    served = []
    for rows, options in [("", []), ("8,0\n", []), ("8,9\n", ["--not-rated", 9])]:
        other.write_text(f"item,rating\n7,5\n{rows}")
        served.append(shell("recommend", "--history", other, *options).stdout)
    assert served[0] == served[1] == served[2]
