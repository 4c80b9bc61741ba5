"""Drops a client that stays connected but has stopped reading.

Its call then ends, and is metered, in the same way as the call of a client that hung up.
"""

import asyncio
from dataclasses import dataclass

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

_CHECK_SECONDS_MAX = 1.0


@dataclass(slots=True)
class _Progress:
    """How far the latest reply on a connection has gone out."""

    writer: AbstractStreamWriter
    timeout_seconds: float
    sent_bytes: int = 0
    stalled_seconds: float = 0

    @property
    def check_seconds(self) -> float:
        return min(self.timeout_seconds / 10, _CHECK_SECONDS_MAX)


class StallWatch:
    """It watches connections rather than calls, because a reply's end is sent after its call."""

    def __init__(self) -> None:
        self._watched: dict[asyncio.Transport, _Progress] = {}

    def watch(self, request: web.BaseRequest, timeout_seconds: float) -> None:
        if (transport := request.transport) is not None:
            is_new = transport not in self._watched
            self._watched[transport] = _Progress(request.writer, timeout_seconds)
            if is_new:
                self._check_later(transport)

    def has_unsent(self) -> bool:
        return any(transport.get_write_buffer_size() for transport in self._watched)

    def _check_later(self, transport: asyncio.Transport) -> None:
        seconds = self._watched[transport].check_seconds
        asyncio.get_running_loop().call_later(seconds, self._check, transport, seconds)

    def _check(self, transport: asyncio.Transport, elapsed_seconds: float) -> None:
        progress, unsent = self._watched[transport], transport.get_write_buffer_size()
        sent = progress.writer.output_size - unsent
        if not unsent:
            progress.stalled_seconds = 0
        elif sent > progress.sent_bytes:
            # The client may have stopped at any time since the last check.
            progress.stalled_seconds = elapsed_seconds
        else:
            progress.stalled_seconds += elapsed_seconds
        progress.sent_bytes = sent
        if progress.stalled_seconds >= progress.timeout_seconds:
            del self._watched[transport]
            transport.abort()
        elif transport.is_closing() and not unsent:
            del self._watched[transport]
        else:
            self._check_later(transport)
