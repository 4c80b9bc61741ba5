"""Runs the proxy until it is told to stop, and reloads its keys when their file changes."""

import asyncio
import gc
import logging
import signal
import ssl
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from socket import socket

import msgspec
import prometheus_client
from aiohttp import ClientSession, web
from msgspec.structs import replace

from meterbook.core.budgets.policy import ObjectNote, ObjectReport
from meterbook.core.errors import BadInput
from meterbook.core.text import describe
from meterbook.core.times import duration_seconds
from meterbook.proxy import workers
from meterbook.proxy.admission.following import Follower, ServerLink
from meterbook.proxy.admission.rate_limits import RateLimits
from meterbook.proxy.config import Config, Listen, keys_still_listed
from meterbook.proxy.launch import collector_of, outbox_of
from meterbook.proxy.metering import Meter
from meterbook.proxy.objects.owners import Owners
from meterbook.proxy.objects.store import ObjectStore
from meterbook.proxy.relay import Relay
from meterbook.proxy.routing import Routing
from meterbook.proxy.status import health_of, metrics_of
from meterbook.proxy.stopping import Listener, Stop
from meterbook.proxy.under_way import report_interrupted
from meterbook.proxy.workers import Health, Worker
from meterbook.transport.listening import listen, url_of

_WATCH_SECONDS = 0.1
_FIRST_POLICY_SECONDS = 3
_LAST_BOOKING_SECONDS = 3

_log = logging.getLogger(__name__)


