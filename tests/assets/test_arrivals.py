import subprocess
import sys

import dagster as dg
import pytest

from tastemap.assets.arrivals import list_remaining_waves
from tastemap.assets.context.study import Study
from tastemap.evaluation.studies import arrivals
from tastemap.pipelines import build_definitions
from tastemap.pipelines.runner import Runner
from tastemap.warehouse.engine import connect
from tastemap.warehouse.home import Home
from tastemap.warehouse.schema import load_relations

KILLED_IN_WAVE_2 = """
import os, sys
from tastemap.cli import main
from tastemap.warehouse.store.manifest import Manifest

put = Manifest.put
def put_and_die(self, cache_key, *rest):
    artifact = put(self, cache_key, *rest)
    if cache_key.slot[:2] == ("arrivals", "wave-02"):
        os.kill(os.getpid(), 9)
    return artifact
Manifest.put = put_and_die
main(sys.argv[1:])
"""


def query_results(shell):
    return (
        shell.sql("FROM arrival_metrics WHERE metric NOT LIKE '%seconds' ORDER BY ALL"),
        shell.sql("FROM arrival_user_metrics ORDER BY ALL"),
    )


def list_finished_waves(shell):
    return shell.query_column("SELECT DISTINCT wave FROM arrival_metrics ORDER BY wave")


def evaluate_schedule(shell):
    schedule = build_definitions(shell.home).resolve_schedule_def("waves")
    with dg.instance_for_test() as instance:
        return schedule(dg.build_schedule_context(instance))


@pytest.fixture(scope="module")
def uninterrupted(copy_of_study):
    shell = copy_of_study()
    assert "Wave 3 of 3: 10 new users" in shell("arrive").stdout
    return shell


@pytest.mark.slow
def test_no_user_is_counted_twice_and_no_model_outlives_the_last_wave(uninterrupted):
    assert uninterrupted.query_column("SELECT users_absorbed FROM arrival_summary") == [30, 30]
    counts = "SELECT DISTINCT count(*) FROM arrival_user_metrics GROUP BY method, user_id"
    assert uninterrupted.query_column(counts) == [1]
    assert not list(uninterrupted.home.glob("store/*/*/state.npz"))
    assert "every wave has arrived" in uninterrupted("arrive").stdout
    assert isinstance(evaluate_schedule(uninterrupted), dg.SkipReason)


@pytest.mark.slow
def test_the_findings_and_the_report_follow_the_waves(studied):
    studied("report")
    findings = studied.sql("FROM findings")
    page = (studied.home / "report.html").read_text()
    studied("arrive")
    assert len(studied.sql("FROM findings")) == len(findings)
    assert studied.sql("FROM findings") != findings
    assert (studied.home / "report.html").read_text().count("svd_foldin") > page.count("svd_foldin")


@pytest.mark.slow
def test_one_at_a_time_equals_a_clean_sequence(studied, uninterrupted, configure, monkeypatch):
    configure(studied, keep_versions=1)
    assert "2 of 3 waves are left" in studied("arrive", "--waves", 1).stdout
    refitted_waves = []
    refit = arrivals._refit_model
    monkeypatch.setattr(
        arrivals,
        "_refit_model",
        lambda *arguments: refitted_waves.append(arguments[2]) or refit(*arguments),
    )
    job = build_definitions(studied.home).resolve_job_def("arrive")
    for wave in (2, 3):
        assert len(list(studied.home.glob("store/*/*/state.npz"))) == 2
        (request,) = evaluate_schedule(studied)
        job.execute_in_process(request.run_config)
        assert list_finished_waves(studied)[-1] == wave
    assert refitted_waves == [2, 2, 3, 3]  # each method's reference, and nothing else
    assert query_results(studied) == query_results(uninterrupted)


@pytest.mark.slow
def test_a_kill_and_then_two_runs_at_once_equal_a_clean_sequence(studied, uninterrupted):
    command = [sys.executable, "-c", KILLED_IN_WAVE_2, "--home", studied.home, "arrive"]
    assert subprocess.run(command, capture_output=True).returncode == -9
    assert list_finished_waves(studied) == []
    process = studied.start_process(
        "arrive", "--waves", 2, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    process.stderr.readline()  # the process now holds the lock
    studied("arrive")
    process.communicate()
    assert process.returncode == 0
    assert query_results(studied) == query_results(uninterrupted)


@pytest.mark.slow
def test_changed_settings_or_data_recompute_the_waves_that_depend_on_them(studied, configure):
    studied("arrive", "--waves", 2)
    query = "SELECT run_id FROM provenance WHERE table_name = 'arrival_metrics' ORDER BY method"
    first_runs = studied.query_column(query)
    configure(studied, method={"svd_foldin": {"n_components": 3}})
    studied("arrive", "--waves", 1)
    second_runs = studied.query_column(query)
    is_reused = [run_id in first_runs for run_id in second_runs]
    assert is_reused == [False, False, True, True]  # two waves of svd_foldin, two of svd_zha_simon

    configure(studied, arrival_reveal=4)
    assert list_remaining_waves(Study.load(Home.resolve(studied.home), "films")) == range(1, 4)
    configure(studied, arrival_reveal=5)
    source = studied.home / "films.csv"
    source.write_text("".join(source.read_text().splitlines(keepends=True)[:-3]))
    selection = [dg.AssetKey("ratings"), dg.AssetKey("warehouse")]
    job = build_definitions(studied.home).resolve_job_def("study")
    job.execute_in_process(partition_key="films/(all)", asset_selection=selection)
    assert list_finished_waves(studied) == [1, 2]
    assert set(studied.query_column(query)).isdisjoint(second_runs)


@pytest.mark.slow
def test_a_full_run_includes_the_waves(studied, configure, monkeypatch):
    monkeypatch.setattr(Runner, "run_study", lambda *_: None)
    configure(studied, full=True)
    studied("run", studied.home / "films.csv")
    assert list_finished_waves(studied) == [1, 2, 3]


@pytest.mark.slow
def test_invalid_input_gets_a_clear_error(shell, studied, configure):
    assert f"Start with `tastemap run --home {shell.home}`" in shell.run_expecting_error("arrive")
    configure(studied, arrival_methods=["svd_fold"])
    assert "Close matches: 'svd_foldin'" in studied.run_expecting_error("arrive")


def test_a_refit_pays_at_the_first_gap_that_is_both_large_and_significant():
    waves = [(1.0, 0.0), (1.003, 0.0001), (1.05, 0.04), (1.02, 0.005), (1.03, 0.005)]
    with connect() as database:
        for name in ("arrival_metrics", "arrival_waves", "arrival_summary"):
            database.execute(load_relations()[name].statement)
        for wave, (rmse, error) in enumerate(waves, 1):
            scores = {"rmse": rmse, "refit_rmse": 1, "rmse_gap_error": error, "test_ratings": 50}
            scores |= {"newcomers": 10, "users_absorbed": 10 * wave}
            scores |= {"update_seconds": 1, "refit_seconds": 4}
            rows = [(wave, *score) for score in scores.items()]
            database.executemany("INSERT INTO arrival_metrics VALUES ('d', 'm', ?, ?, ?)", rows)
        columns = "refit_pays_after, ndcg_refit_pays_after, seconds_saved, speedup, rmse_lost"
        (row,) = database.execute(f"SELECT {columns} FROM arrival_summary").fetchall()
    assert row == (30, None, 15, 4, pytest.approx(0.02077, abs=1e-5))
