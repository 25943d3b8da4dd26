"""Compiled kernels, and the threads that run them over blocks of rows."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.progress import track

BLOCK_CELLS = 4_000_000
"""The maximum size of one block of a users-by-items or users-by-users matrix."""


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with Numba, without the GIL and cached on disk. NaN and infinity are preserved."""
    import numba

    flags = {"reassoc", "contract", "nsz", "arcp"}
    njit = partial(numba.njit, function, nogil=True, fastmath=flags, error_model="numpy")
    # Numba names cache files after __qualname__, and only checks the function's own source file.
    qualified_name = function.__qualname__
    if dependencies := sorted(_collect_dependencies(function.__globals__, set())):
        function.__qualname__ += "_" + hashlib.sha256(repr(dependencies).encode()).hexdigest()[:12]
    try:
        return cast(Function, njit(cache=True))
    except RuntimeError:  # Neither the package directory nor the user's home is writable.
        with suppress(OSError):  # umap-learn cannot be imported without a cache directory.
            numba.config.CACHE_DIR = _create_private_directory().name
        return cast(Function, njit())
    finally:
        function.__qualname__ = qualified_name


def _collect_dependencies(namespace: dict[str, Any], visited: set[str]) -> set[str]:
    """Return a module's imported constants and the source of its imported kernels, transitively."""
    from numba.extending import is_jitted

    visited.add(namespace["__name__"])
    package = namespace["__name__"].partition(".")[0]
    source = _read_source(namespace)
    dependencies = set()
    for name, value in list(namespace.items()):
        if name.isupper() and isinstance(value, int | float | tuple):
            if not re.search(rf"^{name}\b", source, re.MULTILINE):
                dependencies.add(f"{name} = {value!r}")
            continue
        if is_jitted(value):
            imported = value.py_func.__globals__
        elif inspect.ismodule(value) and value.__name__.startswith(f"{package}."):
            imported = vars(value)
        else:
            continue
        if imported["__name__"] not in visited:
            dependencies |= {_read_source(imported), *_collect_dependencies(imported, visited)}
    return dependencies


def _read_source(namespace: dict[str, Any]) -> str:
    path = namespace.get("__file__")
    return Path(path).read_text("utf-8") if path else ""


@cache
def _create_private_directory() -> TemporaryDirectory[str]:
    """Numba executes the code in its cache, so other users must not be able to write there."""
    return TemporaryDirectory(prefix="tastemap-numba-")


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which is set for workers, or else the number of usable cores."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdigit() and int(value) else _count_cores()


@cache
def _count_cores() -> int:
    """Respects the CPU affinity and any container's CPU quota."""
    import loky

    return int(loky.cpu_count())


def split_blocks(length: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` rows that cover `length` rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def map_blocks[T](function: Callable[[slice], T], length: int, size: int) -> list[T]:
    """Apply `function` to each block of rows in a thread pool, and return the results in order."""
    slices = split_blocks(length, size)
    if len(slices) < 2:
        return list(map(function, slices))
    track_blocks = partial(track, total=len(slices), description=f"This pass over {length:,} rows")
    if get_thread_count() == 1:
        return list(track_blocks(map(function, slices)))
    with limit_blas_to_one_thread(), ThreadPoolExecutor(get_thread_count()) as pool:
        return list(track_blocks(pool.map(function, slices)))
