"""Running a step's tasks on this machine: in worker processes, or in this one with every core."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from tastemap._utils.blas import cap_blas_threads
from tastemap._utils.memory import get_memory_limit
from tastemap._utils.parallel import get_thread_count
from tastemap.errors import TastemapError
from tastemap.pipelines.compute import worker

MIN_POOL_WORK = 500_000
"""The task count times the rating count above which workers repay their start-up time."""
MAX_POOL_RATINGS = 2_000_000
"""Above this, one task at a time uses every core, so that memory is not multiplied."""
WORKER_BASE_BYTES = 1e9
WORKER_BYTES_PER_RATING = 1_000
THREADED_LIBRARIES = "OMP", "OPENBLAS", "MKL", "NUMBA"


class LocalCompute:
    def __init__(self, stack: ExitStack, max_workers: int = 0) -> None:
        self.stack = stack
        self.max_workers = max_workers or get_thread_count()
        self.pool: Any = None
        self.data_files: dict[int, tuple[object, Path]] = {}
        cap_blas_threads(get_thread_count())

    def map[D, T, R](
        self, work: Callable[[D, T], R], data: D, tasks: Sequence[T]
    ) -> Iterator[tuple[int, R]]:
        rating_count = len(data)  # type: ignore[arg-type]
        worker_bytes = WORKER_BASE_BYTES + WORKER_BYTES_PER_RATING * rating_count
        worker_count = min(self.max_workers, int(get_memory_limit() / worker_bytes))
        is_small = self.pool is None and len(tasks) * rating_count < MIN_POOL_WORK
        if min(worker_count, len(tasks)) < 2 or is_small or rating_count > MAX_POOL_RATINGS:
            yield from enumerate(work(data, task) for task in tasks)
            return
        if self.pool is None:
            self._start_pool(worker_count)
        if id(data) not in self.data_files:
            self.data_files[id(data)] = data, self.directory / str(len(self.data_files))
            self.data_files[id(data)][1].write_bytes(pickle.dumps(data))
        path = self.data_files[id(data)][1]
        try:
            futures = {
                self.pool.submit(worker.run_task, work, path, task): index
                for index, task in enumerate(tasks)
            }
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
        except BrokenProcessPool:
            raise TastemapError(
                "A worker process was killed, most likely for lack of memory. Finished work is "
                "kept: run again, with `workers = 1` in tastemap.toml if it recurs."
            ) from None

    def _start_pool(self, worker_count: int) -> None:
        """The workers divide the cores and the memory equally."""
        self.directory = Path(self.stack.enter_context(TemporaryDirectory(prefix="tastemap-")))
        thread_count = max(get_thread_count() // worker_count, 1)
        env = {f"{name}_NUM_THREADS": str(thread_count) for name in THREADED_LIBRARIES}
        env["TASTEMAP_MEMORY_GB"] = str(get_memory_limit() / worker_count / 1e9)
        # Workers cache submatrices between tasks, which loky would treat as a leak.
        env["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(get_memory_limit())
        arguments = os.getpid(), self.directory
        self.pool = ProcessPoolExecutor(
            worker_count, env=env, initializer=worker.initialize_worker, initargs=arguments
        )
        self.stack.callback(self.pool.shutdown, kill_workers=True)
