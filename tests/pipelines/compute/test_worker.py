"""A worker does not outlive its parent."""

import subprocess
import sys

import psutil
import pytest

WORKER = """
import os, pathlib, sys, time
from tastemap.pipelines.compute import worker
parent = int(sys.argv[1])
os.getppid = lambda: parent  # as on Windows, where it never changes
worker.initialize_worker(parent, pathlib.Path(sys.argv[2]))
print("started", flush=True)
time.sleep(60)
"""


@pytest.mark.slow
def test_orphaned_worker_cleans_up_and_exits(tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    with psutil.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        command = [sys.executable, "-c", WORKER, str(parent.pid), directory]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
            assert worker.stdout.readline()
            assert worker.poll() is None
            parent.kill()
            assert worker.wait(30) == 1
    assert not directory.exists()
