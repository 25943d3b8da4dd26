import shutil
from dataclasses import dataclass

import dagster as dg
import pandas as pd
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from tastemap.pipelines import build_definitions
from tastemap.pipelines.runtime.instance import open_instance
from tastemap.warehouse.home import Home

SETTINGS = """
[datasets.films]
source = "films"
methods = ["bias", "svd"]
genres = ["Drama", "Rare"]
folds = 1
backtest_windows = 0
min_user_ratings = 3
waves = 2
arrival_reveal = 5
arrival_methods = ["svd_foldin"]
inbox_settle_seconds = 0
method.svd.n_components = 4
"""


@dataclass
class Deployment:
    """A home's definitions on one instance. Each call reloads them, as `tastemap ui` would."""

    shell: object
    instance: dg.DagsterInstance

    @property
    def definitions(self):
        return build_definitions(self.shell.home)

    def edit_settings(self, old, new):
        path = self.shell.home / "tastemap.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def materialize(self, *names, partition_key="films/(all)", **options):
        selection = [dg.AssetKey(name.split("/")) for name in names]
        return self.run_job(
            "study", partition_key=partition_key, asset_selection=selection, **options
        )

    def run_job(self, job_name, run_config=None, **options):
        job = self.definitions.resolve_job_def(job_name)
        return job.execute_in_process(run_config, self.instance, raise_on_error=False, **options)

    def evaluate_sensor(self, name="inbox_watch", definitions=None, cursor=None):
        repository = (definitions or self.definitions).get_repository_def()
        context = dg.build_sensor_context(self.instance, cursor, repository_def=repository)
        return repository.get_sensor_def(name).evaluate_tick(context)

    def run_sensor(self):
        """Execute the sensor's requests until it has none, and return their job names."""
        job_names = []
        while requests := self.evaluate_sensor().run_requests:
            (request,) = requests
            assert request.job_name not in job_names
            job_names.append(request.job_name)
            self.run_job(request.job_name, request.run_config, partition_key=request.partition_key)
        return job_names

    def get_statuses(self):
        """Return FRESH, STALE or MISSING by asset name and partition key, as the UI computes it."""
        graph = self.definitions.resolve_asset_graph()
        context = LoadingContextForTest(self.instance)
        resolver = CachingStaleStatusResolver(self.instance, graph, context)
        return {
            (node.key.to_user_string(), key): resolver.get_status(node.key, key).name
            for node in graph.asset_nodes
            if node.is_executable
            for key in (node.partitions_def.get_partition_keys() if node.partitions_def else [None])
        }

    def find_unsynced(self):
        return {node for node, status in self.get_statuses().items() if status != "FRESH"}

    def get_metadata(self, name, partition_key=None):
        query = dg.AssetRecordsFilter(
            dg.AssetKey(name.split("/")), partition_key and [partition_key]
        )
        (record,) = self.instance.fetch_materializations(query, limit=1).records
        return {key: entry.value for key, entry in record.asset_materialization.metadata.items()}

    @staticmethod
    def list_materialized(result):
        events = [event.materialization for event in result.get_asset_materialization_events()]
        return [(event.asset_key.to_user_string(), event.partition) for event in events]

    @staticmethod
    def get_error(result):
        (failure,) = result.get_step_failure_events()
        return failure.step_failure_data.user_failure_data.description


@pytest.fixture(scope="session")
def original(create_shell, write_source):
    """One small study: two methods, the genre Drama, and a genre that is too small."""
    shell = create_shell()
    source = write_source(shell.home / "films", n_users=80, n_items=60, n_ratings=2400)
    items = pd.read_csv(source / "items.csv", dtype=str)
    items["genres"] = ["Rare", *(["Drama", "Comedy"] * len(items))[: len(items) - 1]]
    items.to_csv(source / "items.csv", index=False)
    ratings = pd.read_csv(source / "ratings.csv", dtype=str)
    ratings.assign(user_id="zq" + ratings["user_id"]).to_csv(source / "ratings.csv", index=False)
    (shell.home / "tastemap.toml").write_text(SETTINGS)
    shell("run")
    return shell


@pytest.fixture
def films(original, create_shell, tmp_path):
    return create_shell(shutil.copytree(original.home, tmp_path / "copy"))


@pytest.fixture
def deployment(films):
    """A copy of the study, on the home's own instance."""
    with open_instance(Home(films.home)) as instance:
        yield Deployment(films, instance)


@pytest.fixture
def create_deployment():
    """Deploys a shell's home on an empty instance that is not the home's."""
    with dg.instance_for_test() as instance:
        yield lambda shell: Deployment(shell, instance)
