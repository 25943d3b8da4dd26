"""The warehouse's files: the current one, and retired ones that a writer had open at a swap.

A writer keeps its file descriptor through a swap, but finds its write-ahead log by the path that it
opened. So the old file gets a hard link in the store, and warehouse.duckdb temporarily becomes a
symbolic link. DuckDB follows that link, so the writer's log is never replayed into the new file.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import duckdb

from tastemap._utils.files import write_atomically, write_bytes
from tastemap.errors import TastemapError
from tastemap.warehouse.engine import attach, connect
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.catalog import BuildStamp, CatalogObject
from tastemap.warehouse.store.files import remove_path

LOG_SUFFIXES = ".wal", ".wal.checkpoint", ".wal.recovery"
SYNC_STATE_FILE = "seen.json"
MAX_COPY_ATTEMPTS = 50


@dataclass(frozen=True)
class SyncState:
    """The state of a file when its user objects were last copied to a new warehouse."""

    signature: list[int]
    user_objects: dict[CatalogObject, str]
    name_conflicts: list[CatalogObject]


@dataclass(frozen=True)
class Snapshot:
    file: Path
    opened_as: Path
    """The path that writers opened. The write-ahead logs are named after it."""
    sync_state: SyncState | None = field(default=None, compare=False)

    @classmethod
    def get_current(cls, home: Home) -> Snapshot:
        file = home.warehouse.resolve()
        # A copy of the home may have turned the link into a file. The logs are still not its own.
        has_foreign_logs = any(snapshot.opened_as == file for snapshot in cls.list_retired(home))
        return cls(file, home.snapshots / file.name if has_foreign_logs else file)

    @classmethod
    def list_retired(cls, home: Home) -> list[Snapshot]:
        snapshots = []
        for path in sorted(home.snapshots.glob(f"[!.]*/{SYNC_STATE_FILE}")):
            file = path.with_name(home.warehouse.name)
            with suppress(FileNotFoundError):  # readers call this without a lock
                if home.warehouse.exists() and file.samefile(home.warehouse):
                    continue
                content = json.loads(path.read_bytes())
                sync_state = SyncState(
                    content["signature"],
                    {CatalogObject(*entry): checksum for entry, checksum in content["users"]},
                    [CatalogObject(*entry) for entry in content["clashes"]],
                )
                opened_as = home.warehouse if content["in_place"] else file
                snapshots.append(cls(file, opened_as, sync_state))
        return snapshots

    @property
    def logs(self) -> dict[str, Path]:
        """The write-ahead logs that exist, by suffix."""
        paths = {suffix: Path(f"{self.opened_as}{suffix}") for suffix in LOG_SUFFIXES}
        return {suffix: path for suffix, path in paths.items() if path.exists()}

    def get_signature(self) -> list[int]:
        """Return the size and modification time of the file and of each log."""
        signature: list[int] = []
        for path in (self.file, *self.logs.values()):
            with suppress(FileNotFoundError):
                signature += path.stat().st_size, path.stat().st_mtime_ns
        return signature

    @contextmanager
    def block_writers(self) -> Iterator[bool]:
        """Yield whether a writer has the file open. If none has, none can open it in the block."""
        if self.has_writer_in_process():
            yield True
            return
        with connect() as database:
            try:
                attach(database, self.file, "guard", "READ_ONLY")
                has_writer = False
            except duckdb.Error as error:
                has_writer = is_lock_error(error)
            if os.name == "nt":  # Windows cannot replace an open file
                database.close()
            yield has_writer

    def read_stamp_if_unmodified(self) -> BuildStamp | None:
        """Return the build stamp, or None if the file was written to or has a writer."""
        if self.file.exists() and not self.logs and not self.has_writer_in_process():
            with suppress(duckdb.Error), connect() as database:
                attach(database, self.file, "warehouse", "READ_ONLY")
                stamp = BuildStamp.read(database, "warehouse")
                return stamp if stamp.modified == self.file.stat().st_mtime else None
        return None

    def has_writer(self) -> bool:
        with self.block_writers() as has_writer:
            return has_writer

    def has_writer_in_process(self) -> bool:
        """Check the open file descriptors, since a process cannot see its own POSIX locks."""
        if os.name == "nt" or not self.file.exists():
            return False
        import fcntl

        for descriptor in (int(path.name) for path in Path("/dev/fd").iterdir()):
            with suppress(OSError):
                is_same_file = os.path.samestat(os.fstat(descriptor), self.file.stat())
                if is_same_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR:
                    return True
        return False

    def copy(self, target: Path) -> list[int]:
        """Make a crash-consistent copy of the file and its logs, and return their signature."""
        for _ in range(MAX_COPY_ATTEMPTS):
            signature = self.get_signature()
            shutil.copyfile(self.file, target)
            for suffix in LOG_SUFFIXES:
                Path(f"{target}{suffix}").unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{self.opened_as}{suffix}", f"{target}{suffix}")
            # Only the file must be unchanged: a log is append-only, and any prefix is valid.
            if self.get_signature()[:2] == signature[:2]:
                return signature
        raise TastemapError(f"Another program keeps writing to {self.file}. Try when it is done.")

    def apply_log(self) -> None:
        """Apply a dead writer's log to the file, unless another connection has the file open."""
        if self.logs and self.file == self.opened_as and not self.has_writer_in_process():
            with suppress(duckdb.Error), connect() as database:
                attach(database, self.file, "logged")
                database.execute("CHECKPOINT logged")

    def save_for_merge(self, home: Home, sync_state: SyncState) -> None:
        """Keep the file in the store, so that its writer's later changes can be merged."""
        directory = self.file.parent
        if directory.parent != home.snapshots:
            directory = _create_snapshot_directory(home)
            (directory / home.warehouse.name).hardlink_to(self.file)
        content = {
            "signature": sync_state.signature,
            "users": list(sync_state.user_objects.items()),
            "clashes": sync_state.name_conflicts,
            "in_place": self.opened_as == home.warehouse,
        }
        write_bytes(directory / SYNC_STATE_FILE, json.dumps(content).encode())

    def delete(self) -> None:
        """Delete a retired file. The logs go last, because the file is incomplete without them."""
        logs = self.logs
        remove_path(self.file.parent)
        for log in logs.values():
            log.unlink(missing_ok=True)


