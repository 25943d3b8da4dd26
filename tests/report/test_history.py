"""The plots of `model_versions` and `metric_history`."""

import shutil

import pandas as pd
import pytest

from tastemap.assets.rollback import roll_back
from tastemap.report.figures import create_figures
from tastemap.report.rendering import render_image
from tastemap.report.results import Results
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]


def test_one_version_has_no_history(studied):
    assert 'id="history"' not in (studied.home / "report.html").read_text("utf-8")


def test_history_plots_each_version_and_marks_the_published_one(studied, shell):
    shutil.copytree(studied.home, shell.home, symlinks=True)
    shell("run", "--diversity", 0.9, "--methods", "bias")
    roll_back(Home(shell.home), "films")
    assert 'id="history"' in (shell.home / "report.html").read_text("utf-8")

    figures = create_figures(Results.from_manifest(Manifest(Home(shell.home), "films")))
    scores = pd.DataFrame(figures["history-scores"].views["Lists"]["data"]["values"])
    assert list(scores["status"]) == ["published", "kept"]
    query = "SELECT ndcg FROM leaderboard WHERE genre = '(all)' AND method = "
    for column, method in ("value", "(SELECT method FROM served)"), ("popular", "'popular'"):
        assert scores[column][0] == pytest.approx(shell.query_column(query + method)[0], abs=1e-5)
    change = figures["history-change"].views[""]
    expected = shell.query_column("SELECT max(list_change) FROM model_versions")
    assert [row["value"] for row in change["data"]["values"]] == pytest.approx(expected, abs=1e-5)
    assert b"Version" in render_image(change, "svg")
