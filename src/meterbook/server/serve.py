"""Runs a node until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import uvicorn
from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from meterbook.books.access.sign_ins import create_link
from meterbook.books.access.tokens import TokenRequest, create_first_service_token
from meterbook.core.errors import Unavailable
from meterbook.core.system.disk import Startup
from meterbook.core.system.json_logging import configure_logging
from meterbook.core.system.settings import Settings, split_address
from meterbook.core.times import now_ms, parse_time
from meterbook.ingest.sources.cpa.management import Management
from meterbook.ops.opening import (
    check_archive_is_here,
    open_books,
    store_segment_folder,
    store_unknown_keys,
)
from meterbook.server.api.admission import Watchdog
from meterbook.server.api.answers import Lingering, error_response, json_response
from meterbook.server.api.app import create_app
from meterbook.server.api.node import Node
from meterbook.server.api.status_routes import Health
from meterbook.server.processes.supervisor import Supervisor, WorkerOrders
from meterbook.storage.archived import stored_files
from meterbook.storage.database import database_of
from meterbook.transport.listening import listen, reachable, url_of

# Prints a line for the operator. A new token is shown this way, and never in the log.
Say = Callable[[str], None]

_SHUTDOWN_SECONDS = 20
_CONNECTIONS_MAX = 900
# Uvicorn ticks ten times a second.
_TICKS_PER_CHECK = 5
_TICKS_PER_RETRY = 10
_TICKS_PER_TRIM = 600
_DISK_IS_FULL = "the disk is full, and the server is waiting for room"

_log = logging.getLogger(__name__)


def serve(settings: Settings, say: Say, is_watched: bool) -> None:
    """Run a node.

    A sign-in link is as good as a token, so one is printed only at a terminal, and never to a
    service's log.
    """
    with open_node(settings) as server:
        more = []
        if is_watched and "query" in settings.node_roles():
            with suppress(Unavailable):  # as on a replica
                more.append(server.invitation())
        server.serve_until_stopped(say, *more)


@contextmanager
def open_node(settings: Settings) -> Iterator["NodeServer"]:
    """If the disk is full, the node answers 503 and finishes starting once there is room."""
    configure_logging(settings.log_level)
    roles, address = settings.node_roles(), split_address("listen", settings.listen)
    startup = Startup(settings.folder)
    with ExitStack() as stack:
        # This database is never queried. It stands in until the books have been opened.
        unopened = database_of(settings)
        node = Node(stack.enter_context(closing(unopened)), settings, now_ms)
        startup.add(lambda: stack.enter_context(_open_storage(node)))
        server = NodeServer(node, stack.enter_context(listen(*address)), startup)
        if "pipeline" in roles:
            startup.add(lambda: stack.enter_context(_start_pipeline(node)))
        with suppress(OSError):
            if "query" in roles:
                settings.address_path.write_text(reachable(server.url), encoding="utf-8")
                stack.callback(settings.address_path.unlink, missing_ok=True)
        yield server
    _log.info("stopped")


def _open_storage(node: Node) -> ExitStack:
    settings = node.settings
    with ExitStack() as stack:
        node.db = stack.enter_context(open_books(settings))
        if settings.node_roles() != {"collector"}:
            check_archive_is_here(node.db, settings)
        if settings.read_database:
            replica = database_of(settings, settings.read_database)
            node.replica = stack.enter_context(closing(replica))
        for db in filter(None, (node.db, node.replica)):
            db.read_seconds_max = settings.request_seconds_max
        return stack.pop_all()


def _start_pipeline(node: Node) -> ExitStack:
    settings = replace(node.settings, service_token=None)
    if node.db.has_one_writer:
        settings = replace(settings, projectors=1)
    store_unknown_keys(node.db, settings.unknown_keys or "trust")
    store_segment_folder(node.db)
    with ExitStack() as stack:
        optional = {"backups": settings.backup_dir, "prices": settings.catalogue_refresh}
        for work in (*filter(optional.get, optional), "projector"):
            orders = WorkerOrders(work, settings)
            node.workers[work] = stack.enter_context(Supervisor(work, "worker", orders))
        for place in range(1, settings.projectors):
            name, orders = f"projector {place + 1}", WorkerOrders("projector", settings, place)
            node.workers[name] = stack.enter_context(Supervisor(name, "worker", orders))
        if settings.cpa_url:
            node.workers["cpa"] = stack.enter_context(_cpa_supervisor(settings))
        return stack.pop_all()


def _cpa_supervisor(settings: Settings) -> Supervisor:
    """Check the settings here, so that a mistake gives one clear error and not a dying child."""
    Management(settings.cpa_url or "", settings.cpa_key or "")
    parse_time("cpa_since", settings.cpa_since or 0)
    return Supervisor("cpa", "cpa", WorkerOrders("cpa", settings))


class NodeServer(uvicorn.Server):
    def __init__(self, node: Node, listener: socket.socket, startup: Startup) -> None:
        self._app, self._startup = create_app(node), startup
        super().__init__(
            uvicorn.Config(
                self._answer,
                interface="asgi3",
                log_config=None,
                access_log=False,
                server_header=False,
                lifespan="off",
                ws="none",
                # Of uvicorn's two parsers, only this one limits the size of a request's headers.
                http="h11",
                limit_concurrency=_CONNECTIONS_MAX,
                timeout_keep_alive=int(node.settings.request_seconds_max) + 1,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
        )
        self.node, self._listener, self.url = node, listener, url_of(listener)
        # These stop before the server does, because they send their last events to it.
        self.senders = ExitStack()
        self._watchdog = Watchdog(node.settings.request_seconds_max + 2)
        self._needs_token = not node.settings.service_token
        self._uses_s3 = (node.settings.archive_dir or "").startswith("s3://")
        self._say: Say = print
        self._invitation = "The disk is full. A link to the dashboard follows once there is room."
        # Uvicorn raises a signal again once it has finished its requests. This handler keeps that
        # second signal from cutting short the stop of the other processes.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: setattr(self, "should_exit", True))

    def link(self, request: TokenRequest) -> str:
        return (self.node.settings.public_url or reachable(self.url)).rstrip("/") + create_link(
            self.node.db, request, now_ms()
        )

    def invitation(self) -> str:
        """The line with a sign-in link. On a full disk, the link is printed once there is room."""
        self._startup.add(self._invite)
        return self._invitation

    def _invite(self) -> None:
        self._invitation = f"Sign in to the dashboard: {self.link(TokenRequest('service'))}"
        if self.started:
            self._say(self._invitation)

    def serve_until_stopped(self, say: Say, *more: str) -> None:
        self._say = say
        if self._needs_token:
            self._startup.add(self._show_first_token)
        _log.info(
            "serving", extra={"url": self.url, "roles": sorted(self.node.settings.node_roles())}
        )
        say("\n".join((f"Meterbook is listening on {self.url}", *more)))
        gc.freeze()
        gc.set_threshold(20_000)
        self.run([self._listener])

    def _show_first_token(self) -> None:
        if first := create_first_service_token(self.node.db):
            self._say(f"Service token, shown this once: {first.token}")

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._startup.is_done:
            await self._app(scope, receive, send)
        elif scope["path"] in ("/health", "/ready"):
            await json_response(Health("down", _DISK_IS_FULL), 503)(scope, receive, send)
        else:
            refusal = error_response(Unavailable(_DISK_IS_FULL), scope["path"])
            await Lingering(refusal)(scope, receive, send)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_CHECK == 0:
            self._watchdog.check(self.server_state.connections, time.monotonic())
        if counter % _TICKS_PER_RETRY == 0 and not self._startup.is_done:
            await asyncio.to_thread(self._startup.resume)
        if counter % _TICKS_PER_TRIM == 0 and self._startup.is_done and self._uses_s3:
            await asyncio.to_thread(self._drop_old_copies)
        return await super().on_tick(counter)

    def _drop_old_copies(self) -> None:
        """An erasure on another node cannot reach this one's copies of the files in S3."""
        with suppress(Unavailable), self.node.db.read() as tx:
            tx.archive.drop_copies(but={file.file_name for file in stored_files(tx)})

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.to_thread(self.senders.close)
        await super().shutdown(sockets)
