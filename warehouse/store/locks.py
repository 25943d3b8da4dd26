"""File locks, which the operating system releases when their holder dies."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from tastemap.errors import TastemapError
from tastemap.warehouse.home import Home, to_directory_name
from tastemap.warehouse.store.files import remove_path

logger = logging.getLogger(__name__)

IS_WINDOWS = os.name == "nt"
INPUT_ARTIFACT_COUNT = 2
"""The number of artifacts that reading a source writes, before any work that is worth keeping."""


@contextmanager
def hold_dataset_lock(home: Home, dataset: str) -> Iterator[None]:
    """Hold the reentrant lock that lets one run at a time work on `dataset`.

    A new data set that was only read is removed on exit, and so is a home that was created for it.
    """
    created_directories = [path for path in (home.path, *home.path.parents) if not path.exists()]
    lock = _get_dataset_lock(home, dataset)
    directory = home.store / to_directory_name(dataset)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        logger.info("Waiting for another run on %r to finish.", dataset)
        lock.acquire()
    is_new = not directory.exists()
    try:
        yield
    finally:
        is_outermost = lock.lock_counter == 1
        if is_outermost and is_new and len(list(directory.glob("*"))) <= INPUT_ARTIFACT_COUNT:
            with suppress(OSError):
                remove_path(directory)
        if is_outermost and not directory.exists():
            release_and_remove(lock)
            with suppress(OSError):
                _remove_empty_home(home, created_directories)
        else:
            lock.release()


def is_dataset_locked(home: Home, dataset: str) -> bool:
    """Return whether another live run holds the lock of `dataset`."""
    try:
        with _get_dataset_lock(home, dataset).acquire(timeout=0):
            return False
    except Timeout:
        return True


def get_publishing_lock(home: Home) -> BaseFileLock:
    """Return the lock for changing manifests, deleting artifacts and writing the home's files."""
    return get_lock(home, "publishing")


def acquire_server_lock(home: Home) -> AbstractContextManager[object]:
    """Refuse a second Dagster daemon, which would launch every scheduled run again."""
    try:
        return get_lock(home, "server").acquire(timeout=0)
    except Timeout:
        raise TastemapError(f"`tastemap ui` is already running on {home.path}.") from None


def get_lock(home: Home, name: str) -> BaseFileLock:
    return FileLock(home.create().locks / f"{name}.lock", is_singleton=True)


@contextmanager
def hold_temporary_lock(home: Home, name: str) -> Iterator[None]:
    """Hold a lock whose file remains afterwards only if the holder is killed."""
    lock = get_lock(home, name)
    lock.acquire()
    try:
        yield
    finally:
        release_and_remove(lock)


def release_and_remove(lock: BaseFileLock) -> None:
    """Release `lock` once, and delete its file if that was the outermost acquisition.

    On POSIX the file is deleted first, or the next holder would lock a file that is about to be
    unlinked. Windows cannot delete an open file, so there it is safe to try after the release.
    """
    path = Path(lock.lock_file)
    is_outermost = lock.lock_counter == 1
    if is_outermost and not IS_WINDOWS:
        with suppress(OSError):
            path.unlink()
    lock.release()
    if is_outermost and IS_WINDOWS:
        with suppress(OSError):
            path.unlink()


def _get_dataset_lock(home: Home, dataset: str) -> BaseFileLock:
    return get_lock(home, f"dataset-{to_directory_name(dataset)}")


def _remove_empty_home(home: Home, created_directories: list[Path]) -> None:
    """Raises OSError at the first directory that is not empty."""
    other_names = {path.name for path in home.path.iterdir()} - {
        home.format_file.name,
        home.store.name,
    }
    if other_names and created_directories:
        return
    home.locks.rmdir()
    home.store.rmdir()
    home.format_file.unlink()
    for directory in created_directories:
        directory.rmdir()
