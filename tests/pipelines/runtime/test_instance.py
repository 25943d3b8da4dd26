"""The home's Dagster instance: its creation, and its killed runs."""

from pathlib import Path
from uuid import uuid4

import dagster as dg
import pytest
import yaml

from tastemap.errors import TastemapError
from tastemap.pipelines.runtime import instance as instance_module
from tastemap.pipelines.runtime.instance import (
    CONFIG_TEMPLATE,
    fail_killed_runs,
    get_home_tags,
    hold_run_lock,
    open_instance,
)
from tastemap.warehouse.home import Home
from tastemap.warehouse.store import locks


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def add_started_run(instance, tags=None):
    run = dg.DagsterRun("study", str(uuid4()), status=dg.DagsterRunStatus.STARTED, tags=tags)
    return instance.add_run(run).run_id


def get_failed_ids(instance):
    return {run.run_id for run in instance.get_runs() if run.is_failure}


def test_interrupted_creation_is_repeated(home, monkeypatch):
    def create_partially(directory):
        (directory / "history").mkdir()
        (directory / "history" / "runs.db").write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(instance_module, "_load_instance", create_partially)
        patch.setattr(instance_module, "remove_temporary_paths", lambda _: None)  # as after kill -9
        with pytest.raises(KeyboardInterrupt):
            open_instance(home)
    with open_instance(home) as instance:
        assert instance.get_runs() == []
    assert not list(home.path.rglob(".draft-*"))


def test_corrupt_database_gets_a_clear_error(home):
    open_instance(home).dispose()
    (home.dagster / "history" / "runs.db").write_bytes(b"damaged" * 100)
    with pytest.raises(TastemapError, match="holds the history of runs, and no results"):
        open_instance(home)


def test_path_that_dagster_would_misread_is_refused(tmp_path):
    with pytest.raises(TastemapError, match="Dagster cannot work in"):
        open_instance(Home(tmp_path / "why? not"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "launcher", [None, {"module": "tastemap.pipelines.runtime.launcher", "class": "Launcher"}]
)
def test_config_of_format_1_or_2_opens(home, launcher):
    config = yaml.safe_load(CONFIG_TEMPLATE.read_text()) | {"run_launcher": launcher}
    home.dagster.mkdir()
    text = yaml.safe_dump({key: value for key, value in config.items() if value})
    (home.dagster / "dagster.yaml").write_text(text)
    with open_instance(home) as instance:
        assert isinstance(instance.run_launcher, dg.DefaultRunLauncher)


def test_killed_run_is_failed_but_not_a_live_or_unrelated_one(home, monkeypatch):
    with open_instance(home) as instance:
        killed, live, starting = (add_started_run(instance, get_home_tags(home)) for _ in range(3))
        add_started_run(instance)
        with hold_run_lock(home, live):
            (home.locks / f"run-{killed}.lock").touch()
            fail_killed_runs(home, instance)
            assert get_failed_ids(instance) == {killed}
            monkeypatch.setattr(instance_module, "START_TIMEOUT_SECONDS", -1)
            fail_killed_runs(home, instance)
            assert get_failed_ids(instance) == {killed, starting}
    assert not list(home.locks.glob("run-*"))


def test_lock_file_is_not_deleted_while_held_on_windows(home, monkeypatch):
    def unlink_if_released(path, missing_ok=False, unlink=Path.unlink):
        assert not locks.get_lock(home, path.stem).is_locked
        unlink(path, missing_ok)

    with open_instance(home) as instance:
        monkeypatch.setattr(locks, "IS_WINDOWS", True)
        monkeypatch.setattr(Path, "unlink", unlink_if_released)
        with hold_run_lock(home, "live"):
            (home.locks / "run-killed.lock").touch()
            fail_killed_runs(home, instance)
    assert not list(home.locks.glob("run-*"))


def test_checkout_has_a_copy_of_the_config_template():
    path = Path(__file__).parents[3] / CONFIG_TEMPLATE.name
    assert not path.is_symlink()
    assert path.read_text() == CONFIG_TEMPLATE.read_text()
