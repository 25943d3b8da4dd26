"""Dagster's webserver and daemon on a home, reloaded when its data sets change."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import dagster as dg
import psutil

from tastemap.errors import TastemapError
from tastemap.pipelines.graph import HomeGraph
from tastemap.pipelines.report_server import REPORTS_URL_VARIABLE, serve_reports
from tastemap.pipelines.runtime.instance import LOCATION_NAME, fail_killed_runs, open_instance
from tastemap.plugins.references import METHODS_VARIABLE
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.files import get_inbox_directory
from tastemap.warehouse.store.locks import acquire_server_lock

HOST = "127.0.0.1"
RELOAD_MUTATION = f"""
mutation {{ reloadRepositoryLocation(repositoryLocationName: "{LOCATION_NAME}") {{ __typename }} }}
"""
SHUTDOWN_TIMEOUT_SECONDS = 20


def serve_ui(home: Home, port: int) -> None:
    """Run until Ctrl-C or SIGTERM, and leave no process behind."""
    settings = HomeSettings.from_home(home)
    for name in settings.names:
        settings.get_dataset(name)  # raises if the data set's settings are invalid
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise TastemapError(f"Port {port} is in use: choose another with --port.") from None
    log_path = home.dagster / "server.log"
    with (
        open_instance(home) as instance,
        acquire_server_lock(home),
        log_path.open("wb") as log_file,
        serve_reports(home, HOST) as reports_url,
        # Dagster imports modules and a .env file from its working directory, so that is empty.
        TemporaryDirectory(prefix="tastemap-") as working_directory,
    ):
        (home.path / "inbox").mkdir(exist_ok=True)
        for name in settings.names:
            get_inbox_directory(home, name).mkdir(exist_ok=True)
        workspace = home.dagster / "workspace.yaml"
        location = {"module_name": "tastemap.pipelines.definitions", "location_name": LOCATION_NAME}
        workspace.write_text(json.dumps({"load_from": [{"python_module": location}]}))
        server = psutil.Popen(
            [sys.executable, "-m", "dagster", "dev", "-w", workspace, "-h", HOST, "-p", str(port)],
            cwd=working_directory,
            env=_build_environment(home) | {REPORTS_URL_VARIABLE: reports_url},
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)
        try:
            click.echo("Starting Dagster...")
            _monitor_home(server, home, instance, port)
            raise TastemapError(f"Dagster stopped. Its log is {log_path}.")
        except KeyboardInterrupt:
            click.echo("Stopping...")
        finally:
            stop_server(server)


def stop_server(server: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        processes = [server, *server.children(recursive=True)]
        # Windows cannot send SIGINT to another process, but Dagster treats Ctrl-Break as one.
        server.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGINT))
        try:
            psutil.wait_procs(processes, SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _build_environment(home: Home) -> dict[str, str]:
    environment = os.environ | {"DAGSTER_HOME": str(home.dagster), "TASTEMAP_HOME": str(home.path)}
    if os.environ.get(METHODS_VARIABLE):  # the user's methods may be in the current directory
        paths = filter(None, [*os.environ.get("PYTHONPATH", "").split(os.pathsep), "."])
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths)
    return environment


def _monitor_home(
    server: psutil.Popen, home: Home, instance: dg.DagsterInstance, port: int
) -> None:
    """Until the server exits, fail killed runs and reload the definitions when they change."""
    loaded_layout = _read_layout(home)
    while server.poll() is None and not _post_query(port, "{ version }"):
        time.sleep(0.5)
    if server.poll() is None:
        click.echo(f"Dagster is at http://{HOST}:{port} for {home.path}. Ctrl-C stops it.")
    while server.poll() is None:
        fail_killed_runs(home, instance)
        layout = _read_layout(home)
        if layout != loaded_layout and _post_query(port, RELOAD_MUTATION):
            loaded_layout = layout
        time.sleep(2)


def _read_layout(home: Home) -> object:
    """Return everything that the definitions depend on."""
    try:
        graph = HomeGraph(home)
        settings = HomeSettings.from_home(home)
        return graph.parents, graph.partitions, settings.nightly, settings.wave_ticks
    except TastemapError as error:
        return str(error)


def _post_query(port: int, query: str) -> bool:
    body = json.dumps({"query": query})
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=120)) as connection:
        connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
        return connection.getresponse().status == 200
    return False
