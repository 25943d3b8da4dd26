"""Completing an erasure, which includes the run history in the home's own Dagster instance."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import dagster as dg

from tastemap.assets.context.study import Study
from tastemap.assets.erasure import purge_erased_users
from tastemap.assets.graph import ASSETS
from tastemap.pipelines.partitions import parse_partition_keys
from tastemap.pipelines.runtime.instance import DATASET_TAG, open_instance
from tastemap.ratings.io.sources.locations import derive_dataset_name
from tastemap.warehouse.erasure.users import ErasedUsers, clear_pending_users
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.locks import get_lock, hold_dataset_lock
from tastemap.warehouse.store.manifest import list_datasets

JOBS = "study", "add_dataset", "arrive", "inbox", "refresh_status"
PARTITION_TAGS = (
    "dagster/partition",
    "dagster/asset_partition_range_start",
    "dagster/asset_partition_range_end",
)
ASSET_NAMES = {"inputs", "warehouse", "database_export", *(asset.family for asset in ASSETS)}


@contextmanager
def lock_dataset(home: Home, dataset: str) -> Iterator[None]:
    """Take the data set's lock and finish any interrupted erasure. Every writer starts here."""
    with hold_dataset_lock(home, dataset):
        finish_erasure(home, dataset)
        yield


def finish_erasure(home: Home, dataset: str) -> None:
    """Remove the data of the pending erased users, if any. The caller holds the data set's lock."""
    if not ErasedUsers.load(home, dataset).pending_ids or dataset not in list_datasets(home):
        return
    purge_erased_users(Study.load_published(home, dataset))
    delete_run_history(home, dataset)
    clear_pending_users(home, dataset)


def delete_run_history(home: Home, dataset: str) -> None:
    """Delete every finished run that may have processed `dataset`, and wipe tastemap's assets."""
    if not home.dagster.exists():
        return
    with open_instance(home) as instance, get_lock(home, "status"):
        runs = [record.dagster_run for record in instance.get_run_records()]
        run_ids = [run.run_id for run in runs if run.is_finished and _may_involve(run, dataset)]
        for run_id in run_ids:
            instance.delete_run(run_id)
        instance.wipe_assets(list(filter(_is_tastemap_asset, instance.get_asset_keys())))
    # SQLite keeps deleted rows in free pages and in the write-ahead log until a VACUUM. Dagster
    # also keeps the database of a deleted run, which may date from an interrupted call.
    kept_run_ids = {run.run_id for run in runs}.difference(run_ids)
    for path in (home.dagster / "history").rglob("*.db"):
        if path.stem not in kept_run_ids:
            with closing(sqlite3.connect(path, timeout=60)) as database:
                database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


def _may_involve(run: dg.DagsterRun, dataset: str) -> bool:
    """Whether `run` is tastemap's, and is not known to cover exactly one other data set."""
    if run.job_name not in JOBS and not any(map(_is_tastemap_asset, run.asset_selection or ())):
        return False
    if DATASET_TAG in run.tags:
        return run.tags[DATASET_TAG] == dataset
    keys = [run.tags[tag] for tag in PARTITION_TAGS if run.tags.get(tag, "").count("/") == 1]
    names = {*parse_partition_keys(keys), *_get_configured_datasets(run)}
    return len(names) != 1 or dataset in names


def _get_configured_datasets(run: dg.DagsterRun) -> set[str]:
    """Return the data set that a Launchpad run names in its config, if any."""
    ops: Any = run.run_config.get("ops", {})
    config = ops.get(f"run_{run.job_name}", {}).get("config", {})
    source = config.get("source")
    name = config.get("dataset") or config.get("name") or (source and derive_dataset_name(source))
    return {name} if name else set()


def _is_tastemap_asset(key: dg.AssetKey) -> bool:
    return key.path[0] in ASSET_NAMES and len(key.path) == 1 + (key.path[0] == "embeddings")
