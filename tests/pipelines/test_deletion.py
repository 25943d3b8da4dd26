"""An erased user is nowhere in the home and stays out, wherever the erasure is interrupted."""

import json
import shutil
import zipfile
from pathlib import Path
from uuid import uuid4

import dagster as dg
import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import tastemap
from tastemap.errors import TastemapError
from tastemap.pipelines import build_definitions
from tastemap.pipelines.deletion import erase_users
from tastemap.pipelines.runner import Runner
from tastemap.pipelines.runtime.erasure import delete_run_history, finish_erasure
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.ratings.synthetic import generate
from tastemap.warehouse.home import Home

pytestmark = pytest.mark.slow

USER = "0-zq81xw"
"""It sorts first, so it would appear in any preview of rows."""
QUICK_OPTIONS = "--methods", "bias,svd", "--genres", "none", "--folds", "1"
RATINGS = generate(n_users=60, n_items=40, n_ratings=1200).to_frame()
RATINGS["user_id"] = RATINGS["user_id"].replace("7", USER)
USER_RATING_COUNT = (RATINGS["user_id"] == USER).sum()


def read_contents(path):
    """Yield a file's name, its bytes, and its decompressed content."""
    yield path.name.encode()
    yield path.read_bytes()
    if path.suffix == ".parquet":
        yield str(pq.read_table(path, partitioning=None).to_pydict()).encode()
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    elif path.suffix == ".duckdb":
        with duckdb.connect(path, read_only=True) as database:
            for (table,) in database.sql("SELECT table_name FROM duckdb_tables()").fetchall():
                yield str(database.table(table).fetchall()).encode()


def find_user(home, user_id=USER):
    """Return the home's top-level entries that contain `user_id`."""
    return {
        path.relative_to(home).parts[0]
        for path in home.rglob("*")
        if path.is_file() and any(user_id.encode() in content for content in read_contents(path))
    }


def add_file(shell, name, text):
    (shell.home / "inbox" / name).write_text(text)
    shell("inbox")


def add_ratings(shell, name, other_user):
    add_file(shell, name, f"user_id,item_id,rating\n{USER},new,5\n{other_user},1,4\n")


def append_settings(shell, text):
    with (shell.home / "tastemap.toml").open("a") as settings:
        settings.write(text)


def count_ratings(shell):
    return shell.query_column("SELECT count(*) FROM ratings")[0]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "films.csv"
    RATINGS.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def original(create_shell, source, no_report):
    """A home with USER in the source, a wave and an inbox file, and with a table of the user's."""
    shell = create_shell()
    shell("run", source, *QUICK_OPTIONS)
    append_settings(
        shell, 'inbox_settle_seconds = 0\narrival_methods = ["svd_foldin"]\nwaves = 2\n'
    )
    shell("arrive", "--waves", "1")
    with duckdb.connect(shell.home / "warehouse.duckdb") as database:
        database.execute("CREATE TABLE mine AS SELECT 42")
    add_ratings(shell, f"from {USER}.csv", "ann")
    assert find_user(shell.home) >= {"store", "inbox", "warehouse.duckdb"}
    return shell


@pytest.fixture(scope="module")
def copy_home(create_shell):
    return lambda home: create_shell(shutil.copytree(home, create_shell().home / "copy"))


@pytest.fixture(scope="module")
def interrupted_homes(original, copy_home):
    """The home as a kill would leave it after each rename that an erasure makes."""
    home = copy_home(original.home).home
    snapshots = []

    def take_snapshot_after(move):
        def move_and_copy(path, target):
            result = move(path, target)
            if result.is_relative_to(home):
                snapshots.append(copy_home(home).home)
            return result

        return move_and_copy

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", take_snapshot_after(Path.replace))
        patch.setattr(Path, "rename", take_snapshot_after(Path.rename))
        erase_users(Home(home), "films", [USER])
    return snapshots


