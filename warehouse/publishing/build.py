"""Building a new warehouse file and swapping it in. Open connections keep their snapshot."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from tastemap._utils.files import TEMP_PREFIX
from tastemap._utils.sql import quote_literal
from tastemap.warehouse.database import add_comments, load_tables
from tastemap.warehouse.engine import NEW_FILE_OPTIONS, Database, attach, connect
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing import snapshots
from tastemap.warehouse.publishing.catalog import BuildStamp, hash_manifests
from tastemap.warehouse.publishing.reports import sync_reports
from tastemap.warehouse.publishing.snapshots import Snapshot, SyncState
from tastemap.warehouse.publishing.user_tables import UserObjects
from tastemap.warehouse.schema import load_relations
from tastemap.warehouse.store.files import remove_path, remove_temporary_paths
from tastemap.warehouse.store.locks import get_publishing_lock
from tastemap.warehouse.store.manifest import Manifest

logger = logging.getLogger(__name__)


def publish_manifest(
    manifest: Manifest,
    inputs: Mapping[str, Any],
    write_settings: Callable[[], None] = lambda: None,
    erase: bool = False,
) -> None:
    """Commit `manifest`, and update the warehouse and the reports.

    The new warehouse is built first, so that nothing changes if that fails. Unfinished work that
    matches `inputs` is kept. With `erase`, it is deleted, as are the staged results and the free
    blocks of the warehouse file.
    """
    home = manifest.home
    with get_publishing_lock(home):
        by_name = {other.dataset: other for other in (*Manifest.load_all(home), manifest)}
        manifests = [by_name[name] for name in sorted(by_name)]
        with _rebuild_warehouse(home, manifests, force=erase, compact=erase):
            write_settings()
            if erase:
                manifest.discard_staged()
            manifest.commit()
            sync_reports(home, manifests, [manifest.dataset])
        manifest.delete_unreferenced(None if erase else inputs)


def sync_warehouse(home: Home, force: bool = False, erase: bool = False) -> None:
    """Rebuild warehouse.duckdb if it does not match the committed manifests."""
    with get_publishing_lock(home):
        manifests = Manifest.load_all(home)
        with _rebuild_warehouse(home, manifests, force=force or erase, compact=erase):
            sync_reports(home, manifests)


@contextmanager
def _rebuild_warehouse(
    home: Home, manifests: list[Manifest], force: bool, compact: bool
) -> Iterator[None]:
    """Build the warehouse of `manifests` before the block, and swap it in afterwards."""
    for directory in (home.path, home.store, home.path / "reports"):
        remove_temporary_paths(directory)
    snapshots.delete_unused(home)
    if not force and _is_up_to_date(home, manifests):
        yield
        return
    temp_directory = home.store / f"{TEMP_PREFIX}{uuid4().hex}"
    temp_path = temp_directory / home.warehouse.name
    user_objects = UserObjects(home, temp_directory)
    try:
        temp_directory.mkdir()
        Snapshot.get_current(home).apply_log()
        _build_file(temp_path, manifests, user_objects, compact)
        yield
        user_objects.keep_conflicts()
        _swap_file(home, temp_path, user_objects.sync_states)
    finally:
        remove_path(temp_directory)
    for manifest in manifests:
        if not all(artifact.is_complete for artifact in manifest.artifacts.values()):
            logger.warning(
                "Some results of %r have lost their files. Run it again.", manifest.dataset
            )


def _is_up_to_date(home: Home, manifests: list[Manifest]) -> bool:
    if snapshots.has_late_writes(home):
        return False
    stamp = Snapshot.get_current(home).read_stamp_if_unmodified()
    return stamp is not None and stamp.state == hash_manifests(manifests)


def _build_file(
    path: Path, manifests: list[Manifest], user_objects: UserObjects, compact: bool
) -> None:
    # An even second in the past, which every file system can store exactly.
    modified_time = int(time.time()) // 2 * 2 - 2
    with connect(memory_fraction=0.3) as database:  # the run still holds its ratings in memory
        database.execute(f"SET temp_directory = {quote_literal(str(path.with_name('spill')))}")
        user_objects.copy_into(database, path)
        if compact:
            _compact_file(database, path)
        database.execute("USE warehouse.main; BEGIN")
        load_tables(database, manifests, load_relations())
        add_comments(database)
        BuildStamp.write(database, "warehouse", hash_manifests(manifests), modified_time)
        database.execute("COMMIT; CHECKPOINT")
    os.utime(path, (modified_time, modified_time))


def _compact_file(database: Database, path: Path) -> None:
    """Rewrite `path`, a copy of the old warehouse whose dropped rows remain in free blocks."""
    compact_path = path.with_name("compact.duckdb")
    attach(database, compact_path, "compact", NEW_FILE_OPTIONS)
    database.execute("COPY FROM DATABASE warehouse TO compact; DETACH warehouse; DETACH compact")
    attach(database, compact_path.replace(path), "warehouse")


def _swap_file(home: Home, temp_path: Path, sync_states: Mapping[Snapshot, SyncState]) -> None:
    """Swap in `temp_path`. Files with a writer, or changed since they were copied, are retired."""

    def has_changed(snapshot: Snapshot) -> bool:
        return snapshot.get_signature() != sync_states[snapshot].signature

    current = Snapshot.get_current(home)
    retired = Snapshot.list_retired(home)
    in_use = [snapshot for snapshot in retired if snapshot.has_writer() or has_changed(snapshot)]
    with current.block_writers() as has_writer:
        must_retire = current in sync_states and (
            has_writer or has_changed(current) or bool(current.logs)
        )
        if must_retire:
            current.save_for_merge(home, sync_states[current])
        has_logs = bool(Snapshot(home.warehouse, home.warehouse).logs)
        snapshots.replace_warehouse(home, temp_path, must_retire or has_logs or bool(in_use))
    for snapshot in retired:
        if snapshot in in_use:
            snapshot.save_for_merge(home, sync_states[snapshot])
        else:
            snapshot.delete()
    snapshots.delete_unused(home)
