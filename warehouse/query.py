"""Reading the published warehouse."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import current_thread, main_thread
from types import FrameType

import duckdb

from tastemap.errors import TastemapError
from tastemap.warehouse.engine import Database, attach, connect, restrict_file_access
from tastemap.warehouse.errors import (
    CORRUPTION_PATTERN,
    DISK_FULL_MESSAGE,
    WarehouseRebuiltError,
    is_disk_full_error,
    warn,
)
from tastemap.warehouse.home import Home
from tastemap.warehouse.publishing.catalog import BuildStamp, hash_manifests
from tastemap.warehouse.publishing.snapshots import Snapshot, has_late_writes, is_lock_error
from tastemap.warehouse.store.manifest import Manifest


@contextmanager
def open_warehouse(home: Home) -> Iterator[Database]:
    """Yield a connection to the published warehouse that can write no file.

    A warehouse that is missing, damaged or out of date is rebuilt first.
    """
    manifests = Manifest.load_all(home)
    if not manifests and not home.warehouse.exists():
        raise TastemapError(f"There are no results in {home.path}. Start with `tastemap run`.")
    with ExitStack() as cleanup:
        database = None
        with suppress(duckdb.Error, FileNotFoundError):
            if not has_late_writes(home):
                candidate = _open_read_only(home, cleanup)
                if BuildStamp.read(candidate, "warehouse").state == hash_manifests(manifests):
                    database = candidate
        if database is None:
            cleanup.close()
            if (
                home.store.exists()
            ):  # a warehouse that was copied without its store is read as it is
                _rebuild_warehouse(home)
            database = _open_read_only(home, cleanup)
        try:
            with _interrupt_on_sigint(database):
                yield database
        except duckdb.Error as error:
            if not (CORRUPTION_PATTERN.search(str(error)) and home.store.exists()):
                raise
            cleanup.close()
            _rebuild_warehouse(home, force=True)
            raise WarehouseRebuiltError(
                "The warehouse was damaged, and has been rebuilt. Try again."
            ) from None


def format_query_error(error: duckdb.Error) -> str:
    if isinstance(error, duckdb.PermissionException) or "read-only mode" in str(error):
        return (
            f"{error}\ntastemap only reads the warehouse, and opens no other file. Write rows "
            "with `tastemap export`, or open warehouse.duckdb in DuckDB itself."
        )
    return DISK_FULL_MESSAGE if is_disk_full_error(error) else str(error)


@contextmanager
def _interrupt_on_sigint(database: Database) -> Iterator[None]:
    """On Ctrl-C, DuckDB waits for its running tasks but does not interrupt them."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if not callable(previous_handler) or current_thread() is not main_thread():
        yield
        return

    def interrupt_query(signal_number: int, frame: FrameType | None) -> None:
        database.interrupt()
        previous_handler(signal_number, frame)

    signal.signal(signal.SIGINT, interrupt_query)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _open_read_only(home: Home, cleanup: ExitStack) -> Database:
    snapshot = Snapshot.get_current(home)
    database = connect()
    needs_copy = snapshot.file != snapshot.opened_as or snapshot.has_writer_in_process()
    if not needs_copy:
        try:
            attach(database, snapshot.file, "warehouse", "READ_ONLY")
        except duckdb.Error as error:
            if not is_lock_error(error):
                raise
            needs_copy = True
    temp_directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="tastemap-")))
    if needs_copy:  # a writer's lock excludes every reader
        copy_path = temp_directory / "copy.duckdb"
        snapshot.copy(copy_path)
        attach(database, copy_path, "warehouse", "READ_ONLY")
    cleanup.enter_context(database).execute("USE warehouse")
    restrict_file_access(database, temp_directory / "spill")
    return database


def _rebuild_warehouse(home: Home, force: bool = False) -> None:
    from tastemap.warehouse.publishing.build import (
        sync_warehouse,
    )  # slow to import, and seldom needed

    try:
        sync_warehouse(home, force=force)
    except (OSError, duckdb.Error) as error:
        is_unwritable = isinstance(error, OSError) or is_disk_full_error(error)
        if force or not is_unwritable or not home.warehouse.exists():
            raise
        warn(f"These results may be out of date, as the warehouse cannot be rewritten: {error}")
