"""Limit BLAS to one thread, for small matrices and for work that is already parallel.

There NumPy's and SciPy's two thread pools contend for the cores, and a QR decomposition of a few
columns can take a hundred times as long.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = Lock()
_active_limit = ExitStack()
_reference_count = 0


@cache
def _find_pools(is_scipy_loaded: bool) -> Any:
    """Only loaded libraries are found, so the cache is keyed on whether SciPy's BLAS is loaded."""
    return ThreadpoolController().select(user_api="blas")


def cap_blas_threads(limit: int) -> None:
    """Lower the thread count to `limit`. BLAS itself ignores a container's CPU quota."""
    import scipy.linalg  # noqa: F401

    for pool in _find_pools(True).lib_controllers:
        pool.set_num_threads(min(pool.num_threads, limit))


@contextmanager
def limit_blas_to_one_thread() -> Iterator[None]:
    """Also a decorator. The limit is process-wide, so it is reference-counted."""
    global _reference_count
    with _lock:
        if not _reference_count:
            _active_limit.enter_context(_find_pools("scipy.linalg" in sys.modules).limit(limits=1))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _active_limit.close()
