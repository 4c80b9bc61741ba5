"""Bounds the memory and the time that a request can take."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

import anyio
from starlette.requests import Request

from meterbook.core.errors import Unavailable
from meterbook.core.events.batch import BATCH_BYTES_MAX
from meterbook.server.api.inputs import too_large

BODY_BYTES_HELD_MAX = 8 * BATCH_BYTES_MAX


class Bodies:
    """Limits the memory for request bodies.

    Only bytes that have arrived count, so a client that stalls cannot keep others out.
    """

    def __init__(self, seconds_max: float) -> None:
        self._seconds_max = seconds_max
        self._held = 0

    @asynccontextmanager
    async def receive(self, request: Request, bytes_max: int) -> AsyncIterator[bytes]:
        declared = request.headers.get("content-length", "")
        if declared.isdigit() and int(declared) > bytes_max:
            raise too_large(bytes_max)
        chunks: list[bytes] = []
        size = 0
        try:
            with anyio.move_on_after(self._seconds_max) as deadline:
                async for chunk in request.stream():
                    size, self._held = size + len(chunk), self._held + len(chunk)
                    if size > bytes_max:
                        raise too_large(bytes_max)
                    if self._held > BODY_BYTES_HELD_MAX:
                        raise Unavailable("too much is being sent at once")
                    chunks.append(chunk)
            if deadline.cancelled_caught:
                raise Unavailable("the body took too long to arrive")
            chunks = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self._held -= size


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
