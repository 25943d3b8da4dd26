"""`serve --workers N`: a supervisor that loads the models, and forks the processes that serve them.

Forked workers share the supervisor's arrays, including the cached ones, through copy-on-write.
For a new model the supervisor forks new workers, and the old ones finish their connections.
"""

import asyncio
import logging
import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tastemap.serving.metrics import Metrics
from tastemap.serving.models import POLL_SECONDS, ModelStore

logger = logging.getLogger(__name__)

MAX_GENERATIONS = 16
"""The number of generations of workers that may be alive at once."""
KEEP_ALIVE_MARGIN_SECONDS = 0.5
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


@dataclass
class Supervisor:
    """It starts no thread, so that no lock is held at a fork."""

    config: uvicorn.Config
    listener: socket.socket
    models: ModelStore
    metrics: Metrics
    worker_count: int
    _metric_rows: dict[int, int] = field(default_factory=dict)
    """By the process id of each live worker."""
    _pipes: dict[int, int] = field(default_factory=dict)
    """By process id, for the current generation. A worker retires when its pipe is closed."""
    _is_stopping: bool = False

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_is_stopping", True))
        try:
            for has_changed in self.models.poll_files():
                if has_changed:
                    self._retire_workers()
                self._reap_workers()
                self._start_workers()
                time.sleep(POLL_SECONDS)
                if self._is_stopping:
                    break
        finally:
            self.listener.close()
            for pid in self._metric_rows:
                os.kill(pid, signal.SIGTERM)
            for pid in self._metric_rows:
                os.waitpid(pid, 0)

    def _retire_workers(self) -> None:
        while self._pipes:
            os.close(self._pipes.popitem()[1])

    def _reap_workers(self) -> None:
        for pid in list(self._metric_rows):
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if not exited_pid:
                continue
            del self._metric_rows[pid]
            if pid in self._pipes:
                os.close(self._pipes.pop(pid))
                exit_code = os.waitstatus_to_exitcode(status)
                logger.warning("A worker exited with code %d, and is replaced.", exit_code)

    def _start_workers(self) -> None:
        free_rows = set(range(self.metrics.row_count)) - set(self._metric_rows.values())
        for row in sorted(free_rows)[: self.worker_count - len(self._pipes)]:
            read_end, write_end = os.pipe()
            # Blocked until the worker has its own handlers, so that it cannot miss a signal.
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            pid = os.fork()
            self._pipes[pid] = write_end
            if not pid:
                self._run_worker(read_end, row)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            os.close(read_end)
            self._metric_rows[pid] = row

    def _run_worker(self, pipe: int, metric_row: int) -> NoReturn:
        exit_code = 1
        try:
            self._retire_workers()  # closes only this process's copies of the pipes
            self.metrics.select_row(metric_row)
            worker = _Worker(self.config)
            for number in STOP_SIGNALS:
                signal.signal(number, worker.server.handle_exit)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            loop_factory = self.config.get_loop_factory()
            asyncio.run(worker.serve_requests(self.listener, pipe), loop_factory=loop_factory)
            exit_code = 0
        except Exception:
            logger.exception("A worker failed.")
        finally:
            os._exit(exit_code)


class _Worker:
    def __init__(self, config: uvicorn.Config) -> None:
        self._app: ASGIApp = config.app  # type: ignore[assignment]
        self._is_retiring = False
        config.app = self
        self.server = uvicorn.Server(config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_close(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await self._app(scope, receive, send_and_close if self._is_retiring else send)

    async def serve_requests(self, listener: socket.socket, pipe: int) -> None:
        retirement = asyncio.create_task(self._retire_on_eof(pipe))
        await self.server.serve([listener])
        retirement.cancel()
        with suppress(asyncio.CancelledError):
            await retirement

    async def _retire_on_eof(self, pipe: int) -> None:
        """The pipe also closes if the supervisor is killed, so that no worker is orphaned."""
        loop = asyncio.get_running_loop()
        is_closed = asyncio.Event()
        loop.add_reader(pipe, is_closed.set)
        await is_closed.wait()
        loop.remove_reader(pipe)
        while not self.server.started:
            await asyncio.sleep(0.05)
        self._is_retiring = True
        for acceptor in self.server.servers:
            acceptor.close()
        # Closing an idle connection would fail a request that is being sent. So each ends with
        # its next reply, or at its keep-alive timeout.
        await asyncio.sleep(self.server.config.timeout_keep_alive + KEEP_ALIVE_MARGIN_SECONDS)
        self.server.should_exit = True
