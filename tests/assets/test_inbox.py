import json
import subprocess
import sys
from dataclasses import replace

import dagster as dg
import pytest

import tastemap
from tastemap.pipelines import build_definitions
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.files import (
    describe_misplaced_entries,
    get_inbox_directory,
    list_waiting_files,
)

pytestmark = pytest.mark.usefixtures("no_report")
HEADER = "user_id,item_id,rating\n"
KILL_BEFORE_RENAME = """
import os, sys
from pathlib import Path
from tastemap.cli import main

def replace(path, target, rename=Path.replace):
    if sys.argv[1] in Path(target).parts:
        os.kill(os.getpid(), 9)
    return rename(path, target)

Path.replace = replace
main(sys.argv[2:])
"""


def format_new_user(name, items=range(1, 9)):
    return HEADER + "".join(f"{name},{item},{1 + item % 5}\n" for item in items)


def write_inbox_file(shell, name, text):
    (shell.home / "inbox" / name).write_text(text)


def count_rows(shell, table, where="true"):
    return shell.query_column(f"SELECT count(*) FROM {table} WHERE {where}")[0]


def evaluate_sensor(shell):
    repository = build_definitions(shell.home).get_repository_def()
    with open_instance(Home.resolve(shell.home)) as instance:
        context = dg.build_sensor_context(instance, repository_def=repository)
        return repository.get_sensor_def("inbox_watch").evaluate_tick(context)


def query_study_results(shell):
    return [shell.sql(f"FROM {name} ORDER BY ALL") for name in ("metrics", "diagnostics", "fits")]


@pytest.fixture(scope="module")
def updated(copy_of_study):
    """A home that took three files in two runs, its earlier results, and a re-rated item."""
    studied = copy_of_study()
    earlier_results = query_study_results(studied)
    item_id = studied.query_column("SELECT item_id FROM ratings WHERE user_id = '7'")[0]
    write_inbox_file(studied, "a.csv", format_new_user("ann"))
    write_inbox_file(
        studied,
        "films/b.tsv",
        f"user\titem\trating\ttitle\n7\t{item_id}\t1.5\t\n7\tx\t5\tNew film\n",
    )
    assert [request.job_name for request in evaluate_sensor(studied).run_requests] == ["inbox"]
    assert "Added a.csv: 8 ratings, 1 new user, 0 new items." in studied("inbox").stdout
    write_inbox_file(studied, "c.csv", format_new_user("bob", range(5, 15)))
    studied("inbox")
    return studied, earlier_results, item_id


@pytest.mark.slow
def test_new_ratings_and_items_reach_the_tables(updated):
    studied, _, item_id = updated
    assert count_rows(studied, "ratings") == 1200 + 8 + 1 + 10
    assert (
        count_rows(studied, "ratings", f"user_id = '7' AND item_id = '{item_id}' AND rating = 1.5")
        == 1
    )
    assert studied.query_column("SELECT title FROM items WHERE item_id = 'x'") == ["New film"]


@pytest.mark.slow
def test_new_users_and_items_reach_the_models(updated):
    studied, _, _ = updated
    for table in ("embeddings", "neighbors", "recommendations"):
        assert {"ann", "bob"} <= set(studied.query_column(f"SELECT user_id FROM {table}"))
    assert "x" in studied.query_column("SELECT item_id FROM similar_items")
    served = json.loads(studied("recommend", "--user", "ann", "--format", "json").stdout)
    stored = studied.query_column(
        "SELECT item_id FROM recommendations WHERE user_id = 'ann' ORDER BY rank"
    )
    assert [row["item_id"] for row in served] == stored
    assert not set(stored) & set(map(str, range(1, 9)))


@pytest.mark.slow
def test_the_study_results_are_kept_until_a_refit_is_due(updated):
    studied, earlier_results, _ = updated
    assert query_study_results(studied) == earlier_results
    assert studied.query_column("SELECT (files, new_users)::VARCHAR FROM freshness") == ["(3, 2)"]
    assert not evaluate_sensor(studied).run_requests


@pytest.mark.slow
def test_bad_and_repeated_files_do_not_block_other_files(studied):
    files = {
        "empty.csv": "",
        "words.csv": HEADER + "ann,1,4\nann,2,superb\n",
        "tens.csv": HEADER + "ann,1,8\nann,2,7\nann,3,2\n",
        "good.csv": format_new_user("ann"),
        "good, again \udcff.csv": format_new_user("ann"),
    }
    for name, text in files.items():
        write_inbox_file(studied, name, text)
    studied("inbox")
    rows = studied.sql("FROM inbox ORDER BY number")
    assert sorted(row["status"] for row in rows) == ["added", "duplicate", *3 * ["rejected"]]
    reasons = {row["file"]: row["reason"] for row in rows}
    assert "superb" in reasons["words.csv"]
    assert "off the scale of 1 to 5" in reasons["tens.csv"]
    assert sorted((studied.home / row["moved_to"]).read_text() for row in rows) == sorted(
        files.values()
    )
    assert len(list(studied.home.glob("inbox/films/rejected/*.why.txt"))) == 3
    assert count_rows(studied, "ratings") == 1208
    assert "No file is waiting" in studied("inbox").stdout


