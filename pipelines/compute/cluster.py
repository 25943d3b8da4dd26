"""Running a step's tasks on a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from itertools import islice
from typing import Any

from tastemap._utils.parallel import split_blocks
from tastemap.errors import TastemapError, format_install_hint

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 60
CHUNK_BYTES = 32_000_000
MAX_SCATTER_ATTEMPTS = 4
TASKS_PER_THREAD = 4


class ClusterCompute:
    def __init__(self, stack: ExitStack, address: str) -> None:
        try:
            from dask import config
            from distributed import Client
        except ImportError:
            raise TastemapError(f"A scheduler needs Dask. {format_install_hint('dask')}") from None
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise TastemapError(f"No Dask scheduler answers at {address}: {error}.") from None
        self.client = stack.enter_context(client)
        # Dask would advise scattering a partition, which it could then not replace if lost.
        stack.enter_context(config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}))
        self.address = address
        self.scattered: dict[int, tuple[object, Any]] = {}

    def map[D, T, R](
        self, work: Callable[[D, T], R], data: D, tasks: Sequence[T]
    ) -> Iterator[tuple[int, R]]:
        from distributed import KilledWorker, as_completed

        pending = dict(enumerate(tasks))
        for _ in range(MAX_SCATTER_ATTEMPTS):
            shared = self._scatter_data(data)
            queue = iter(list(pending))
            futures: dict[Any, int] = {}
            completed = as_completed(loop=self.client.loop)
            # A task may carry a partition, so only a few for each thread are sent ahead.
            window = TASKS_PER_THREAD * max(sum(self.client.nthreads().values()), 1)
            try:
                while pending:
                    for index in islice(queue, window - len(futures)):
                        # Priorities keep the order in which workers reuse each fold's graph.
                        future = self.client.submit(
                            work, shared, pending[index], pure=False, priority=-index
                        )
                        futures[future] = index
                        completed.add(future)
                    future = next(completed)
                    result = future.result()
                    index = futures.pop(future)
                    del pending[index]
                    yield index, result
                return
            except KilledWorker:
                raise TastemapError(
                    "One task killed several Dask workers, most likely for lack of memory."
                ) from None
            except CancelledError:  # Dask cannot replace scattered data that was lost with a worker
                del self.scattered[id(data)]
        raise TastemapError(f"The Dask workers at {self.address} keep being lost; run again.")

    def _scatter_data(self, data: object) -> Any:
        """Send `data` in chunks that a worker joins, which bounds the scheduler's memory."""
        if id(data) not in self.scattered:
            try:
                self.client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
                payload = pickle.dumps(data)
                chunks = [
                    self.client.scatter(payload[chunk], hash=False, direct=False)
                    for chunk in split_blocks(len(payload), CHUNK_BYTES)
                ]
            except TimeoutError:
                raise TastemapError(
                    f"The scheduler at {self.address} has no worker: start `dask worker`."
                ) from None
            except OSError, RuntimeError:
                raise TastemapError(
                    f"Lost the Dask scheduler at {self.address}; run again."
                ) from None
            self.scattered[id(data)] = data, self.client.submit(_load_chunks, *chunks, pure=False)
        return self.scattered[id(data)][1]


def _load_chunks(*chunks: bytes) -> object:
    return pickle.loads(b"".join(chunks))
