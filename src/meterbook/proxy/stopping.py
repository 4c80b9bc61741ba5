"""Stops the proxy without cutting a call: it stops being ready, then listening, then serving."""

import asyncio
import logging
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from socket import socket
from typing import Any

from aiohttp import web

from meterbook.proxy.headers import HEADER_BYTES_MAX

# Time for a load balancer to see that the proxy is not ready.
_LISTENING_SECONDS_MAX = 30
_CHECK_SECONDS = 0.05
# aiohttp waits for twice this long for calls whose time is over, and then cancels them.
_CUTTING_SECONDS = 0.1

_log = logging.getLogger(__name__)


class Stop:
    """The first signal asks for a stop, and the second ends the calls that it waits for."""

    def __init__(self) -> None:
        self.asked, self.forced = threading.Event(), threading.Event()
        self._signals = 0

    def on_signal(self, *_: object) -> None:
        self._signals += 1
        self.asked.set()
        if self._signals > 1:
            self.forced.set()

    def is_asked(self) -> bool:
        return self.asked.is_set() or self.forced.is_set()


class _Server(web.Server):
    """It tells of a client that has left. aiohttp could only cancel that client's call."""

    on_leaving: Callable[[web.RequestHandler], None]

    def connection_lost(self, handler: web.RequestHandler, exc: Any = None) -> None:
        super().connection_lost(handler, exc)
        self.on_leaving(handler)


class Listener:
    def __init__(
        self,
        sock: socket,
        tls: ssl.SSLContext | None,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        on_leaving: Callable[[web.RequestHandler], None],
        stop: Stop,
    ) -> None:
        self._sock, self._tls, self._stop = sock, tls, stop
        self._loop = asyncio.get_running_loop()
        self._server = _Server(
            handle,
            request_factory=self._request_of,
            auto_decompress=False,
            access_log=None,
            max_line_size=HEADER_BYTES_MAX,
            max_field_size=HEADER_BYTES_MAX,
        )
        self._server.on_leaving = on_leaving

    async def open(self) -> None:
        self._accepting = await self._loop.create_server(
            self._server, sock=self._sock.dup(), ssl=self._tls, backlog=2048
        )

    async def close(
        self, seconds: float, calls: Collection[asyncio.Task[Any]], has_unsent: Callable[[], bool]
    ) -> None:
        """Give the `calls`, which come and go meanwhile, this long to end."""
        began, earlier = time.monotonic(), list(calls)
        if earlier:
            details = {"calls": len(earlier), "seconds_max": seconds}
            _log.warning(
                "waiting for the calls under way; a second signal ends them", extra=details
            )
        listening_seconds = min(_LISTENING_SECONDS_MAX, seconds / 2)
        await self._wait(began + listening_seconds, lambda: not all(c.done() for c in earlier))
        late = self._stop_listening()
        # A request may be on its way over a connection that is open already.
        if late or self._server.connections:
            await asyncio.sleep(2 * _CHECK_SECONDS)
        await self._wait(began + seconds, lambda: bool(calls) or has_unsent())
        if calls:
            _log.warning("calls under way were canceled", extra={"calls": len(calls)})
        for opening in late:
            opening.cancel()
        await asyncio.gather(*late, return_exceptions=True)
        self._server.pre_shutdown()
        await self._server.shutdown(_CUTTING_SECONDS)

    def _stop_listening(self) -> list[asyncio.Task[Any]]:
        """Connections that wait to be accepted would be reset, so they are taken first."""
        self._accepting.close()
        waiting = []
        with self._sock, suppress(OSError):
            self._sock.setblocking(False)
            while True:
                waiting.append(self._sock.accept()[0])
        serve = self._loop.connect_accepted_socket
        return [asyncio.create_task(serve(self._server, each, ssl=self._tls)) for each in waiting]

    async def _wait(self, deadline: float, is_busy: Callable[[], bool]) -> None:
        while is_busy() and time.monotonic() < deadline and not self._stop.forced.is_set():
            await asyncio.sleep(_CHECK_SECONDS)

    def _request_of(self, message: Any, *parts: Any) -> web.BaseRequest:
        """A connection that is closed with a reply cannot be closed under a later request."""
        if self._stop.asked.is_set():
            message = message._replace(should_close=True)
        payload, protocol, writer, task = parts
        return web.BaseRequest(message, payload, protocol, writer, task, self._loop)
