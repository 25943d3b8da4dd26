"""The home's own Dagster instance.

Dagster has no public call to fail a killed run, or to give an in-process run a code location.
`fail_killed_runs` and `set_origin` use undocumented ones, and only on this instance.
"""

import json
import re
import time
from contextlib import AbstractContextManager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from uuid import uuid4

import dagster as dg
import yaml
from filelock import Timeout
from sqlalchemy import make_url
from sqlalchemy.exc import DatabaseError

from tastemap._utils.files import TEMP_PREFIX, write_bytes
from tastemap.errors import TastemapError
from tastemap.warehouse.errors import is_disk_full_error
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.artifacts import hash_json
from tastemap.warehouse.store.files import remove_temporary_paths
from tastemap.warehouse.store.locks import get_lock, hold_temporary_lock, release_and_remove

CONFIG_TEMPLATE = Path(__file__).with_name("dagster.yaml")
STORAGE_DIRECTORIES = "history", "schedules"
ALLOWED_MODULE_PATTERN = re.compile(r"(dagster|tastemap)(\.\w+)*")
LOCATION_NAME = "tastemap"
DATASET_TAG = "tastemap/dataset"
START_TIMEOUT_SECONDS = 3600
"""The time that a launched run may take to acquire its lock."""
Status = dg.DagsterRunStatus
PENDING_STATUSES = [Status.QUEUED, Status.NOT_STARTED, Status.STARTING]


def get_home_tags(home: Home) -> dict[str, str]:
    """Return the tags of every run of this home's jobs."""
    return {"tastemap/home": hash_json(str(home.path))[:8]}


def hold_run_lock(home: Home, run_id: str) -> AbstractContextManager[None]:
    """A lock file that no process holds belongs to a killed run."""
    return hold_temporary_lock(home, f"run-{run_id}")


def open_instance(home: Home) -> dg.DagsterInstance:
    # Dagster puts the path into a URL unescaped, and would write to another directory.
    if make_url(f"sqlite:///{home.path}").database != str(home.path):
        raise TastemapError(
            f"Dagster cannot work in {home.path}: use a home whose path has no ? or %."
        )
    config_path = home.dagster / CONFIG_TEMPLATE.name
    with get_lock(home, "dagster"):
        home.dagster.mkdir(exist_ok=True)
        try:
            if not config_path.exists():
                write_bytes(config_path, CONFIG_TEMPLATE.read_bytes())
            _create_storage(home)
        finally:
            remove_temporary_paths(home.dagster)
    _check_modules(config_path)
    try:
        instance = _load_instance(home.dagster)
        fail_killed_runs(home, instance)
    except DatabaseError as error:
        if is_disk_full_error(error):
            raise
        raise TastemapError(
            f"Dagster cannot read its records ({error.orig}). If this recurs, delete "
            f"{home.dagster}: it holds the history of runs, and no results."
        ) from None
    return instance


def fail_killed_runs(home: Home, instance: dg.DagsterInstance) -> None:
    """`instance` must be the home's: elsewhere, a run without a lock may be on another host."""
    killed_ids = []
    for path in home.locks.glob("run-*.lock"):
        lock = get_lock(home, path.stem)
        with suppress(Timeout):
            lock.acquire(timeout=0)
            if lock.lock_counter == 1:
                killed_ids.append(path.stem.removeprefix("run-"))
            release_and_remove(lock)
    statuses = [Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
    for record in instance.get_run_records(dg.RunsFilter(statuses=statuses)):
        run = record.dagster_run
        is_overdue = time.time() - record.update_timestamp.timestamp() > START_TIMEOUT_SECONDS
        is_own = get_home_tags(home).items() <= run.tags.items()
        has_lock = (home.locks / f"run-{run.run_id}.lock").exists()
        if run.run_id in killed_ids or (is_own and is_overdue and not has_lock):
            instance.report_run_failed(run, "The process of this run was killed.")


def set_origin(instance: dg.DagsterInstance, job_name: str) -> None:
    """Record the next run under the UI's code location, which the Re-execute button needs."""
    if "remote_job_origin" not in signature(instance.create_run_for_job).parameters:
        return
    # Every release reads this serialized form.
    location = {"__class__": "RegisteredRepositoryLocationOrigin", "location_name": LOCATION_NAME}
    repository = {
        "__class__": "ExternalRepositoryOrigin",
        "repository_location_origin": location,
        "repository_name": "__repository__",
    }
    serialized = {
        "__class__": "ExternalPipelineOrigin",
        "external_repository_origin": repository,
        "pipeline_name": job_name,
    }
    origin = dg.deserialize_value(json.dumps(serialized))
    create_run = partial(instance.create_run_for_job, remote_job_origin=origin)  # type: ignore[arg-type]
    instance.create_run_for_job = create_run  # type: ignore[method-assign]


def _check_modules(config_path: Path) -> None:
    """Dagster imports any module that its config names, and a home may come from someone else."""
    sections = [yaml.safe_load(config_path.read_bytes())]
    for section in sections:
        if isinstance(section, dict):
            sections += section.values()
            if "module" in section and not ALLOWED_MODULE_PATTERN.fullmatch(str(section["module"])):
                raise TastemapError(
                    f"{config_path} names the module {section['module']}, and tastemap imports no "
                    "code that a home names. Delete the file, or use your own Dagster instance."
                )


def _create_storage(home: Home) -> None:
    """Create the databases atomically, since Dagster cannot open one that lacks some tables."""
    missing = [name for name in STORAGE_DIRECTORIES if not (home.dagster / name).exists()]
    if missing:
        temp_directory = home.dagster / f"{TEMP_PREFIX}{uuid4().hex}"
        temp_directory.mkdir()
        CONFIG_TEMPLATE.copy_into(temp_directory)
        _load_instance(temp_directory).dispose()
        for name in missing:
            (temp_directory / name).rename(home.dagster / name)


def _load_instance(directory: Path) -> dg.DagsterInstance:
    instance = dg.DagsterInstance.from_config(str(directory))
    _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage  # all are lazy
    return instance
