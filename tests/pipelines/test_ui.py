"""`tastemap ui`, with Dagster's own webserver and daemon, in a browser."""

import signal
import subprocess
import sys
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import urlopen

import psutil
import pytest

from tastemap.pipelines.report_server import serve_reports
from tastemap.pipelines.ui import HOST, stop_server
from tastemap.warehouse.home import Home

pytestmark = pytest.mark.slow

RUNS_QUERY = "{ runsOrError { ... on Runs { results { id jobName status } } } }"


def post_query(page, query):
    return page.request.post(urljoin(page.url, "/graphql"), data={"query": query}).json()["data"]


def list_successful_runs(page, job_name):
    runs = post_query(page, RUNS_QUERY)["runsOrError"]["results"]
    assert "FAILURE" not in {run["status"] for run in runs}
    return [run["id"] for run in runs if (run["jobName"], run["status"]) == (job_name, "SUCCESS")]


def has_partition(page, key):
    nodes = post_query(page, "{ assetNodes { partitionKeys } }")["assetNodes"]
    return any(key in node["partitionKeys"] for node in nodes)


@pytest.mark.extended
def test_from_an_empty_home_to_the_leaderboard_and_a_reexecution(
    shell, write_source, tmp_path, open_ui, wait_until
):
    source = write_source(tmp_path / "files", n_items=150, n_ratings=9000)
    page = open_ui(shell, "/locations/tastemap/jobs/add_dataset/playground")
    assert (shell.home / "inbox").is_dir()
    page.get_by_text("run_add_dataset").first.click()
    page.keyboard.press("ControlOrMeta+A")
    files = f"source: {source}/ratings.csv, items: {source}/items.csv, name: mine"
    study = "methods: [bias, svd], genres: [Drama], split: time, backtest_windows: 0"
    page.keyboard.insert_text(f"ops: {{run_add_dataset: {{config: {{{files}, {study}}}}}}}")
    page.get_by_text("No errors").wait_for()
    page.wait_for_timeout(3000)  # the Launchpad debounces its input
    page.get_by_role("button", name="Launch Run").click()
    page.get_by_text("Success", exact=True).first.wait_for()
    wait_until(lambda: has_partition(page, "mine/Drama"))

    page.goto(urljoin(page.url, "/assets/leaderboard"))
    rows = shell.sql("FROM leaderboard WHERE genre = '(all)'")
    assert sorted(row["method"] for row in rows) == ["bias", "svd"]
    for row in rows:
        page.get_by_role("cell", name=f"{row['rmse']:.4f}", exact=True).first.wait_for()

    page.goto(urljoin(page.url, "/assets/report"))
    link = page.get_by_role("link", name="Open the report on mine").first.get_attribute("href")
    assert page.request.get(link).body() == (shell.home / "reports/mine.html").read_bytes()

    # A command-line run belongs to the job `study`, and can be re-executed from the UI.
    shell("run")
    (run_id,) = list_successful_runs(page, "study")
    page.goto(urljoin(page.url, "/locations/tastemap/jobs/study/runs"))
    page.get_by_role("link", name=run_id[:8]).first.click()
    page.get_by_role("button", name="Re-execute all").click()
    page.wait_for_url(lambda url: run_id not in url)
    page.goto(urljoin(page.url, "/server_info"))  # a page that does not poll
    wait_until(lambda: len(list_successful_runs(page, "study")) == 2)
    nodes = post_query(page, "{ assetNodes { staleStatus } }")["assetNodes"]
    assert {node["staleStatus"] for node in nodes} == {"FRESH"}


def test_report_server_serves_only_the_reports(original):
    with serve_reports(Home(original.home), HOST) as base_url:
        assert b"<html" in urlopen(f"{base_url}/films.html").read()
        for url in (f"{base_url}/../tastemap.toml", urljoin(base_url, "/films.html")):
            with pytest.raises(HTTPError, match="404"):
                urlopen(url)


def test_server_is_stopped_with_ctrl_break_on_windows(monkeypatch):
    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", signal.SIGUSR1, raising=False)
    server = psutil.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    stop_server(server)
    assert server.wait() == -signal.SIGUSR1
