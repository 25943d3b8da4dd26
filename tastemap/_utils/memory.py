"""The memory available to this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tastemap.errors import TastemapError

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS = Path("/proc/self/cgroup")


def get_memory_limit() -> float:
    """Return TASTEMAP_MEMORY_GB in bytes, or else 80% of the lowest limit on this process."""
    if gigabytes := os.environ.get("TASTEMAP_MEMORY_GB"):
        try:
            return float(gigabytes) * 1e9
        except ValueError:
            raise TastemapError(f"TASTEMAP_MEMORY_GB is {gigabytes!r}, not a number.") from None
    return 0.8 * float(
        min(psutil.virtual_memory().total, get_free_address_space(), *_read_cgroup_limits())
    )


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and its ancestors, in cgroup v2 or v1."""
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for directory in group, *group.parents:
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                yield int((CGROUP_ROOT / controllers / directory / name).read_text())


def get_free_address_space() -> float:
    """Return the bytes of address space that remain under `ulimit -v`."""
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        return float(cap - psutil.Process().memory_info().vms)
    return float("inf")
