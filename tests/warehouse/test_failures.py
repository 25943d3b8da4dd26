"""Kills, Ctrl-C, full disks and damage, at the steps where they could do most harm."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import duckdb
import psutil
import pytest

from tastemap.errors import TastemapError
from tastemap.warehouse.errors import DISK_FULL_MESSAGE, is_disk_full_error
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing import build as publishing
from tastemap.warehouse.schema import load_relations
from tastemap.warehouse.store.manifest import Manifest

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


def query_file_directly(store, query="SELECT rmse FROM leaderboard"):
    """Query the file as a notebook does, without tastemap's recovery."""
    with duckdb.connect(store.home.warehouse, read_only=True) as database:
        return [row[0] for row in database.execute(query).fetchall()]


def list_temp_paths(home):
    return list(home.path.rglob(".draft-*"))


@requires_posix
@pytest.mark.slow
@pytest.mark.extended
def test_killed_runs_rollbacks_and_exports_leave_consistent_state():
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    result = subprocess.run(
        [sys.executable, script, "--kills", "8"], capture_output=True, text=True
    )
    assert "8 kills, 0 faults" in result.stdout, result.stdout + result.stderr
    assert "rollback, killed" in result.stdout
    assert "export, killed" in result.stdout


@pytest.mark.parametrize("writer", [False, True])
@pytest.mark.slow
def test_interrupt_at_each_rename_leaves_old_or_new_state(
    store, open_notebook, monkeypatch, writer
):
    for step in count(1):
        if writer:
            notebook = open_notebook(store.home)
            notebook(f"CREATE OR REPLACE TABLE mine AS SELECT {step}")
        (previous,), call_numbers = store.query_column(), count(1)

        def interrupt_rename(*paths, step=step, call_numbers=call_numbers, rename=os.replace):
            if next(call_numbers) == step:
                raise KeyboardInterrupt
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", interrupt_rename)
            try:
                store.publish_score(step + 1.0)
                break
            except KeyboardInterrupt:
                assert not list_temp_paths(store.home)
        if writer:
            notebook.kill()
        assert query_file_directly(store) in ([previous], [step + 1])
        assert not writer or store.query_column("FROM mine") == [step]
    assert step > 3
    assert store.query_column() == [step + 1]
    assert not store.home.kept.exists()


