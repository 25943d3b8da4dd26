"""The report as a step of a run, and as files in the home."""

import re
import shutil
from base64 import b64decode

import dagster as dg
import pytest

from tastemap.pipelines import build_definitions
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.build import publish_manifest
from tastemap.warehouse.publishing.reports import REPORT
from tastemap.warehouse.store.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]


@pytest.fixture
def copied(studied, shell):
    shutil.copytree(studied.home, shell.home, symlinks=True)
    return shell


def test_dagster_shows_the_answers_and_the_key_plots(studied):
    with open_instance(Home(studied.home)) as instance:
        events = instance.fetch_materializations(dg.AssetKey("report"), limit=50).records
    metadata = max((event.asset_materialization.metadata for event in events), key=len)
    assert "RMSE" in metadata["What predicts ratings best?"].value
    for name in ("Returning users' lists", "Top-10 lists", "Predicted ratings"):
        assert b64decode(re.search(r"base64,(.*)\)", metadata[name].value)[1]).startswith(
            b"\x89PNG"
        )


def test_every_chart_saves_from_the_command_line(copied, tmp_path):
    copied("report", "--charts", tmp_path / "charts")
    saved = {file.name: file.read_text("utf-8") for file in (tmp_path / "charts").iterdir()}
    assert {"map.svg", "lists.svg", "returning-users.svg", "genres-ratings.svg"} <= set(saved)
    assert "A genre with a very long name, one" in saved["genres-ratings.svg"]
    assert all(text.startswith("<svg") for text in saved.values())


def test_unchanged_results_keep_their_report_and_a_lost_file_returns(copied):
    home = Home(copied.home)
    before = Manifest(home, "films").artifacts[REPORT]
    page = home.report.read_bytes()
    home.report.unlink()
    assert copied("report").stdout.strip() == str(home.report)
    assert Manifest(home, "films").artifacts[REPORT] == before
    assert home.report.read_bytes() == page


def test_each_data_set_has_a_file_and_the_latest_is_in_front(copied, tmp_path):
    rows = [f"{u},{i},{(u * i) % 5 + 1}" for u in range(12) for i in range(9) if (u + i) % 4]
    (tmp_path / "bare.csv").write_text("\n".join(["user,item,rating", *rows]))
    copied("run", tmp_path / "bare.csv", "--methods", "bias", "--folds", 1)
    latest_report = copied.home / "report.html"
    reports = copied.home / "reports"
    assert latest_report.read_bytes() == (reports / "bare.html").read_bytes()
    assert b"Only <code>bias</code> was scored" in latest_report.read_bytes()
    assert b"<span>--items</span> <span>FILE</span>" in latest_report.read_bytes()
    assert "--dataset" in copied.run_expecting_error("report")
    copied("report", "--dataset", "films")
    assert latest_report.read_bytes() == (reports / "films.html").read_bytes()


def test_a_report_goes_with_its_stale_results(copied):
    home = Home(copied.home)
    user_file = copied.home / "reports" / "mine.html"
    user_file.write_text("a copy")
    manifest = Manifest(home, "films")
    manifest.mark_stale({"origin": "another file"})
    publish_manifest(manifest, {})
    assert not home.report.exists()
    assert list(user_file.parent.iterdir()) == [user_file]


def test_a_run_of_other_assets_keeps_the_report_true(copied):
    home = Home(copied.home)
    home.settings.write_text(home.settings.read_text().replace("folds = 1", "folds = 3"))
    copied("report")
    assert b"--folds</span> <span>1" in home.report.read_bytes()
    only = [dg.AssetKey("items"), dg.AssetKey("warehouse")]
    job = build_definitions(home.path).resolve_job_def("study")
    job.execute_in_process(partition_key="films/(all)", asset_selection=only)
    assert b"--folds</span> <span>3" in home.report.read_bytes()
    assert b"Not measured</" not in home.report.read_bytes()


def test_a_failed_run_leaves_the_report_as_it_was(copied, monkeypatch):
    def raise_disk_error(*_, **__):
        raise OSError("The disk has gone")

    page = (copied.home / "report.html").read_bytes()
    monkeypatch.setattr("tastemap.assets.warehouse.publish_manifest", raise_disk_error)
    copied.run_expecting_error(
        "run", "--name", "films", "--methods", "item_mean", "--genres", "none"
    )
    assert (copied.home / "report.html").read_bytes() == page
