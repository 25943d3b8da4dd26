import subprocess
import sys
from dataclasses import dataclass

import pytest

from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.build import publish_manifest
from tastemap.warehouse.query import open_warehouse
from tastemap.warehouse.store.artifacts import CacheKey, Result, Slot, Step
from tastemap.warehouse.store.manifest import Manifest

NOTEBOOK_SCRIPT = """
import sys, duckdb
database = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
for line in sys.stdin:
    print(database.execute(line).fetchall(), flush=True)
database.close()
"""


@dataclass
class Store:
    """A home whose results are one number for each data set, committed without Dagster."""

    home: Home

    def publish_score(self, value, dataset="films", method="bias"):
        self.home.create()
        manifest = Manifest(self.home, dataset)
        rows = [{"fold": 1, "metric": "rmse", "value": value}]
        provenance = {"run_id": "", "seed": 0, "settings": {}, "input_hash": ""}
        cache_key = CacheKey(Slot(Step.METRICS, method=method), variant=str(value))
        manifest.put(cache_key, Result({"metrics": rows}), provenance)
        publish_manifest(manifest, {})

    def query_column(self, query="SELECT rmse FROM leaderboard"):
        with open_warehouse(self.home) as database:
            return [row[0] for row in database.execute(query).fetchall()]


@pytest.fixture
def store(tmp_path):
    store = Store(Home.resolve(tmp_path / "home"))
    store.publish_score(1.0)
    return store


class Notebook:
    """A DuckDB connection in a process of its own."""

    def __init__(self, path, read_only):
        command = [sys.executable, "-c", NOTEBOOK_SCRIPT, str(path), str(read_only)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self("SELECT 1")

    def __call__(self, statement):
        print(statement.replace("\n", " "), file=self.process.stdin, flush=True)
        output = self.process.stdout.readline().strip()
        assert output
        return output

    def close(self):
        self.process.communicate()

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def open_notebook():
    notebooks = []

    def start_notebook(home, read_only=False):
        notebooks.append(Notebook(home.warehouse, read_only))
        return notebooks[-1]

    yield start_notebook
    for notebook in notebooks:
        if notebook.process.poll() is None:
            notebook.kill()
