"""A cache of results shared between methods, and a stopwatch that includes their cost."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, cast


@dataclass
class CacheEntry:
    value: Any
    seconds: float
    """How long the value took to compute."""
    created_at: float
    used_at: float


@dataclass
class Cache:
    entries: dict[Hashable, CacheEntry] = field(default_factory=dict)

    def get[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        now = perf_counter()
        if key not in self.entries:
            self.entries[key] = CacheEntry(compute(), perf_counter() - now, now, now)
        self.entries[key].used_at = now
        return cast(T, self.entries[key].value)


@dataclass(frozen=True)
class Stopwatch:
    """Measures time as if `cache` had been empty, so that timings do not depend on run order."""

    cache: Cache
    started_at: float = field(default_factory=perf_counter)

    def get_elapsed_seconds(self) -> float:
        reused_seconds = sum(
            entry.seconds
            for entry in self.cache.entries.values()
            if entry.created_at < self.started_at <= entry.used_at
        )
        return perf_counter() - self.started_at + reused_seconds
