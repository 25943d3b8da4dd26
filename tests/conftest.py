import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner

from tastemap.cli import main
from tastemap.ratings.synthetic import generate

TIMEOUT_SECONDS = 300


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a worker, so that its fixtures are made once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


@pytest.fixture(scope="session", autouse=True)
def render_preview():
    """Replace the costly plots for Dagster's UI by a stub, and yield the real function."""
    from tastemap.report import rendering

    with pytest.MonkeyPatch.context() as patch:
        original = rendering.render_preview
        patch.setattr(rendering, "render_preview", lambda *_: b"picture")
        yield original


@pytest.fixture(scope="session", autouse=True)
def skip_warehouse_comments():
    """One COMMENT statement for each column is half the time of a small warehouse's build."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tastemap.warehouse.publishing.build.add_comments", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def cache_dagster_setup():
    """Dagster builds a new engine for each SQL statement, and reloads its migration scripts for
    each database. That is a third of a small run, so both are cached."""
    import sqlalchemy
    from alembic.script import ScriptDirectory

    engines = {}

    def get_engine(url, **options):
        if url not in engines:
            engines[url] = sqlalchemy.create_engine(url, **options)
        return engines[url]

    storage = "dagster._core.storage"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptDirectory, "from_config", cache(ScriptDirectory.from_config))
        patch.setattr(f"{storage}.event_log.sqlite.sqlite_event_log.create_engine", get_engine)
        patch.setattr(f"{storage}.runs.sqlite.sqlite_run_storage.create_engine", get_engine)
        gc.freeze()  # The imported modules would otherwise be scanned in each full collection.
        yield


@pytest.fixture(scope="session")
def without_report():
    """A context in which a run makes no report."""
    from tastemap.assets import graph, report

    assets = [asset for asset in graph.ASSETS if asset is not report.ASSET]

    @contextmanager
    def omit_report():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(graph, "ASSETS", assets)
            yield

    return omit_report


@pytest.fixture(scope="module")
def no_report(without_report):
    """For a file whose tests never look at the report."""
    with without_report():
        yield


@pytest.fixture
def reset_plugins(monkeypatch):
    """No user's method has been named, as at the start of a command. Call it to start again."""

    def clear_registry():
        monkeypatch.setattr("tastemap.plugins.registry._plugins", {})
        sys.modules.pop("mine", None)

    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    clear_registry()
    yield clear_registry
    clear_registry()


@pytest.fixture(scope="session")
def real_data():
    """The directory of public rating sets, which may not be redistributed."""
    directory = os.environ.get("TASTEMAP_TEST_DATA")
    if not directory:
        pytest.skip("TASTEMAP_TEST_DATA does not name a directory of public rating sets")
    return Path(directory)


@pytest.fixture(scope="session")
def postgres_server():
    from postgres import run_postgres_server

    with run_postgres_server() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty database on a real server: a `postgres.PostgresDatabase`."""
    return postgres_server.create_database()


@dataclass
class Shell:
    """The command line, on one home."""

    home: Path

    def __call__(self, *arguments, status=0):
        """Run a command in this process. A traceback fails the test."""
        command = ["--home", str(self.home), *map(str, arguments)]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def run_expecting_error(self, *arguments):
        return self(*arguments, status=1).stderr

    def start_process(self, *arguments, **options):
        """Run a command as a process of its own."""
        command = [sys.executable, "-m", "tastemap", "--home", self.home, *arguments]
        return subprocess.Popen(list(map(str, command)), **options)

    def sql(self, query):
        return json.loads(self("sql", query, "--format", "json").stdout)

    def query_column(self, query):
        return [next(iter(row.values())) for row in self.sql(query)]


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path / "home")


@pytest.fixture(scope="session")
def create_shell(tmp_path_factory):
    """Makes a shell on the given home or a fresh one, also for fixtures that outlive a test."""
    return lambda home=None: Shell(home or tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def write_source():
    """Writes synthetic ratings.csv and items.csv into a directory, and returns the directory."""

    def write(directory, **sizes):
        ratings = generate(**{"n_users": 120, "n_items": 80, "n_ratings": 4000} | sizes)
        directory.mkdir(parents=True, exist_ok=True)
        ratings.to_frame().to_csv(directory / "ratings.csv", index=False)
        items = ratings.catalogue.to_frame()
        items.assign(genres=items["genres"].str.join("|")).to_csv(
            directory / "items.csv", index=False
        )
        return directory

    return write


@pytest.fixture
def source(tmp_path, write_source):
    """A small data set, which a run names `films`."""
    return write_source(tmp_path / "films")


def launch_browser():
    """Headless Chromium, from PATH."""
    from playwright.sync_api import sync_playwright

    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        pytest.skip("Chromium is not on PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=flags)
        yield chromium
        chromium.close()


browser = pytest.fixture(launch_browser, name="browser")
module_browser = pytest.fixture(launch_browser, name="module_browser", scope="module")


@pytest.fixture
def open_ui(browser):
    """Starts `tastemap ui` on a shell's home, and gives a browser page at that path."""
    with ExitStack() as cleanup:

        def start_ui(shell, path):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            server = shell.start_process("ui", "--port", port, stdout=subprocess.PIPE, text=True)
            cleanup.callback(cleanup.enter_context(server).terminate)
            assert any("Dagster is at" in line for line in server.stdout)
            page = browser.new_page()
            page.set_default_timeout(TIMEOUT_SECONDS * 1000)
            page.goto(f"http://127.0.0.1:{port}{path}")
            return page

        yield start_ui


@pytest.fixture
def wait_until():
    """Waits for Dagster's daemon to make a condition true."""

    def poll_condition(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
            time.sleep(2)

    return poll_condition