def test_an_erased_user_is_nowhere_in_the_home(original, copy_home):
    shell = copy_home(original.home)
    shell("report")
    output = shell("forget", "films", "--user", USER).stdout
    assert f"who had {USER_RATING_COUNT + 1} ratings" in output
    assert find_user(shell.home) == set()
    assert count_ratings(shell) == 1200 - USER_RATING_COUNT + 1
    assert shell.query_column("FROM mine") == [42]
    assert len(shell.sql("FROM leaderboard")) == 2
    assert json.loads(shell("recommend", "--user", "ann", "--format", "json").stdout)
    (done_path,) = shell.home.glob("inbox/films/done/*")
    assert pd.read_csv(done_path)["user_id"].tolist() == ["ann"]


def test_an_erased_user_stays_out_of_inbox_files_and_reruns(interrupted_homes, copy_home, source):
    shell = copy_home(interrupted_homes[-1])
    rejected_text = f"user_id,item_id,rating\n{USER},1,superb\ncy,1,4\n"
    (shell.home / "inbox" / f"{USER} invalid.csv").write_text(rejected_text)
    add_ratings(shell, f"{USER}.csv", "bob")
    assert count_ratings(shell) == 1200 - USER_RATING_COUNT + 2
    assert find_user(shell.home) == set()
    shell("run", source, "--replace", *QUICK_OPTIONS)
    assert find_user(shell.home) == set()


def test_an_erasure_can_be_repeated(interrupted_homes, copy_home):
    shell = copy_home(interrupted_homes[-1])
    assert erase_users(Home(shell.home), "films", [USER]) == ["0 ratings"]


@pytest.mark.parametrize("other_ids", [[], ["ann"]])
def test_a_mistyped_id_fails_with_close_matches_and_erases_nobody(original, other_ids):
    options = [f"--user={user_id}" for user_id in [*other_ids, USER.upper()]]
    message = original.run_expecting_error("forget", "films", *options)
    assert f"Close matches: {USER!r}" in message
    assert not (original.home / "erased-users.json").exists()
    assert count_ratings(original) == 1202


def test_erasing_every_user_is_refused(original):
    options = [f"--user={user_id}" for user_id in {*RATINGS["user_id"], "ann"}]
    assert "no users left" in original.run_expecting_error("forget", "films", *options)


@pytest.mark.extended
def test_an_erasure_resumes_from_any_point(interrupted_homes, copy_home):
    # The later renames each delete one artifact and leave similar states, so they are sampled.
    for home in interrupted_homes[:14] + interrupted_homes[14::6]:
        shell = copy_home(home)
        finish_erasure(Home(shell.home), "films")
        assert find_user(shell.home) == set(), home
        assert count_ratings(shell) == 1200 - USER_RATING_COUNT + 1


@pytest.mark.parametrize("command", ["run", "inbox", "job"])
def test_the_next_run_finishes_an_interrupted_erasure(interrupted_homes, copy_home, command):
    shell = copy_home(interrupted_homes[0])
    assert "warehouse.duckdb" in find_user(shell.home)
    if command == "job":
        with open_instance(Home(shell.home)) as instance:
            job = build_definitions(shell.home).resolve_job_def("inbox")
            assert job.execute_in_process(instance=instance).success
    else:
        shell(command)
    assert find_user(shell.home) == set()
    assert "ann" in shell.query_column("SELECT user_id FROM recommendations")


def test_a_rollback_finishes_an_interrupted_erasure(interrupted_homes, copy_home):
    shell = copy_home(interrupted_homes[0])
    assert "is not kept" in shell.run_expecting_error("rollback", "films", "--to", 1)
    assert find_user(shell.home) == set()


