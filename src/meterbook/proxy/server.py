"""Runs the proxy until it is told to stop, and reloads its keys when their file changes."""

import asyncio
import gc
import logging
import signal
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from socket import socket

import msgspec
import prometheus_client
from aiohttp import web

from meterbook.core.errors import BadInput, MeterbookError
from meterbook.core.system.listening import listen, url_of
from meterbook.core.text import describe
from meterbook.proxy.config import Config, Listen
from meterbook.proxy.headers import HEADER_BYTES_MAX
from meterbook.proxy.outbox.outbox import Outbox, collector_of
from meterbook.proxy.relay import Relay
from meterbook.proxy.routing import Routing

_WATCH_SECONDS = 0.2
# aiohttp waits this long twice for calls under way, before it cancels them.
_SHUTDOWN_SECONDS = 2

_log = logging.getLogger(__name__)


class Proxy:
    def __init__(self, load: Callable[[], Config], watched: Path | None) -> None:
        self._load, self._watched = load, watched
        self._stamp = self._stamp_now()
        self._config = load()
        self._routing = Routing(self._config)
        self._config_problem: str | None = None
        self.stopping = threading.Event()

    def run(self, on_ready: Callable[[str], None]) -> None:
        address, tls = self._config.listen, _tls_context(self._config.listen)
        signal.signal(signal.SIGTERM, lambda *_: self.stopping.set())
        _raise_open_file_limit()
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        gc.freeze()
        gc.set_threshold(20_000)
        with (
            Outbox(self._config.events) as self._outbox,
            listen(address.host, address.port) as sock,
        ):
            url = url_of(sock, "https" if tls else "http")
            with asyncio.Runner(loop_factory=_loop_factory()) as runner:
                runner.run(self._serve(sock, tls, lambda: on_ready(url)))

    async def _serve(
        self, sock: socket, tls: ssl.SSLContext | None, on_ready: Callable[[], None]
    ) -> None:
        self._relay = Relay(self._routing, self._outbox.put)
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            max_line_size=HEADER_BYTES_MAX,
            max_field_size=HEADER_BYTES_MAX,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, sock, ssl_context=tls, backlog=2048).start()
            on_ready()
            while not self.stopping.is_set():
                await asyncio.sleep(_WATCH_SECONDS)
                if (stamp := self._stamp_now()) != self._stamp:
                    self._stamp = stamp
                    await asyncio.to_thread(self._reload)
        finally:
            await runner.cleanup()
            await self._relay.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        if path == "/health":
            return web.Response(
                body=msgspec.json.encode(self._health()), content_type="application/json"
            )
        if path == "/metrics":
            text = prometheus_client.generate_latest(self._outbox.metrics.registry)
            return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4"})
        return await self._relay.handle(request)

    def _health(self) -> dict[str, object]:
        """Always sent with 200: calls are relayed whatever happens to their events."""
        outbox = self._outbox
        problems = {
            "collector": outbox.uploader.problem,
            "wal": outbox.wal_problem or outbox.sync_problem,
            "config": self._config_problem,
        }
        return {
            "status": "degraded" if any(problems.values()) else "ok",
            **{part: problem or "ok" for part, problem in problems.items()},
            **outbox.metrics.figures(),
        }

    def _reload(self) -> None:
        try:
            config = self._load()
            self._relay.routing = Routing(config, self._relay.routing.needs_keys)
        except (MeterbookError, OSError) as error:
            self._config_problem = "the file has changed, but cannot be used; see the log"
            _log.error("the configuration was not reloaded", extra={"cause": describe(error)})
            return
        self._outbox.uploader.redirect(collector_of(config.events))
        self._config_problem = None
        _log.info("the configuration was reloaded", extra={"keys": len(config.keys)})

    def _stamp_now(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            if self._watched:
                status = self._watched.stat()
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None


def _tls_context(address: Listen) -> ssl.SSLContext | None:
    if not address.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(address.tls_cert, address.tls_key or None)
    except OSError as error:
        raise BadInput(f"listen: tls_cert and tls_key cannot be used: {describe(error)}") from None
    return context


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop] | None:
    if sys.platform == "win32":
        return None
    import uvloop

    return uvloop.new_event_loop


def _raise_open_file_limit() -> None:
    """Each stream holds two sockets, and the usual limit of 1,024 would stop at 500."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
