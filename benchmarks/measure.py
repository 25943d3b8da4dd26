"""Wall time and peak memory, of a call or of a whole command. The peers' side imports it too."""

import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from statistics import median
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak: float
    """Bytes: for a call, above the memory in use before it; for a command, of all its processes."""
    result: Any = None
    log: str = ""
    """A command's standard error."""


def measure_call(function: Callable[[], Any], repeats: int = 3, warm: bool = True) -> Cost:
    """The median of `repeats`, after one untimed call that imports and compiles."""
    process = psutil.Process()
    times = []
    before = process.memory_info().rss
    with _track_peak(lambda: process.memory_info().rss) as peak:
        for _ in range(repeats + warm):
            start_time = perf_counter()
            result = function()
            times.append(perf_counter() - start_time)
    return Cost(median(times[warm:]), max(peak[0] - before, 0), result)


def measure_command(arguments: Sequence[object], repeats: int = 1, **options: Any) -> Cost:
    """The median over whole processes. The result is the last one's standard output."""
    costs = []
    for _ in range(repeats):
        with TemporaryFile("w+") as errors:
            start_time = perf_counter()
            command_line = list(map(str, arguments))
            process = psutil.Popen(
                command_line, stdout=subprocess.PIPE, stderr=errors, text=True, **options
            )
            with _track_peak(partial(_sum_tree_memory, process)) as peak:
                output = process.communicate()[0]
                seconds = perf_counter() - start_time
            errors.seek(0)
            log = errors.read()
            if process.returncode:
                raise RuntimeError(f"{' '.join(command_line)} failed:\n{log[-3000:]}")
        costs.append(Cost(seconds, peak[0], output))
    seconds = median(cost.seconds for cost in costs)
    return Cost(seconds, max(cost.peak for cost in costs), output, log)


def _sum_tree_memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for descendant in [process, *process.children(recursive=True)]:
            total += descendant.memory_info().rss
    return total


@contextmanager
def _track_peak(get_size: Callable[[], int]) -> Iterator[list[int]]:
    peak = [0]
    done = threading.Event()

    def poll_size() -> None:
        while not done.wait(0.1):
            peak[0] = max(peak[0], get_size())

    watcher = threading.Thread(target=poll_size)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
