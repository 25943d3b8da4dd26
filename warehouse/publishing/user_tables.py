"""Copying user-made database objects to the next warehouse, or else keeping their file."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import duckdb

from tastemap.warehouse.engine import NEW_FILE_OPTIONS, Database, attach, connect
from tastemap.warehouse.errors import is_disk_full_error
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.catalog import Catalog, CatalogObject, drop_objects
from tastemap.warehouse.publishing.snapshots import Snapshot, SyncState

logger = logging.getLogger(__name__)


@dataclass
class UserObjects:
    """Works on copies of the files, so that it neither waits for a notebook nor blocks one."""

    home: Home
    temp_directory: Path
    sync_states: dict[Snapshot, SyncState] = field(default_factory=dict)
    conflicts: list[tuple[Path, str]] = field(default_factory=list)
    """Copies with objects that the next warehouse lacks, each with the reason."""

    def copy_into(self, database: Database, path: Path) -> None:
        """Attach `path` as `warehouse`, holding the user objects and nothing else."""
        current = Snapshot.get_current(self.home)
        self._keep_orphaned_logs(current)
        signature = current.get_signature()
        stamp = current.read_stamp_if_unmodified()
        catalog = None
        if stamp and not stamp.shared:
            self.sync_states[current] = SyncState(signature, {}, [])
        elif catalog := self._copy_snapshot(current, path):
            self._add_conflict(
                path, catalog.name_conflicts, "tastemap rewrites tables of that name"
            )
        if catalog and catalog.user_objects:
            attach(database, path, "warehouse")
            catalog.drop_all_except(database, "warehouse", catalog.user_objects)
            database.execute("CHECKPOINT warehouse")  # frees the dropped blocks for the new tables
        else:
            path.unlink(missing_ok=True)
            attach(database, path, "warehouse", NEW_FILE_OPTIONS)
        for snapshot in Snapshot.list_retired(self.home):
            self._merge_late_writes(database, snapshot)

    def keep_conflicts(self) -> None:
        for path, reason in self.conflicts:
            self._keep_files({"": path}, reason)

    def _merge_late_writes(self, database: Database, snapshot: Snapshot) -> None:
        """Three-way merge of a retired file into the warehouse, with its sync state as the base."""
        base = snapshot.sync_state
        assert base is not None
        path = self._create_temp_path()
        source = self._copy_snapshot(snapshot, path)
        if source is None:
            return
        target = Catalog.read(database, "warehouse")
        base_hashes = base.user_objects
        source_hashes = source.user_objects
        target_hashes = target.user_objects
        changed = {
            entry
            for entry in {*base_hashes, *source_hashes}
            if source_hashes.get(entry) not in (base_hashes.get(entry), target_hashes.get(entry))
        }
        mergeable = {
            entry for entry in changed if target_hashes.get(entry) == base_hashes.get(entry)
        }
        conflicting = (changed - mergeable) & set(source_hashes)
        conflicting |= set(source.name_conflicts) - set(base.name_conflicts)
        backup_path = self._duplicate_file(path)
        if mergeable and not _transfer_objects(database, path, mergeable, source, target):
            conflicting |= mergeable
        cause = "written to an earlier warehouse, and in conflict with this one"
        self._add_conflict(backup_path, conflicting, cause)

    def _copy_snapshot(self, snapshot: Snapshot, target: Path) -> Catalog | None:
        """Return None if the file is missing or damaged. Damaged files move to `kept/`."""
        if not snapshot.file.exists():
            return None
        signature = snapshot.copy(target)
        try:
            with connect() as database:
                attach(database, target, "copied")
                catalog = Catalog.read(database, "copied")
                database.execute("CHECKPOINT copied")
        except duckdb.Error as error:
            if is_disk_full_error(error) or isinstance(error, duckdb.OutOfMemoryException):
                raise
            for path in self.temp_directory.glob(f"{target.name}*"):
                path.unlink()
            name = f"the log of {snapshot.file.name}" if snapshot.logs else snapshot.file.name
            reason = f"DuckDB cannot read {name}, so the results were rebuilt without it"
            self._keep_files(snapshot.logs or {"": snapshot.file}, reason)
            return self._copy_snapshot(snapshot, target)
        self.sync_states[snapshot] = SyncState(
            signature, catalog.user_objects, catalog.name_conflicts
        )
        return catalog

    def _keep_orphaned_logs(self, current: Snapshot) -> None:
        """Move away a log whose database file is gone, as it would be replayed into the next."""
        snapshots = current, *Snapshot.list_retired(self.home)
        opened_paths = {snapshot.opened_as for snapshot in snapshots if snapshot.file.exists()}
        logs = Snapshot(self.home.warehouse, self.home.warehouse).logs
        if logs and self.home.warehouse not in opened_paths:
            self._keep_files(logs, "A write-ahead log of the warehouse had no database file")

    def _add_conflict(self, path: Path, entries: Iterable[CatalogObject], cause: str) -> None:
        if names := ", ".join(sorted(map(str, entries))):
            reason = f"Your version of {names} could not be carried over ({cause})"
            self.conflicts.append((self._duplicate_file(path), reason))

    def _create_temp_path(self) -> Path:
        return self.temp_directory / f"{uuid4().hex}.duckdb"

    def _duplicate_file(self, path: Path) -> Path:
        copy_path = self._create_temp_path()
        Snapshot(path, path).copy(copy_path)
        return copy_path

    def _keep_files(self, paths_by_suffix: dict[str, Path], reason: str) -> None:
        self.home.kept.mkdir(exist_ok=True)
        target = self.home.kept / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:4]}.duckdb"
        target.with_suffix(".txt").write_text(f"{reason}.\n", "utf-8")
        kept_paths = [path.rename(f"{target}{suffix}") for suffix, path in paths_by_suffix.items()]
        logger.warning("%s. The old file is kept as %s.", reason, kept_paths[0])


def _transfer_objects(
    database: Database, path: Path, entries: set[CatalogObject], source: Catalog, target: Catalog
) -> bool:
    """Replace `entries` of the warehouse with those in `path`, atomically. Return the success."""
    attach(database, path, "late")
    succeeded = True
    try:
        source.drop_all_except(database, "late", entries)
        database.execute("BEGIN")
        drop_objects(database, "warehouse", (entry for entry in target.entries if entry in entries))
        database.execute("COPY FROM DATABASE late TO warehouse; COMMIT")
    except duckdb.Error as error:
        if is_disk_full_error(error):
            raise
        with suppress(duckdb.TransactionException):
            database.execute("ROLLBACK")
        succeeded = False
    database.execute("DETACH late")
    return succeeded
