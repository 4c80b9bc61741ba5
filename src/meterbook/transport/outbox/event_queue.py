"""The bounded queue in which events wait for the WAL, its limits, and what became of them."""

import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge

from meterbook.core.events.event import UsageEvent


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"usage_{name}", meaning, registry=self.registry)

        self.generated = counter("events_generated", "Events made from calls")
        self.enqueued = counter("events_enqueued", "Events that the queue took")
        self.dropped = counter("events_dropped", "Events lost to a full queue or a full disk")
        self.uploaded = counter("events_upload_success", "Events that the collector has")
        self.upload_failed = counter("events_upload_failed", "Events in uploads that failed")
        self.dead_letters = counter("events_dead_letter", "Events that the collector rejected")
        self.append_failed = counter("wal_append_failed", "Writes to the WAL that failed")
        self.queue_depth = Gauge(
            "usage_queue_depth", "Events not yet in the WAL", registry=self.registry
        )
        self.backlog = Gauge("usage_wal_backlog_bytes", "Bytes to upload", registry=self.registry)

    def figures(self) -> dict[str, int]:
        samples = (sample for metric in self.registry.collect() for sample in metric.samples)
        return {s.name: int(s.value) for s in samples if not s.name.endswith("_created")}


class Limits(NamedTuple):
    wal_bytes_max: int = 2**30
    queue_capacity: int = 10_000
    batch_size: int = 1_000
    # The wait between uploads while all is well.
    upload_seconds: float = 0.2
    # The waits after the first failed upload, the second and so on. The last one repeats.
    back_off_seconds: tuple[float, ...] = (5, 15, 60, 300)


class EventQueue:
    """When it is full it drops events, but never the newest of a stream of numbers.

    A collector can only tell that a number is missing once a later one arrives. So the last place
    in the queue always goes to the newest event, and each stream has such a place of its own.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._events: deque[UsageEvent] = deque()
        self._newest_by_stream: dict[str | None, UsageEvent] = {}

    def __len__(self) -> int:
        return len(self._events) + len(self._newest_by_stream)

    def is_under_half_full(self) -> bool:
        return 2 * len(self) < self._capacity

    def put(self, event: UsageEvent) -> bool:
        """Return False if an earlier event was dropped to make room for this one."""
        with self._lock:
            if len(self._events) < self._capacity - 1:
                self._events.append(event)
                return True
            dropped = self._newest_by_stream.get(event.source_id)
            self._newest_by_stream[event.source_id] = event
            return dropped is None

    def peek(self, count_max: int) -> list[UsageEvent]:
        """The first events. They stay in the queue until `remove` is called."""
        with self._lock:
            if len(self._events) < self._capacity - 1 or not self._events:
                self._events += self._newest_by_stream.values()
                self._newest_by_stream.clear()
            return list(islice(self._events, count_max))

    def remove(self, events: Sequence[UsageEvent]) -> None:
        """Remove events that `peek` gave, unless another thread has already removed them."""
        with self._lock:
            for event in events:
                if self._events and self._events[0] is event:
                    self._events.popleft()

    def snapshot(self) -> list[UsageEvent]:
        with self._lock:
            return [*self._events, *self._newest_by_stream.values()]
