"""A thread pool for short tasks that mostly hold the GIL."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

THREAD_COUNT = 4
LOCK_TIMEOUT_SECONDS = 0.05


class SerializingExecutor(ThreadPoolExecutor):
    """Runs one task at a time, unless a task has waited for `LOCK_TIMEOUT_SECONDS`.

    Concurrent tasks would pass the GIL back and forth at each NumPy call, which costs more than
    it gains. The timeout keeps a slow task from blocking the others.
    """

    def __init__(self) -> None:
        super().__init__(THREAD_COUNT)
        self._task_lock = Lock()

    def submit[**P, R](self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        def run_task() -> R:
            is_acquired = self._task_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
            try:
                return fn(*args, **kwargs)
            finally:
                if is_acquired:
                    self._task_lock.release()

        return super().submit(run_task)
