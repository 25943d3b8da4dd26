"""`TastemapComponent` in a `dg` project, under the real daemon."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import dagster as dg
import psutil
import pytest

from tastemap.pipelines.ui import stop_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PYPROJECT = """
[tool.dg]
directory_type = "project"
project.root_module = "shop"
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg

defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
SETTINGS = """
[datasets.films]
source = "../films"
methods = ["bias"]
genres = "none"
folds = 1
backtest_windows = 0
inbox_settle_seconds = 0
"""


@pytest.fixture
def project(tmp_path, write_source):
    """A project with the documented defs.yaml."""
    pattern = r"```yaml\n(type: .*?)```"
    (component,) = re.findall(pattern, (ROOT / "docs/dagster.md").read_text(), re.S)
    files = {
        "pyproject.toml": PYPROJECT,
        "shop/__init__.py": "",
        "shop/definitions.py": DEFINITIONS,
        "shop/defs/__init__.py": "",
        "shop/defs/recs/defs.yaml": component,
        "recs/tastemap.toml": SETTINGS,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    write_source(tmp_path / "films", n_users=60, n_items=40, n_ratings=1200)
    return tmp_path


def test_daemon_runs_the_component_on_postgres_with_a_run_queue(
    project, postgres, create_shell, wait_until
):
    config = {
        "storage": {"postgres": {"postgres_url": postgres.url_with_password}},
        "run_coordinator": {
            "module": "dagster.core.run_coordinator",
            "class": "QueuedRunCoordinator",
            "config": {"max_concurrent_runs": 1, "dequeue_interval_seconds": 1},
        },
        "telemetry": {"enabled": False},
    }
    (project / "dagster.yaml").write_text(json.dumps(config))
    shell = create_shell(project / "recs")
    inbox_file = shell.home / "inbox/films/new.csv"
    inbox_file.parent.mkdir(parents=True)
    inbox_file.write_text("user,item,rating\nann,1,4\nann,2,2\n")

    def list_runs():
        return postgres.execute("SELECT pipeline_name, status FROM runs ORDER BY id")

    def is_done():
        assert "FAILURE" not in dict(list_runs()).values()
        assert daemon.poll() is None
        return ("recs_inbox", "SUCCESS") in list_runs()

    with dg.DagsterInstance.from_config(str(project)) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("ratings"))
        daemon = psutil.Popen(
            [Path(sys.executable).with_name("dagster-daemon"), "run", "-m", "shop.definitions"],
            cwd=project,
            env=os.environ | {"DAGSTER_HOME": str(project)},
        )
        try:
            wait_until(is_done)
        finally:
            stop_server(daemon)
        assert list_runs() == [("recs_study", "SUCCESS"), ("recs_inbox", "SUCCESS")]
        event = instance.get_latest_materialization_event(dg.AssetKey(["recs", "ratings"]))
    query = "SELECT count(*) FROM event_logs WHERE dagster_event_type = 'PIPELINE_ENQUEUED'"
    assert postgres.execute(query) == [(2,)]
    assert event.asset_materialization.metadata["dagster/row_count"].value == 1202
    assert shell.query_column("SELECT count(*) FROM recommendations WHERE user_id = 'ann'") == [10]
    assert not (shell.home / "dagster").exists()


def test_dg_check_defs_passes_in_a_checkout(tmp_path):
    (tmp_path / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    (tmp_path / "dg.toml").write_text("[cli.telemetry]\nenabled = false\n")
    variables = {"TASTEMAP_HOME": tmp_path, "DAGSTER_HOME": tmp_path}
    variables["DG_CLI_CONFIG"] = tmp_path / "dg.toml"
    command = [sys.executable, "-c", "from dagster_dg_cli.cli import main; main()", "check", "defs"]
    process = subprocess.run(
        [*command, "--use-active-venv"], cwd=ROOT, env=os.environ | variables, capture_output=True
    )
    assert b"All definitions loaded successfully" in process.stdout, process.stderr.decode()