def test_reader_completes_publish_interrupted_after_commit(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_swap_file", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            store.publish_score(2.0)
    assert (query_file_directly(store), store.query_column(), query_file_directly(store)) == (
        [1],
        [2],
        [2],
    )


def test_results_that_cannot_be_published_are_not_committed(store):
    with pytest.raises(duckdb.ConversionException):
        store.publish_score("no number")
    assert store.query_column() == [1]
    store.publish_score(5.0, "books")
    assert store.query_column() == [5, 1]


def test_temporary_files_and_unreferenced_artifacts_are_deleted(store):
    (artifact,) = Manifest(store.home, "films").artifacts.values()
    for directory in (store.home.path, store.home.store, artifact.directory.parent):
        (directory / ".draft-file").touch()
        (directory / ".draft-directory" / "inner").mkdir(parents=True)
    (user_directory := artifact.directory.parent / "my notes").mkdir()
    store.publish_score(2.0)
    assert (list_temp_paths(store.home), artifact.directory.exists(), user_directory.exists()) == (
        [],
        False,
        True,
    )


@pytest.mark.parametrize("damage", ["deleted", "emptied", "cut short", "overwritten"])
def test_a_lost_or_damaged_warehouse_is_rebuilt(store, damage, caplog):
    file, content = store.home.warehouse, store.home.warehouse.read_bytes()
    damaged_content = {
        "emptied": b"",
        "cut short": content[:20_000],
        "overwritten": b"x" * len(content),
    }
    file.unlink() if damage == "deleted" else file.write_bytes(damaged_content[damage])
    assert (store.query_column(), query_file_directly(store)) == ([1], [1])
    if damage != "deleted":
        assert str(store.home.kept) in caplog.text
        assert [path.read_bytes() for path in store.home.kept.glob("*.duckdb")] == [
            damaged_content[damage]
        ]


def test_a_warehouse_copied_without_its_store_is_read_as_it_is(store):
    shutil.rmtree(store.home.store)
    assert (store.query_column(), query_file_directly(store)) == ([1], [1])


@requires_posix
@pytest.mark.slow
def test_ctrl_c_stops_a_query_with_no_traceback(store, create_shell):
    endless_query = "SELECT sum(hash(range)) FROM range(1_000_000_000_000)"
    restore_sigint = partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a shell's `&` turns it off
    options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": restore_sigint}
    with create_shell(store.home.path).start_process("sql", endless_query, **options) as query:
        try:
            while query.poll() is None and psutil.Process(query.pid).cpu_times().user < 2.5:
                time.sleep(0.1)
            query.send_signal(signal.SIGINT)
            assert query.communicate(timeout=120)[1].strip() == "Aborted!"
        finally:
            query.kill()


def test_corruption_found_by_query_triggers_rebuild(store, caplog):
    file = store.home.warehouse
    stat, content = file.stat(), bytearray(file.read_bytes())
    content[content.index(b"(all)")] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    try:
        store.query_column()
    except TastemapError:
        assert query_file_directly(store) == [1]
    assert store.query_column() == [1]


def test_truncated_artifact_is_reported_and_recomputed(store, caplog):
    (artifact,) = Manifest(store.home, "films").artifacts.values()
    (artifact.directory / "metrics.parquet").write_bytes(b"")
    store.publish_score(5.0, "books")
    assert store.query_column() == [5]
    assert "'films' have lost their files" in caplog.messages[0]
    store.publish_score(1.0)
    assert store.query_column() == [5, 1]


def test_old_results_survive_a_release_that_adds_a_column(store, monkeypatch):
    metrics = load_relations()["metrics"]
    statement = metrics.statement.replace("(\n", "(\n    spread DOUBLE,\n", 1)
    new_relation = replace(
        metrics, statement=statement, columns=metrics.columns | {"spread": "New."}
    )
    monkeypatch.setitem(load_relations(), "metrics", new_relation)
    assert store.query_column("SELECT [value, spread] FROM metrics") == [[1, None]]
    assert not store.home.kept.exists()


@requires_posix
@pytest.mark.parametrize("limit", [3_000, 60_000, 700_000], ids=["arrow", "sqlite", "duckdb"])
@pytest.mark.slow
def test_a_full_disk_gets_one_message_and_loses_nothing(store, create_shell, source, limit):
    import resource

    shell, previous = create_shell(store.home.path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, previous[1]))
    try:
        arguments = "--name new --methods bias --genres none --folds 1"
        message = shell.run_expecting_error("run", source, *arguments.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)
    assert message.endswith(f"Error: {DISK_FULL_MESSAGE}\n")
    assert "Traceback" not in message
    assert (query_file_directly(store), list_temp_paths(store.home)) == ([1], [])
    assert not store.home.settings.exists()


def test_full_disk_is_detected_in_cyclic_exception_chain():
    outer, inner = RuntimeError("step failed"), ValueError("bad")
    outer.__cause__, inner.__context__ = inner, outer
    assert not is_disk_full_error(outer)
    for cause in (
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        sqlite3.OperationalError("database or disk is full"),
    ):
        inner.__cause__ = cause
        assert is_disk_full_error(outer)


@pytest.mark.parametrize("arguments", [["missing.csv"], ["demo:2000", "--genres", "Polka"]])
@pytest.mark.slow
def test_rejected_first_run_leaves_no_directory(create_shell, tmp_path, arguments):
    create_shell(tmp_path / "new" / "home").run_expecting_error("run", *arguments)
    assert not list(tmp_path.iterdir())


def test_a_newer_format_is_refused_by_every_command_that_uses_the_home(store, create_shell):
    store.home.format_file.write_text("99\n")
    previous = {path: path.stat().st_mtime_ns for path in store.home.path.rglob("*")}
    commands = (
        "run, sql x, recommend --user 1, similar --user 1, ui, forget films, arrive, align demo"
    )
    for command in commands.split(","):
        assert "from a newer tastemap" in create_shell(store.home.path).run_expecting_error(
            *command.split()
        )
    assert previous == {path: path.stat().st_mtime_ns for path in store.home.path.rglob("*")}
    store.home.format_file.write_bytes(b"\xff")
    with pytest.raises(TastemapError, match="format-version is damaged"):
        Home.resolve(store.home.path)
