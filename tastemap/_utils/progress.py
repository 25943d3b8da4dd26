"""Progress reporting through `logging`, with a bar for each stage on a terminal.

Modules log to `logging.getLogger(__name__)`. Each entry point (the command line, `tastemap.study`,
a Dagster run) calls `install_handler` to decide where the messages go.
"""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Timer
from time import monotonic

logger = logging.getLogger(__name__)
package_logger = logging.getLogger("tastemap")

LOG_INTERVAL_SECONDS = 20
"""A loop that ends within this interval logs nothing."""

_handler: logging.Handler | None = None


class TerminalHandler(logging.Handler):
    """Writes to standard error. Stages are also drawn as bars if that is a terminal."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because rich replaces it while a bar is shown.
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except OSError:
            self.handleError(record)


@contextmanager
def install_handler(handler: logging.Handler) -> Iterator[None]:
    """Send the package's log records to `handler`, unless an enclosing call has installed one."""
    global _handler
    if _handler is not None:
        yield
        return
    level = package_logger.level
    propagate = package_logger.propagate
    _handler = handler
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.DEBUG)
    package_logger.propagate = False
    try:
        yield
    finally:
        _handler = None
        package_logger.removeHandler(handler)
        package_logger.setLevel(level)
        package_logger.propagate = propagate


def track[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Yield `items`, and log the remaining time every `LOG_INTERVAL_SECONDS`."""
    start_time = last_log_time = monotonic()
    for completed, item in enumerate(items, 1):
        yield item
        now = monotonic()
        if completed < total and now - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = now
            seconds = (now - start_time) * (total - completed) / completed
            remaining = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
            percent = 100 * completed / total
            logger.info("    %s: %.0f%% done, about %s left", description, percent, remaining)


class Stage:
    """A named part of a run. `stage.track(items)` advances its bar once for each item."""

    def __init__(self, name: str, task_count: int, advance: Callable[[], None]) -> None:
        self.name = name
        self.task_count = task_count
        self.advance = advance

    def track[T](self, items: Iterable[T]) -> Iterator[T]:
        for item in track(items, self.task_count, self.name):
            yield item
            self.advance()


@contextmanager
def log_stage(name: str, task_count: int = 1) -> Iterator[Stage]:
    """Log the start (DEBUG) and the duration (INFO) of a stage, unless it has no tasks."""
    if task_count == 0:
        yield Stage(name, task_count, lambda: None)
        return
    logger.debug("%s", f"{name}: {task_count:,} tasks" if task_count > 1 else name)
    start_time = monotonic()
    with _show_bar(name, task_count) as advance:
        yield Stage(name, task_count, advance)
    logger.info("  %-24s %5.1f s", name, monotonic() - start_time)


@contextmanager
def log_if_slow(message: str) -> Iterator[None]:
    """Log `message` once if the block takes longer than `LOG_INTERVAL_SECONDS`."""
    timer = Timer(LOG_INTERVAL_SECONDS, logger.info, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _show_bar(description: str, total: int) -> Iterator[Callable[[], None]]:
    if not (isinstance(_handler, TerminalHandler) and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("  {task.description:24}", markup=False),
        progress.BarColumn(30),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task_id = bar.add_task(description, total=total)
        yield lambda: bar.advance(task_id)
