"""The entry points of a local worker process."""

import os
import pickle
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil


def initialize_worker(parent_pid: int, temp_directory: Path) -> None:
    """Leave Ctrl-C to the parent, and clean up and exit if the parent is killed."""

    def exit_with_parent() -> None:
        wait_for_exit(parent_pid)
        shutil.rmtree(temp_directory, ignore_errors=True)
        os._exit(1)

    # UMAP's progress bar would make a system-wide lock, which a killed worker leaves behind.
    with suppress(ImportError):
        from tqdm import tqdm

        tqdm.set_lock(threading.RLock())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def wait_for_exit(pid: int) -> None:
    """`os.getppid` cannot be used: on Windows it still returns a dead parent's id."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)


def run_task[T, R](work: Callable[[Any, T], R], data_path: Path, task: T) -> R:
    return work(_load_data(data_path), task)


@lru_cache(1)
def _load_data(data_path: Path) -> Any:
    """The parent wrote the file, in a directory that only this user can access."""
    return pickle.loads(data_path.read_bytes())