def is_lock_error(error: duckdb.Error) -> bool:
    return "Could not set lock" in str(error) or "already open in" in str(error)


def has_late_writes(home: Home) -> bool:
    """Return whether a retired file has been written to or closed since the last swap."""
    retired = Snapshot.list_retired(home)
    if not retired:
        return home.warehouse.is_symlink() and not Snapshot.get_current(home).has_writer()
    was_written = any(
        snapshot.sync_state and snapshot.get_signature() != snapshot.sync_state.signature
        for snapshot in retired
    )
    return was_written or not all(snapshot.has_writer() for snapshot in retired)


def replace_warehouse(home: Home, temp_path: Path, use_symlink: bool) -> None:
    if not use_symlink:
        temp_path.replace(home.warehouse)
        return
    file = temp_path.rename(_create_snapshot_directory(home) / home.warehouse.name)
    with write_atomically(home.warehouse) as link:
        link.symlink_to(file.relative_to(home.path))


def delete_unused(home: Home) -> None:
    """Delete the snapshot directories that are neither current nor retired."""
    snapshots = Snapshot.get_current(home), *Snapshot.list_retired(home)
    for directory in set(home.snapshots.glob("*")) - {
        snapshot.file.parent for snapshot in snapshots
    }:
        remove_path(directory)


def _create_snapshot_directory(home: Home) -> Path:
    directory = home.snapshots / uuid4().hex
    directory.mkdir(parents=True)
    return directory
