"""`serve --record`: writing events, reading a user's recent ones, and logging impressions."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid7

from tastemap.errors import TastemapError
from tastemap.serving.metrics import Metrics
from tastemap.serving.models import ModelStore
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.events.database import StoreError
from tastemap.warehouse.events.store import (
    COLUMNS,
    EVENTS,
    IMPRESSIONS,
    Event,
    EventStore,
    Impression,
)
from tastemap.warehouse.serving import ServedModel

logger = logging.getLogger(__name__)

MAX_WAITING_ROWS = 2_000_000
"""For events and for impressions, in each data set. It bounds a store that no inbox empties."""
MAX_BUFFERED_IMPRESSIONS = 100_000
FLUSH_SECONDS = 0.25
COUNT_SECONDS = 15
LOOKUP_TIMEOUT_SECONDS = 1
BACKOFF_SECONDS = 5
"""After a failed lookup, lists are served without the store for this long."""
THREAD_COUNT = 4


@dataclass(eq=False)
class _Channel:
    """One data set's store, with this worker's state for it."""

    store: EventStore
    impressions: deque[Impression] = field(default_factory=deque)
    waiting_counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COLUMNS, 0))
    next_count_time: float = 0
    next_lookup_time: float = 0
    last_error: str = ""


class Recorder:
    def __init__(self, models: ModelStore, metrics: Metrics) -> None:
        self._models = models
        self._metrics = metrics
        self._channels: dict[tuple[str, str | None], _Channel] = {}
        # Separate pools, so that writers who wait for a lock cannot delay the lists.
        self._write_executor = ThreadPoolExecutor(THREAD_COUNT)
        self._read_executor = ThreadPoolExecutor(THREAD_COUNT)
        # An unusable store fails the start. No connection may stay open across a fork.
        for served in models.served.values():
            store = self._get_channel(served).store
            with closing(store.database):
                store.add_events([])

    async def add_events(
        self, served: ServedModel, posted: Sequence[Mapping[str, Any]]
    ) -> dict[str, int]:
        """Validate and commit a batch, and return the number of events by outcome."""
        counts = await asyncio.get_running_loop().run_in_executor(
            self._write_executor, self._write_events, self._get_channel(served), served, posted
        )
        for outcome, count in counts.items():
            self._metrics.increment("events", outcome, count)
        return counts

    async def read_events(self, served: ServedModel, user_id: str) -> list[Event] | None:
        """Return the user's events that `served` lacks, or None if the store has failed."""
        events = await self._look_up_events(served, user_id)
        outcome = "failed" if events is None else "applied" if events else "empty"
        self._metrics.increment("event_lookups", outcome)
        return events

    def log_impression(
        self,
        served: ServedModel,
        route: str,
        content: Mapping[str, Any],
        offset: int,
        user_id: str = "",
        arm: str | None = None,
    ) -> str:
        """Queue a reply's `content` for the background thread, and return its `request_id`."""
        experiment = served.recording.experiment if arm else None
        impression = Impression(
            uuid7().hex,  # ordered by time, so that the store's index grows at its end
            time.time(),
            route,
            user_id or None,
            content["method"],
            served.version,
            experiment.name if experiment else None,
            experiment.arms_json if experiment else None,
            arm,
            offset + 1,
            [item["item_id"] for item in content["items"]],
        )
        with suppress(TastemapError):  # `event_store` was edited, and lacks its driver or a secret
            self._get_channel(served).impressions.append(impression)
        return impression.request_id

    def get_waiting_counts(self) -> dict[tuple[str, str], int]:
        """Return the number of rows that await the inbox, by data set and table."""
        return {
            (channel.store.dataset, table.removeprefix("tastemap_")): count
            for channel in list(self._channels.values())
            for table, count in channel.waiting_counts.items()
        }

    @contextmanager
    def flush_in_background(self) -> Iterator[None]:
        """Write the queued impressions periodically, and once more on exit."""
        stop = threading.Event()

        def flush_channels() -> None:
            is_stopping = False
            while not is_stopping:
                is_stopping = stop.wait(FLUSH_SECONDS)
                for channel in list(self._channels.values()):
                    self._flush_channel(channel)

        thread = threading.Thread(target=flush_channels, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _get_channel(self, served: ServedModel) -> _Channel:
        key = served.dataset, served.recording.store_url
        if key not in self._channels:
            self._channels[key] = _Channel(EventStore(self._models.home, *key))
        return self._channels[key]

    async def _look_up_events(self, served: ServedModel, user_id: str) -> list[Event] | None:
        try:
            channel = self._get_channel(served)
        except TastemapError:
            return None
        if time.monotonic() < channel.next_lookup_time:
            return None
        store = channel.store
        try:
            if store.database.is_local:  # an index lookup, which no writer blocks
                return store.read_recent_events(user_id, served.recording.last_batch)
            future = asyncio.get_running_loop().run_in_executor(
                self._read_executor, store.read_recent_events, user_id, served.recording.last_batch
            )
            return await asyncio.wait_for(future, LOOKUP_TIMEOUT_SECONDS)
        except StoreError, TimeoutError:
            channel.next_lookup_time = time.monotonic() + BACKOFF_SECONDS
            return None

    def _write_events(
        self, channel: _Channel, served: ServedModel, posted: Sequence[Mapping[str, Any]]
    ) -> dict[str, int]:
        events = served.recording.parser.parse_batch(posted) if posted else []
        if channel.waiting_counts[EVENTS] >= MAX_WAITING_ROWS:
            raise StoreError(
                f"{MAX_WAITING_ROWS:,} events are waiting, which is the limit. "
                "Run `tastemap inbox`, and send the batch again."
            )
        erased_ids = self._find_erased_ids(served.dataset, {event.user_id for event in events})
        events = [event for event in events if event.user_id not in erased_ids]
        accepted_count = channel.store.add_events(events)
        channel.next_lookup_time = 0
        return {
            "accepted": accepted_count,
            "duplicate": len(events) - accepted_count,
            "erased": len(posted) - len(events),
        }

    def _flush_channel(self, channel: _Channel) -> None:
        queue = channel.impressions
        impressions = [queue.popleft() for _ in range(len(queue))]
        try:
            if time.monotonic() >= channel.next_count_time:
                channel.waiting_counts = {t: channel.store.count_waiting_rows(t) for t in COLUMNS}
                channel.next_count_time = time.monotonic() + COUNT_SECONDS
            if channel.waiting_counts[IMPRESSIONS] >= MAX_WAITING_ROWS:
                self._metrics.increment("impressions", "dropped", len(impressions))
                self._report_error(channel, "Impressions are being dropped: run `tastemap inbox`.")
            elif impressions:
                self._write_impressions(channel.store, impressions)
                channel.last_error = ""
        except Exception as error:  # the thread must survive, and tries again
            self._report_error(channel, str(error))
            retained = impressions[:MAX_BUFFERED_IMPRESSIONS]
            queue.extendleft(reversed(retained))
            self._metrics.increment("impressions", "dropped", len(impressions) - len(retained))

    def _write_impressions(self, store: EventStore, impressions: list[Impression]) -> None:
        user_ids = {impression.user_id for impression in impressions if impression.user_id}
        erased_ids = self._find_erased_ids(store.dataset, user_ids)
        impressions = [row for row in impressions if row.user_id not in erased_ids]
        store.add_impressions(impressions)
        self._metrics.increment("impressions", "logged", len(impressions))

    def _find_erased_ids(self, dataset: str, user_ids: set[str]) -> set[str]:
        """The list is read for each write, since an erasure does not wait for a model's reload."""
        return set(ErasedUsers.load(self._models.home, dataset).find_in(user_ids))

    def _report_error(self, channel: _Channel, message: str) -> None:
        if message != channel.last_error:
            logger.warning("%s", message)
        channel.last_error = message