def test_a_user_is_erased_from_kept_versions_and_staged_results(shell, tmp_path, no_report):
    source = tmp_path / "films.csv"
    RATINGS.to_csv(source, index=False)
    shell("run", source, *QUICK_OPTIONS)
    RATINGS[RATINGS["user_id"] != USER].to_csv(source, index=False)
    shell("run")
    RATINGS.replace(USER, "staged-user").to_csv(source, index=False)
    job = build_definitions(shell.home).resolve_job_def("study")
    job.execute_in_process(partition_key="films/(all)", asset_selection=[dg.AssetKey("ratings")])
    source.unlink()  # neither the erasure nor its refit may need the source
    assert find_user(shell.home) == find_user(shell.home, "staged-user") == {"store"}

    shell("forget", "films", "--user", USER, "--user", "staged-user")
    assert find_user(shell.home) == find_user(shell.home, "staged-user") == set()
    assert len(shell.sql("FROM leaderboard")) == 2
    assert "is not kept" in shell.run_expecting_error("rollback", "films", "--to", 1)


def test_an_erasure_does_not_undo_a_rollback(shell, tmp_path, no_report):
    source = tmp_path / "films.csv"
    RATINGS.to_csv(source, index=False)
    shell("run", source, *QUICK_OPTIONS)
    RATINGS[:-10].to_csv(source, index=False)
    shell("run")
    shell("rollback", "films")
    shell("forget", "films", "--user", USER)
    assert count_ratings(shell) == 1200 - USER_RATING_COUNT
    assert "1" in shell.query_column("SELECT user_id FROM recommendations")
    with pytest.raises(TastemapError, match="was rolled back"):
        Runner(Home(shell.home)).refit("films")


@pytest.fixture(scope="module")
def shop(create_shell, no_report):
    """A DataFrame study with users who have only returns, or rows without an item."""
    shell = create_shell()
    ignored_rows = pd.DataFrame(
        {"user_id": ["returner", "no-item"], "item_id": ["1", None], "quantity": [-1, 1]}
    )
    orders = pd.concat([RATINGS[["user_id", "item_id"]].assign(quantity=2), ignored_rows])
    tastemap.study(orders, "popular", shell.home, name="shop", folds=1, progress=False)
    append_settings(shell, "inbox_settle_seconds = 0\n")
    add_file(shell, "a.csv", "user_id,item_id,quantity\nreturner,1,-1\nann,1,2\nrefunded,2,-1\n")
    add_file(shell, "b.csv", "user_id,item_id,quantity\nreturner,2,-1\n")
    return shell


def test_users_whose_rows_the_reader_drops_are_erased_from_kept_files(shop, copy_home):
    shell = copy_home(shop.home)
    assert find_user(shell.home, "returner") >= {"inbox", "dataframes"}
    user_ids = "returner", "refunded", "no-item"
    shell("forget", "shop", *(f"--user={user_id}" for user_id in user_ids))
    for user_id in user_ids:
        assert find_user(shell.home, user_id) == set()
    assert len(pd.read_parquet(shell.home / "dataframes/shop/source.parquet")) == 1200
    (done_path,) = shell.home.glob("inbox/shop/done/*a.csv")
    assert done_path.read_text() == "user_id,item_id,quantity\nann,1,2\n"


def test_forgetting_a_data_set_leaves_its_dataframe_copy(shop, copy_home):
    shell = copy_home(shop.home)
    path = shell.home / "dataframes/shop/source.parquet"
    content = path.read_bytes()
    assert str(path.parent) in shell("forget", "shop").stderr
    assert path.read_bytes() == content


def test_other_data_sets_keep_their_launchpad_runs(tmp_path):
    deleted_configs = [{"source": "a/films.csv"}, {"source": "x.csv", "name": "films"}]
    kept_configs = [{"source": "books.csv"}, {"source": "films.csv", "name": "books"}]
    home = Home.resolve(tmp_path)
    with open_instance(home) as instance:
        for config in deleted_configs + kept_configs:
            run_config = {"ops": {"run_add_dataset": {"config": config}}}
            status = dg.DagsterRunStatus.SUCCESS
            instance.add_run(dg.DagsterRun("add_dataset", str(uuid4()), run_config, status=status))
    delete_run_history(home, "films")
    with open_instance(home) as instance:
        runs = instance.get_runs(ascending=True)
    assert [run.run_config["ops"]["run_add_dataset"]["config"] for run in runs] == kept_configs
