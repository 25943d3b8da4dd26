"""Homes of formats 1 and 2 are migrated when they are opened, and lose nothing."""

import json
import os
import tarfile
from itertools import count
from pathlib import Path

import pytest

import tastemap
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.storage import load_current_ratings, load_records
from tastemap.warehouse.store.artifacts import Slot, Step, hash_json
from tastemap.warehouse.store.manifest import Manifest

pytestmark = pytest.mark.slow
FROZEN_DIRECTORY = Path(__file__).parents[1] / "frozen"


@pytest.fixture
def extract_home(tmp_path, create_shell):
    def extract_archive(name):
        with tarfile.open(FROZEN_DIRECTORY / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return create_shell(tmp_path / "home")

    return extract_archive


def test_rerun_of_one_method_keeps_others_and_marks_them_outdated(extract_home):
    shell = extract_home("format-1")
    query = "SELECT method, rmse FROM leaderboard WHERE method <> 'bias'"
    expected = shell.sql(query)
    shell("run", "--methods", "bias")
    assert shell.sql(query) == expected
    outdated = shell.query_column("SELECT method FROM leaderboard WHERE outdated")
    assert sorted(outdated) == ["isomap", "svd"]
    assert shell.query_column("FROM mine") == [42]
    assert (shell.home / "format-version").read_text() == "3\n"
    assert not list(shell.home.rglob("ledger.json"))


def test_inbox_and_waves_continue_in_format_1_home(extract_home):
    shell = extract_home("format-1-arrivals")
    relations = [
        "ratings WHERE user_id <> 'cy'",
        "inbox WHERE number < 6",
        "metrics",
        "arrival_metrics WHERE wave < 3",
        "(SELECT * EXCLUDE attributes FROM items)",
    ]

    def read_old_rows():
        return [shell.sql(f"FROM {relation} ORDER BY ALL") for relation in relations]

    expected = read_old_rows()
    (shell.home / "inbox" / "f.csv").write_text("user_id,item_id,rating\ncy,1,4\ncy,2,2\n")
    shell("inbox")
    shell("arrive")
    assert read_old_rows() == expected
    assert shell.query_column("SELECT DISTINCT attributes FROM items") == ["{}"]  # new in format 2
    assert shell.query_column("SELECT max(wave) FROM arrival_metrics") == [3]
    assert shell.sql("SELECT files, new_users FROM freshness") == [{"files": 3, "new_users": 2}]
    assert {"ann", "bob", "cy"} <= set(shell.query_column("SELECT user_id FROM recommendations"))

    shell("inbox", "--undo", "e.csv")
    query = "SELECT rating FROM ratings WHERE (user_id, item_id) = ('ann', '1')"
    assert shell.query_column(query) == [2]
    assert shell.query_column("SELECT ratings FROM submatrices") == [1218]


@pytest.mark.parametrize("name", ["format-1-arrivals", "format-2"])
def test_migrated_results_are_version_1_and_can_be_restored(extract_home, name):
    shell = extract_home(name)
    expected = shell.sql("FROM recommendations ORDER BY ALL")
    assert shell.sql("SELECT model_version, method FROM model_versions") == [
        {"model_version": 1, "method": expected[0]["method"]}
    ]
    (shell.home / "inbox" / "f.csv").write_text("user_id,item_id,rating\ncy,1,4\n")
    shell("inbox")
    shell("rollback", "frozen")
    assert shell.sql("FROM recommendations ORDER BY ALL") == expected
    assert shell.query_column("SELECT rating FROM ratings WHERE user_id = 'cy'") == [4]


def test_migration_interrupted_at_each_rename_completes_later(extract_home, monkeypatch):
    shell = extract_home("format-1-arrivals")
    home = Home.resolve(shell.home)
    expected = json.loads((shell.home.parent / "expected.json").read_text())["tables"]
    for step in count(1):
        call_numbers = count(1)

        def interrupt_rename(*paths, step=step, call_numbers=call_numbers, rename=os.replace):
            if next(call_numbers) == step:
                raise KeyboardInterrupt
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", interrupt_rename)
            patch.setattr(os, "rename", interrupt_rename)
            try:
                manifest = Manifest(home, "frozen")
                break
            except KeyboardInterrupt:
                continue
    assert step > 4
    assert all(artifact.is_complete for artifact in manifest.artifacts.values())
    assert len(load_records(manifest)) == len(expected["inbox"]["rows"])
    assert len(load_current_ratings(manifest)) == len(expected["ratings"]["rows"])


@pytest.mark.parametrize("name", ["format-1-arrivals", "format-2"])
def test_read_only_home_is_served_without_migration(extract_home, name, monkeypatch):
    home = extract_home(name).home
    paths = set(home.rglob("*"))
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert len(tastemap.open_model(home=home).recommend(user="7")) == 10
    assert set(home.rglob("*")) == paths


def test_staged_results_of_format_2_stay_staged(extract_home):
    home = Home.resolve(extract_home("format-2").home)
    directory = home.store / "frozen"
    records = json.loads((directory / "manifest.json").read_text())["artifacts"]
    keys = list(records)
    staged_key = next(key for key in keys if records[key]["slot"][0] == "similar_items")
    del records[staged_key]
    (directory / "manifest.json").write_text(json.dumps({"artifacts": records}))
    staged = {"base": hash_json(sorted(records)), "keys": keys}
    (directory / "staged.json").write_text(json.dumps(staged))

    manifest = Manifest(home, "frozen")
    manifest.load_staged()
    assert Slot(Step.SIMILAR_ITEMS) not in manifest.published
    assert manifest.artifacts[Slot(Step.SIMILAR_ITEMS)].key == staged_key
