"""The bounded queue in which events wait for the WAL."""

import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice

from meterbook.core.events.event import UsageEvent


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
