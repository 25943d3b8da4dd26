"""Worker processes and a Dask cluster give the same results as one process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from operator import getitem

import psutil
import pytest
from sklearn.decomposition import PCA

import tastemap
from tastemap.pipelines.compute.cluster import ClusterCompute
from tastemap.ratings.synthetic import generate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
STUDY_OPTIONS = "--methods", "als,cosine", "--folds", 3, "--backtest-windows", 1
METRICS_QUERY = """select genre, method, fold, metric, round(value, 6) from metrics
             where metric not like '%seconds' order by all"""

NOTEBOOK = """
import os
from functools import cached_property
import numpy as np
from tastemap.methods.base import Method
from tastemap.methods.settings import Settings

FACTOR = 3

class RemoteSettings(Settings):
    k: int = 1

class Remote(Method[RemoteSettings]):
    Settings = RemoteSettings

    def fit(self):
        self.notes |= {"pid": os.getpid(), "k": np.int64(FACTOR * self.settings.k)}

    @cached_property
    def counts(self):
        return self.ratings.item_counts

    def rank(self, queries):
        return np.broadcast_to(self.counts, (len(queries), len(self.counts)))
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def serial(create_shell, write_source, tmp_path_factory):
    shell = create_shell()
    shell.source = write_source(tmp_path_factory.mktemp("data") / "films")
    (shell.home / "tastemap.toml").write_text("workers = 1\n")
    shell("run", shell.source, *STUDY_OPTIONS)
    return shell


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed")
    port = find_free_port()
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", *local]
    processes = [
        psutil.Popen(
            [sys.executable, "-m", "dask", *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL
        )
        for arguments in (["scheduler", "--port", str(port), *local], worker, worker)
    ]
    import distributed

    with distributed.Client(address, timeout=300) as client:
        client.wait_for_workers(2, timeout=300)
    yield address, processes[1:]
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.wait()


def test_worker_processes_give_the_same_results(serial, shell, monkeypatch):
    monkeypatch.setattr("tastemap.pipelines.compute.local.MIN_POOL_WORK", 0)
    shell.home.mkdir()
    (shell.home / "tastemap.toml").write_text("workers = 2\n")
    shell("run", serial.source, *STUDY_OPTIONS)
    assert shell.sql(METRICS_QUERY) == serial.sql(METRICS_QUERY)


def kill_worker_during_stage(monkeypatch, worker, stage_name, task_index):
    def track_and_kill(items, total, description):
        for index, item in enumerate(items):
            if (description, index) == (stage_name, task_index):
                worker.kill()
            yield item

    monkeypatch.setattr("tastemap._utils.progress.track", track_and_kill)


@pytest.mark.extended
def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(
    serial, shell, cluster, monkeypatch
):
    address, workers = cluster

    kill_worker_during_stage(monkeypatch, workers[0], "Scoring", 5)
    monkeypatch.setattr("tastemap.pipelines.compute.cluster.CHUNK_BYTES", 20_000)
    shell("run", serial.source, *STUDY_OPTIONS, "--scheduler", address)
    assert workers[0].wait(120) != 0
    assert shell.sql(METRICS_QUERY) == serial.sql(METRICS_QUERY)


def test_a_cluster_makes_each_partitions_lists_though_a_worker_is_killed(
    shell, cluster, monkeypatch
):
    address, workers = cluster
    query = "SELECT user_id, rank, item_id, reason FROM recommendations WHERE rank < 6 ORDER BY ALL"
    generate(n_users=400, n_items=60, n_ratings=12_000).to_frame().to_csv(
        path := shell.home.with_name("many.csv"), index=False
    )
    shell("run", path, "--methods", "popular", "--folds", 1, "--sample-rows", 1_000)
    expected = shell.sql(query)

    kill_worker_during_stage(monkeypatch, workers[0], "Making the lists", 2)
    with (shell.home / "tastemap.toml").open("a") as settings:
        settings.write("top_n = 5\n")
    shell("run", "--scheduler", address)
    assert workers[0].wait(120) != 0
    assert shell.sql(query) == expected


def define_notebook_method():
    """It cannot be imported, and has what is hard to send: a global, settings and a cache."""
    cell = {"__name__": "__main__"}
    exec(NOTEBOOK, cell)
    return cell["Remote"]


@pytest.mark.parametrize("backend", ["workers", "cluster"])
@pytest.mark.extended
def test_a_notebooks_methods_run_in_other_processes(
    backend, tmp_path, source, monkeypatch, request
):
    monkeypatch.setattr("tastemap.pipelines.compute.local.MIN_POOL_WORK", 0)
    (home := tmp_path / "home").mkdir()
    (home / "tastemap.toml").write_text("workers = 2\n")
    address = request.getfixturevalue("cluster")[0] if backend == "cluster" else ""
    methods = [define_notebook_method(), PCA(3)]
    settings = {"genres": "none", "folds": 2, "backtest_windows": 0, "method": {"remote": {"k": 2}}}
    result = tastemap.study(source, methods, home, scheduler=address, progress=False, **settings)
    assert set(result.leaderboard.method) == {"remote", "my_pca"}
    notes = result.sql("select notes from fits where method = 'remote' and fold > 0").notes
    assert all(note["pid"] != os.getpid() and note["k"] == 6 for note in map(json.loads, notes))
    assert len(notes) == 2
    assert len(result.model("remote").recommend(7)) == 10


def test_data_that_is_lost_with_its_only_worker_is_sent_again(cluster):
    address, data = cluster[0], list("abc")
    with ExitStack() as stack:
        compute = ClusterCompute(stack, address)
        assert list(compute.map(getitem, data, [1])) == [(0, "b")]
        ((holder,),) = compute.client.who_has([compute.scattered[id(data)][1]]).values()
        psutil.Process(compute.client.run(os.getpid)[holder]).kill()
        assert dict(compute.map(getitem, data, [2, 0])) == {0: "c", 1: "a"}


def test_an_unreachable_scheduler_is_a_clear_error(shell, source, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("tastemap.pipelines.compute.cluster.CONNECT_TIMEOUT_SECONDS", 0.5)
    address = f"tcp://127.0.0.1:{find_free_port()}"
    assert f"No Dask scheduler answers at {address}" in shell.run_expecting_error(
        "run", source, "--scheduler", address
    )