@pytest.mark.slow
def test_a_file_is_not_read_while_it_is_copied(studied, configure):
    text = format_new_user("ann")
    write_inbox_file(studied, "a.csv.part", text)
    with (studied.home / "inbox" / "a.csv").open("w") as stream:
        stream.write(text[:40])
        stream.flush()
        assert not evaluate_sensor(studied).run_requests
        assert "a.csv is still being written" in studied("inbox").stdout
        stream.write(text[40:])
    configure(studied, inbox_settle_seconds=600)
    assert not evaluate_sensor(studied).run_requests
    configure(studied, inbox_settle_seconds=0)
    studied("inbox")
    assert studied.query_column("SELECT ratings FROM inbox") == [8]


@pytest.mark.parametrize("before", ["manifest.json", "done"])
@pytest.mark.slow
def test_a_file_is_added_exactly_once_across_a_kill(studied, before):
    write_inbox_file(studied, "a.csv", format_new_user("ann"))
    command = [sys.executable, "-c", KILL_BEFORE_RENAME, before, "--home", studied.home, "inbox"]
    assert subprocess.run(command, capture_output=True).returncode == -9
    assert count_rows(studied, "ratings") == (1200 if before == "manifest.json" else 1208)
    studied("inbox")
    assert studied.query_column("SELECT status FROM inbox") == ["added"]
    assert count_rows(studied, "ratings") == 1208
    assert not list_waiting_files(Home.resolve(studied.home), "films", include_root=True)


@pytest.mark.slow
def test_growth_triggers_a_refit_and_arrivals_survive_a_changed_source(studied, configure):
    write_inbox_file(studied, "a.csv", format_new_user("ann"))
    assert "Refitting" not in studied("inbox").stdout
    configure(studied, refit_drift=0)
    assert "drift" in evaluate_sensor(studied).run_requests[0].tags["tastemap/refit"]
    configure(studied, refit_growth=0.01)
    assert [request.job_name for request in evaluate_sensor(studied).run_requests] == ["study"]

    source = studied.home / "films.csv"
    source.write_text("".join(source.read_text().splitlines(keepends=True)[:-3]))
    assert "Refitting films: growth of 1.7%" in studied("inbox").stdout
    assert studied.query_column("SELECT ratings FROM submatrices") == [1205]
    assert count_rows(studied, "ratings", "user_id = 'ann'") == 8
    assert count_rows(studied, "freshness") == 0
    assert not evaluate_sensor(studied).run_requests


def test_with_several_data_sets_a_loose_file_belongs_to_none(tmp_path):
    home = Home.resolve(tmp_path)
    for name in ("a", "../b"):
        get_inbox_directory(home, name).mkdir(parents=True)
        (get_inbox_directory(home, name) / "own.csv").touch()
    (tmp_path / "inbox" / "loose.csv").touch()
    assert [file.name for file in list_waiting_files(home, "../b", include_root=False)] == [
        "own.csv"
    ]
    (message,) = describe_misplaced_entries(home, ["a", "../b"])
    assert message.startswith(
        "inbox/loose.csv is left alone: put ratings files in inbox/a/ or inbox/b."
    )


@pytest.mark.slow
def test_a_file_that_would_block_the_study_is_rejected(studied):
    studied("run", "--name", "films", "--split", "time")
    write_inbox_file(studied, "undated.csv", format_new_user("ann"))
    studied("inbox")
    (row,) = studied.sql("FROM inbox")
    assert (row["status"], "needs every rating's time" in row["reason"]) == ("rejected", True)


@pytest.mark.slow
def test_counts_are_true_and_files_are_compacted(studied):
    files = [HEADER + f"ann,1,{rating}\n" for rating in (5, 1, 5, 5)] + [
        HEADER + "ann,1,5\nann,2,3"
    ]
    for number, text in enumerate(files):
        write_inbox_file(studied, f"{number}.csv", text)
    output = studied("inbox").stdout.splitlines()
    assert studied.query_column("SELECT rating FROM ratings WHERE user_id = 'ann' ORDER BY 1") == [
        3,
        5,
    ]
    assert studied.query_column("SELECT [added, changed] FROM inbox ORDER BY number") == [
        [1, 0], [0, 1], [0, 1], [0, 0], [1, 0]
    ]  # fmt: skip
    assert "It changes nothing" in output[3]
    assert output[4].endswith("1 rating, 0 new users, 0 new items. Another 1 changed nothing.")
    assert len(list(studied.home.glob("store/films/*/rows.parquet"))) == 1


@pytest.mark.slow
def test_the_scale_does_not_widen_file_by_file(studied):
    for number, rating in enumerate([5.7, 6.5, 7.5]):
        write_inbox_file(studied, f"{number}.csv", HEADER + f"ann,{number},{rating}\n")
    studied("inbox")
    assert studied.query_column("SELECT status FROM inbox WHERE number > 1") == ["rejected"] * 2
    assert studied.query_column("SELECT [highest, liked_from] FROM datasets") == [[5, 4]]