class Proxy:
    def __init__(
        self, load: Callable[[], Config], watched: Path | None, worker: Worker | None = None
    ) -> None:
        self._load, self._watched, self._worker = load, watched, worker or Worker()
        self._loaded_version = self._file_version()
        # The latest configuration that had no mistake.
        self._config = load()
        self._needs_keys_mark = Path(self._config.events.wal_dir) / "needs-keys"
        self._routing = Routing(self._config, self._needs_keys_mark.exists())
        self._config_problem: str | None = None
        self._is_listening = False
        self.stop = Stop()

    def run(self, on_ready: Callable[[str], None]) -> None:
        address, tls = self._config.listen, _tls_context(self._config.listen)
        signal.signal(signal.SIGTERM, self.stop.on_signal)
        _raise_open_file_limit()
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        gc.freeze()
        gc.set_threshold(20_000)
        worker, events = self._worker, self._config.events
        self._shared = workers.open_shared(worker.shared_path)
        self._outbox = outbox_of(events, folder := workers.folder_of(events.wal_dir, worker.no))
        self._outbox.is_hurried = self.stop.forced.is_set
        report_interrupted(folder, self._outbox)
        self._follower = Follower(folder, self._outbox, RateLimits(self._shared, worker.no))
        self._remember_need(self._routing)
        with closing(self._shared), ExitStack() as stack:
            objects = stack.enter_context(closing(ObjectStore(Path(events.wal_dir))))
            self._owners = Owners(objects, self._exchange, self._follows_server)
            self._meter = Meter(self._follower.emit, self._outbox.has_room, self._owners, folder)
            stack.callback(self._meter.under_way.close)
            stack.enter_context(self._outbox)
            # The first worker delivers what was left by those that are no longer wanted.
            for left in () if worker.no else workers.folders_from(events.wal_dir, worker.count):
                report_interrupted(left, outbox := outbox_of(events, left))
                stack.enter_context(outbox)
            sock = stack.enter_context(
                socket(fileno=worker.socket_fd)
                if worker.socket_fd
                else listen(address.host, address.port)
            )
            url = url_of(sock, "https" if tls else "http")
            with asyncio.Runner(loop_factory=_loop_factory()) as runner:
                runner.run(self._serve(sock, tls, lambda: on_ready(url)))

    async def _serve(
        self, sock: socket, tls: ssl.SSLContext | None, on_ready: Callable[[], None]
    ) -> None:
        self._relay = Relay(self._routing, self._meter, self._follower, self._owners)
        session = ClientSession()
        link = self._link = ServerLink(session, lambda: self._config.events)
        following = asyncio.create_task(self._follower.run(link))
        fetching = self._relay.fetcher.run(
            not self._worker.no, lambda: not self._outbox.wal_problem
        )
        works = (fetching, self._owners.run(), self._meter.under_way.run(), self._watch_file())
        tasks = [asyncio.create_task(work) for work in works]
        listener = Listener(sock, tls, self._handle, self._relay.client_left, self.stop)
        try:
            await self._follower.catch_up(_FIRST_POLICY_SECONDS, rounds=1)
            await listener.open()
            self._is_listening = True
            on_ready()
            while not self.stop.is_asked():
                await asyncio.sleep(_WATCH_SECONDS)
            seconds = duration_seconds(self._config.shutdown_timeout)
            await listener.close(seconds, self._relay.calls, self._relay.stalls.has_unsent)
        finally:
            for task in tasks:
                task.cancel()
            await self._relay.close()
            # Shares that were given back any sooner would be spent a second time.
            is_booked = await self._follower.wait_until_booked(_LAST_BOOKING_SECONDS)
            following.cancel()
            with suppress(TimeoutError):
                leaving = [self._follower.leave(link)] if is_booked else []
                await asyncio.wait_for(asyncio.gather(self._owners.tell_now(), *leaving), 1)
            await session.close()

    async def _exchange(self, report: ObjectReport) -> list[ObjectNote]:
        return await self._link.objects(report)

    def _follows_server(self) -> bool:
        return self._follower.gate.access is not None

    async def _watch_file(self) -> None:
        """Reload once the file has stopped changing. A half-written one would seem to lack keys."""
        last_seen = self._loaded_version
        while True:
            if self._worker.count > 1 and self._is_listening:
                self._publish_health()
            await asyncio.sleep(_WATCH_SECONDS)
            version = self._file_version()
            if version == last_seen != self._loaded_version:
                self._loaded_version = version
                await asyncio.to_thread(self._reload)
                self._follower.hurry()
            last_seen = version

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        if path not in ("/health", "/metrics", "/ready"):
            return await self._relay.handle(request)
        if path == "/ready":
            cause = "it is stopping" if self.stop.is_asked() else self._why_it_has_no_keys()
            answer = {"status": "not_ready", "cause": cause} if cause else {"status": "ready"}
            return web.json_response(answer, status=503 if cause else 200)
        own, count = {self._worker.no: self._publish_health()}, self._worker.count
        running = workers.read_health(self._shared) | own
        if path == "/health":
            body = msgspec.json.encode(health_of(running, count))
            return web.Response(body=body, content_type="application/json")
        text = metrics_of(self._outbox.metrics.registry, running, count)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4"})

    def _why_it_has_no_keys(self) -> str | None:
        """For a proxy that needs the server's keys, and has never had them."""
        config, follower = self._config, self._follower
        has_own = config.keys and (follower.is_unoffered or not config.require_keys)
        if self._follows_server() or has_own or not self._relay.routing.needs_keys:
            return None
        return f"it has never had its server's keys: {follower.problem or 'no answer yet'}"

    def _publish_health(self) -> Health:
        keyrings = self._relay.routing.keyrings
        problems = {
            "collector": self._outbox.uploader.problem,
            "wal": self._outbox.wal_problem,
            "config": self._config_problem
            or next(filter(None, (ring.problem() for ring in keyrings.values())), None),
            "policy": self._follower.problem
            if self._follows_server()
            else self._why_it_has_no_keys(),
        }
        resting = {name: ring.count_resting() for name, ring in keyrings.items()}
        tallies = {name: self._meter.tallies[name] for name in self._relay.routing.targets}
        health = Health(problems, self._outbox.metrics.figures(), tallies, resting)
        workers.publish_health(self._shared, self._worker.no, health)
        return health

    def _reload(self) -> None:
        try:
            config = self._load()
            self._relay.routing = Routing(config, self._relay.routing.needs_keys)
        except Exception as error:
            self._config_problem = self._revoke_removed_keys()
            _log.error(
                "the configuration was not reloaded",
                extra={"cause": describe(error), "effect": self._config_problem},
            )
            return
        self._config = config
        self._remember_need(self._relay.routing)
        self._outbox.uploader.redirect(collector_of(config.events))
        self._config_problem = None
        _log.info("the configuration was reloaded", extra={"keys": len(config.keys)})

    def _remember_need(self, routing: Routing) -> None:
        """A proxy that has needed keys must not restart into passing calls through."""
        with suppress(OSError):
            if routing.needs_keys:
                self._needs_keys_mark.touch()
            else:
                self._needs_keys_mark.unlink(missing_ok=True)

    def _revoke_removed_keys(self) -> str:
        """A mistake elsewhere in the file must not keep a removed key working.

        Return the problem for `/health`. Anyone can read that, so the cause is left to the log.
        """
        try:
            keys = keys_still_listed(self._watched, self._config.keys) if self._watched else []
        except (BadInput, OSError):
            return "the file has changed, but cannot be used; the old keys still work; see the log"
        in_force = replace(self._config, keys=keys)
        self._relay.routing = Routing(in_force, self._relay.routing.needs_keys)
        return "the file has changed, but cannot be used except to remove keys; see the log"

    def _file_version(self) -> tuple[int, int, int] | None:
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
    """Each stream holds two sockets, and the usual limit of 1,024 would allow only 500 streams."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
