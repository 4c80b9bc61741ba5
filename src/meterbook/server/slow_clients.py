"""Closes connections that never finish a request's head, or never read its answer."""

from collections.abc import Collection
from typing import Any


class Watchdog:
    def __init__(self, seconds_max: float) -> None:
        self._seconds_max = seconds_max
        self._stuck: dict[Any, tuple[object, float]] = {}

    def check(self, connections: Collection[Any], now: float) -> None:
        """`connections` are uvicorn's. One that is being answered has other limits."""
        earlier, self._stuck = self._stuck, {}
        for connection in list(connections):
            cycle, unsent = connection.cycle, connection.transport.get_write_buffer_size()
            if unsent or cycle is None or cycle.response_complete:
                state = (cycle, unsent)
                last_state, since = earlier.get(connection, (None, now))
                since = since if state == last_state else now
                self._stuck[connection] = (state, since)
                if now - since > self._seconds_max:
                    connection.transport.abort()
