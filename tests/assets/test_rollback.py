"""Kept versions, their history in SQL, and rollback."""

import json
import os
import shutil
from itertools import count

import pandas as pd
import pytest

import tastemap
from tastemap.assets.context.study import Study
from tastemap.assets.graph import list_assets
from tastemap.assets.inbox import get_refit_reason
from tastemap.assets.materialization import Materializer
from tastemap.assets.rollback import roll_back
from tastemap.errors import TastemapError
from tastemap.serving.models import ModelStore
from tastemap.warehouse.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
TABLES = "recommendations", "similar_items", "leaderboard", "served", "ratings"
STATUSES = "SELECT status FROM model_versions ORDER BY model_version"


def run_nightly(shell):
    study = Study.load(Home.resolve(shell.home), "films")
    Materializer(study).materialize(list_assets([study]), every_genre=True)


def shuffle_items(shell, seed=0):
    """Simulate a bad join in the export."""
    ratings = pd.read_csv(shell.home / "films.csv")
    item_ids = ratings["item_id"].drop_duplicates()
    mapping = dict(zip(item_ids, item_ids.sample(frac=1, random_state=seed), strict=True))
    ratings.replace({"item_id": mapping}).to_csv(shell.home / "films.csv", index=False)


def read_tables(shell):
    return [shell.sql(f"FROM {table} ORDER BY ALL") for table in TABLES]


def add_inbox_file(shell, rows):
    (shell.home / "inbox" / "new.csv").write_text(f"user_id,item_id,rating\n{rows}\n")
    shell("inbox")


@pytest.fixture(scope="module")
def two_versions(copy_of_study, configure):
    shell = copy_of_study()
    configure(shell, max_loss=1)
    first_tables = read_tables(shell)
    shuffle_items(shell)
    run_nightly(shell)
    return shell, first_tables


@pytest.fixture
def shell(two_versions, create_shell, tmp_path):
    """A home in which version 2 was studied on shuffled item ids."""
    return create_shell(shutil.copytree(two_versions[0].home, tmp_path / "home"))


def test_history_tables_describe_each_version(shell):
    first, second = shell.sql("FROM model_versions ORDER BY model_version")
    assert (first["status"], first["ratings"], first["list_change"]) == ("kept", 1200, None)
    assert (second["status"], second["previous_version"]) == ("published", 1)
    assert 0.5 < second["list_change"] <= 1
    assert [second["method"]] == shell.query_column("SELECT method FROM served")
    scores = "SELECT value FROM metric_history WHERE model_version = 2 AND metric = 'rmse'"
    expected = shell.query_column("SELECT rmse FROM leaderboard ORDER BY method")
    assert shell.query_column(f"{scores} ORDER BY method") == pytest.approx(expected)
    for table in "recommendations", "similar_items":
        assert shell.query_column(f"SELECT DISTINCT model_version FROM {table}") == [2]


def test_versions_command_lists_newest_first(shell):
    rows = json.loads(shell("versions", "films", "--format", "json").stdout)
    assert [(row["version"], row["status"]) for row in rows] == [(2, "published"), (1, "kept")]
    assert "Close matches: 'films'" in shell.run_expecting_error("versions", "flims")


def test_unchanged_rerun_publishes_no_version(shell):
    run_nightly(shell)
    assert shell.query_column(STATUSES) == ["kept", "published"]


def test_rollback_restores_tables_server_and_python_without_source(shell, two_versions):
    first_tables, second_tables = two_versions[1], read_tables(shell)
    server = ModelStore(Home.resolve(shell.home))
    (shell.home / "films.csv").unlink()
    assert "next nightly run" in shell("rollback", "films").stdout
    assert read_tables(shell) == first_tables
    assert shell.query_column(STATUSES) == ["published", "kept"]

    expected = [row["item_id"] for row in first_tables[0] if row["user_id"] == "7"]
    for _ in range(2):  # the server reloads once the files have been stable for one poll
        server.refresh()
    for model in server.served["films"].model, tastemap.open_model(home=shell.home):
        assert model.recommend(user="7")["item_id"].tolist() == expected

    shell("rollback", "films", "--to", 2)
    assert read_tables(shell) == second_tables


@pytest.mark.parametrize(
    ("number", "message"), [(2, "already published"), (9, r"not kept\. Kept versions: 1\.")]
)
def test_rollback_to_unavailable_version_is_refused(shell, number, message):
    with pytest.raises(TastemapError, match=message):
        roll_back(Home.resolve(shell.home), "films", number)


def test_rollback_keeps_later_inbox_ratings(shell, two_versions):
    old_item = next(row["item_id"] for row in two_versions[1][-1] if row["user_id"] == "7")
    add_inbox_file(shell, f"ann,1,5\n7,{old_item},1.5")
    assert "next `tastemap inbox`" in shell("rollback", "films", "--to", 1).stdout
    assert shell.query_column("SELECT count(*) FROM ratings") == [1201]
    assert shell.query_column("SELECT user_id FROM ratings WHERE rating = 1.5") == ["7"]
    shell("inbox")
    assert "ann" in shell.query_column("SELECT user_id FROM recommendations")
    assert shell.sql("FROM leaderboard ORDER BY ALL") == two_versions[1][2]


def test_unattended_runs_do_not_undo_rollback(shell, configure):
    home = Home.resolve(shell.home)
    roll_back(home, "films")
    with pytest.raises(TastemapError, match="Version 1 stays published"):
        run_nightly(shell)
    configure(shell, refit_growth=0)
    add_inbox_file(shell, "ann,1,5")
    assert get_refit_reason(Study.load_published(home, "films")) is None
    assert shell.query_column(STATUSES) == ["kept", "kept", "published"]
    shuffle_items(shell, seed=1)
    run_nightly(shell)
    assert roll_back(home, "films").restored.model_version == 3


def test_expired_versions_lose_their_files_and_keep_their_history(shell, configure):
    configure(shell, keep_versions=1)
    run_nightly(shell)
    assert shell.query_column(STATUSES) == ["expired", "published"]
    assert len(list(shell.home.glob("store/films/*/model.npz"))) == 2
    assert shell.query_column("SELECT count(DISTINCT model_version) FROM metric_history") == [2]
    assert "No version of 'films' before 2" in shell.run_expecting_error("rollback", "films")


def test_versions_share_unchanged_artifacts(studied, configure):
    model_paths = set(studied.home.glob("store/films/*/model.npz"))
    configure(studied, top_n=3)
    run_nightly(studied)
    assert studied.query_column(STATUSES) == ["kept", "published"]
    assert set(studied.home.glob("store/films/*/model.npz")) == model_paths


def test_erasure_expires_every_kept_version(shell):
    shell("forget", "films", "--user", "7")
    assert shell.query_column(STATUSES) == ["expired", "expired", "expired", "published"]
    assert len(list(shell.home.glob("store/films/*/model.npz"))) == 2
    assert not list(shell.home.glob("store/films/versions/*"))


def test_interrupted_rollback_leaves_one_whole_version(shell, two_versions, monkeypatch):
    versions = two_versions[1], read_tables(shell)
    home = Home.resolve(shell.home)
    for step in count(1):
        call_numbers = count(1)

        def interrupt_rename(*paths, step=step, call_numbers=call_numbers, rename=os.replace):
            if next(call_numbers) == step:
                raise KeyboardInterrupt
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", interrupt_rename)
            with pytest.raises(KeyboardInterrupt):
                roll_back(home, "films")
        tables = read_tables(shell)
        assert tables in versions
        if tables == versions[0]:
            break
    assert step > 3
