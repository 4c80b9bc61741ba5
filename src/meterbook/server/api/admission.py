"""Bounds the memory that request bodies can take, and the time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.requests import Request

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.events.batch import BATCH_BYTES_MAX

BODY_BYTES_HELD_MAX = 8 * BATCH_BYTES_MAX


def too_large(bytes_max: int, when: str = "") -> BadInput:
    limit = f"{bytes_max // 2**20} MiB" if bytes_max >= 2**20 else f"{bytes_max:,} bytes"
    return BadInput(f"the body is larger than {limit}{when}", "BATCH_TOO_LARGE")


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
