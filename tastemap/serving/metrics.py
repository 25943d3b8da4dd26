"""Prometheus metrics, summed over all workers.

The client library's multiprocess mode leaves files for each process that has ever run, and workers
are replaced with every new model. So the counters are rows of shared memory, one for each live
worker, and a custom collector exposes their sums.
"""

import mmap
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, product
from time import perf_counter

import numpy as np
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tastemap.serving.schemas import Health

ROUTES = "/recommend", "/similar", "/audience", "/items", "/events", "/health", "/metrics", "other"
STATUSES = 200, 400, 401, 404, 405, 413, 415, 422, 500, 503, "other"
BUCKET_SECONDS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0
OUTCOMES = {
    "events": ("accepted", "duplicate", "erased"),
    "impressions": ("logged", "dropped"),
    "lists": ("personal", "fallback"),
    "event_lookups": ("empty", "applied", "failed"),
}
DESCRIPTIONS = {
    "events": "Events in acknowledged batches.",
    "impressions": "Impressions that were written to the event store, or lost.",
    "lists": "Replies of /recommend.",
    "event_lookups": "Reads of a user's recent events.",
}
KEYS = [
    *product(ROUTES, STATUSES),
    *product(ROUTES, [*range(len(BUCKET_SECONDS) + 1), "seconds"]),
    *((name, outcome) for name, outcomes in OUTCOMES.items() for outcome in outcomes),
]
INDICES = {key: index for index, key in enumerate(KEYS)}


class Metrics:
    """Create it before forking. Within a worker, each counter must be updated by one thread."""

    def __init__(self, row_count: int = 1) -> None:
        self.row_count = row_count
        self._memory = memoryview(mmap.mmap(-1, row_count * len(KEYS) * 8)).cast("d")
        self.select_row(0)

    def select_row(self, row: int) -> None:
        """Make this process count in `row`, which no other live process may use."""
        self._counters = self._memory[row * len(KEYS) : (row + 1) * len(KEYS)]

    def increment(self, name: str, outcome: str, amount: int = 1) -> None:
        self._counters[INDICES[name, outcome]] += amount

    def observe_request(self, path: str, status: int, seconds: float) -> None:
        route = path if path in ROUTES else "other"
        self._counters[INDICES[route, status if status in STATUSES else "other"]] += 1
        self._counters[INDICES[route, bisect_left(BUCKET_SECONDS, seconds)]] += 1
        self._counters[INDICES[route, "seconds"]] += seconds

    def render(self, gauges: Iterable[Metric]) -> bytes:
        """Return the counters and `gauges` in Prometheus's text format."""
        registry = CollectorRegistry()
        registry.register(_CallbackCollector(lambda: [*self._collect_counters(), *gauges]))
        return generate_latest(registry)

    def _collect_counters(self) -> Iterator[Metric]:
        sums = np.asarray(self._memory).reshape(self.row_count, -1).sum(axis=0)
        totals = dict(zip(KEYS, sums.tolist(), strict=True))
        requests = CounterMetricFamily("tastemap_requests", "Replies.", labels=["route", "status"])
        durations = HistogramMetricFamily(
            "tastemap_request_duration_seconds", "The time to reply.", labels=["route"]
        )
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        for route in ROUTES:
            for status in STATUSES:
                if totals[route, status] or status in (200, 500):
                    requests.add_metric([route, str(status)], totals[route, status])
            counts = accumulate(totals[route, bucket] for bucket in range(len(bounds)))
            buckets = list(zip(bounds, counts, strict=True))
            durations.add_metric([route], buckets, totals[route, "seconds"])
        yield from (requests, durations)
        for name, outcomes in OUTCOMES.items():
            family = CounterMetricFamily(f"tastemap_{name}", DESCRIPTIONS[name], labels=["outcome"])
            for outcome in outcomes:
                family.add_metric([outcome], totals[name, outcome])
            yield family


def list_gauges(
    health: Health | None, waiting_counts: Mapping[tuple[str, str], int]
) -> list[GaugeMetricFamily]:
    ages = GaugeMetricFamily(
        "tastemap_model_age_seconds", "The time since the last fit or update.", labels=["dataset"]
    )
    stale = GaugeMetricFamily(
        "tastemap_model_stale", "1 if /health reports a problem.", labels=["dataset"]
    )
    waiting = GaugeMetricFamily(
        "tastemap_waiting_rows", "Rows that await the inbox.", labels=["dataset", "table"]
    )
    if health:
        for model in health.datasets:
            ages.add_metric([model.dataset], model.age_seconds)
        for name in sorted({*health.problems, *(model.dataset for model in health.datasets)}):
            stale.add_metric([name], name in health.problems)
    for labels, row_count in waiting_counts.items():
        waiting.add_metric(labels, row_count)
    return [ages, stale, waiting]


@dataclass(eq=False)
class _CallbackCollector(Collector):
    get_metrics: Callable[[], Iterable[Metric]]

    def collect(self) -> Iterable[Metric]:
        return self.get_metrics()


@dataclass
class MetricsMiddleware:
    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start = perf_counter()

        def observe_and_send(message: Message) -> Awaitable[None]:
            # Before the reply leaves, so that a scrape that follows it includes it.
            if "status" in message:
                seconds = perf_counter() - start
                self.metrics.observe_request(scope["path"], message["status"], seconds)
            return send(message)

        try:
            await self.app(scope, receive, observe_and_send)
        except Exception:
            self.metrics.observe_request(scope["path"], 500, perf_counter() - start)
            raise