@pytest.mark.slow
def test_a_withdrawn_file_leaves_no_results_and_can_be_added_again(studied):
    lists = "(SELECT * EXCLUDE (model_version) FROM recommendations)"
    tables = "ratings", "items", lists, "embeddings", "freshness"
    before = [studied.sql(f"FROM {table} ORDER BY ALL") for table in tables]
    item_id = studied.query_column("SELECT item_id FROM ratings WHERE user_id = '7'")[0]
    text = f"user_id,item_id,rating,title\n7,{item_id},1.5,\nann,x,5,New film\n"
    write_inbox_file(studied, "a.csv", text)
    studied("inbox")
    assert "No added file" in studied.run_expecting_error("inbox", "--undo", "b.csv")
    assert "2 ratings from the inbox are removed" in studied("inbox", "--undo", "a.csv").stdout
    assert [studied.sql(f"FROM {table} ORDER BY ALL") for table in tables] == before
    write_inbox_file(studied, "a.csv", text)
    studied("inbox")
    assert studied.query_column("SELECT status FROM inbox ORDER BY number") == [
        "withdrawn",
        "added",
    ]


@pytest.mark.parametrize("command", ["forget", "replace"])
@pytest.mark.slow
def test_inbox_ratings_whose_file_is_gone_are_backed_up(studied, command):
    write_inbox_file(studied, "a.csv", format_new_user("ann"))
    write_inbox_file(studied, "b.csv", format_new_user("bob", [1, 2]))
    studied("inbox")
    next(studied.home.glob("inbox/films/done/*b.csv")).unlink()
    replace_command = (
        "run",
        studied.home / "films.csv",
        "--replace",
        "--methods",
        "bias",
        "--folds",
        "1",
    )
    output = studied(*(("forget", "films") if command == "forget" else replace_command)).stderr
    assert "10 ratings from the inbox are removed" in output
    (backup_path,) = studied.home.glob("kept/*.csv")
    assert f"2 of them were in no file any more, and are kept in {backup_path}" in output
    assert backup_path.read_text() == HEADER + "bob,1,2.0\nbob,2,3.0\n"
    assert count_rows(studied, "ratings", "user_id IN ('ann', 'bob')") == 0


@pytest.mark.slow
def test_test_and_inbox_files_use_the_date_order_of_the_source(create_shell, tmp_path):
    header = "user,item,rating,date\n"
    lines = (f"u{n % 30},{n % 23},{1 + n % 5},{1 + n % 28}/01/2024\n" for n in range(400))
    (tmp_path / "train.csv").write_text(header + "".join(lines))
    (tmp_path / "test.csv").write_text(header + "new1,22,5,01/02/2024\nnew2,21,4,01/02/2024\n")
    shell = create_shell()
    options = "--methods", "popular", "--genres", "none", "--test", tmp_path / "test.csv"
    shell("run", tmp_path / "train.csv", *options)
    write_inbox_file(shell, "day.csv", header + "ann,1,4,02/03/2024\n")
    write_inbox_file(shell, "sentinel.csv", header + "bo,1,99,02/03/2024\n")
    shell("inbox")
    query = "SELECT rated_at::date::varchar FROM ratings WHERE user_id = 'ann'"
    assert shell.query_column(query) == ["2024-03-02"]
    (reason,) = shell.query_column("SELECT reason FROM inbox WHERE status = 'rejected'")
    assert "the setting not_rated = 99" in reason


def test_a_small_file_renews_only_its_users_lists_until_many_rows_have_arrived(studied):
    def query_lists(condition):
        return studied.sql(
            f"SELECT * EXCLUDE model_version FROM recommendations WHERE {condition} ORDER BY ALL"
        )

    def query_run_ids():
        return studied.query_column(
            "SELECT run_id FROM provenance WHERE table_name = 'similar_items'"
        )

    other_lists, run_ids = query_lists("user_id <> '7'"), query_run_ids()
    item = query_lists("user_id = '7' AND rank = 1")[0]["item_id"]
    write_inbox_file(studied, "one.csv", f"{HEADER}7,{item},1\nnew,1,5\n")
    studied("inbox")
    assert query_lists("user_id NOT IN ('7', 'new')") == other_lists
    assert query_run_ids() == run_ids
    model = tastemap.open_model(home=studied.home)
    for user in "7", "new":
        expected = replace(model, precomputed=None).recommend(user).item_id.tolist()
        assert [row["item_id"] for row in query_lists(f"user_id = '{user}'")] == expected
        assert model.recommend(user).item_id.tolist() == expected
    assert not query_lists(f"user_id = '7' AND item_id = '{item}'")

    write_inbox_file(studied, "more.csv", format_new_user("later"))
    studied("inbox")
    assert query_run_ids() != run_ids
