"""Bounds the memory that request bodies can take, and the time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.requests import Request

from meterbook.errors import BadInput, Unavailable
from meterbook.events.batch import BATCH_BYTES_MAX

TOO_LARGE = f"the body is larger than {BATCH_BYTES_MAX // 2**20} MiB"
BODY_BYTES_HELD_MAX = 8 * BATCH_BYTES_MAX


class Bodies:
    """Only bytes that have arrived count, so a client that stalls keeps no other out."""

    def __init__(self, seconds_max: float) -> None:
        self._seconds_max = seconds_max
        self._held = 0

    @asynccontextmanager
    async def receive(
        self, request: Request, bytes_max: int = BATCH_BYTES_MAX
    ) -> AsyncIterator[bytes]:
        too_large = TOO_LARGE if bytes_max == BATCH_BYTES_MAX else "the body is too large"
        declared = request.headers.get("content-length", "")
        if declared.isdigit() and int(declared) > bytes_max:
            raise BadInput(too_large, "BATCH_TOO_LARGE")
        chunks: list[bytes] = []
        size = 0
        try:
            with anyio.move_on_after(self._seconds_max) as deadline:
                async for chunk in request.stream():
                    size, self._held = size + len(chunk), self._held + len(chunk)
                    if size > bytes_max:
                        raise BadInput(too_large, "BATCH_TOO_LARGE")
                    if self._held > BODY_BYTES_HELD_MAX:
                        raise Unavailable("too much is being sent at once")
                    chunks.append(chunk)
            if deadline.cancelled_caught:
                raise Unavailable("the body took too long to arrive")
            chunks = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self._held -= size
