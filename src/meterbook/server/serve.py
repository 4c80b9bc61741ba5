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

from meterbook.books.access.sessions import create_link
from meterbook.books.access.tokens import TokenRequest, create_first_service_token
from meterbook.core.errors import Unavailable
from meterbook.core.system.json_logging import configure_logging
from meterbook.core.system.listening import listen, reachable, url_of
from meterbook.core.system.settings import Settings, split_address
from meterbook.core.times import now_ms, parse_time
from meterbook.ingest.sources.cpa.management import Management
from meterbook.ops.opening import (
    check_archive_is_here,
    open_books,
    store_segment_folder,
    store_unknown_keys,
)
from meterbook.server.api.app import create_app
from meterbook.server.api.node import Node
from meterbook.server.processes.supervisor import Supervisor, WorkerOrders
from meterbook.server.slow_clients import Watchdog
from meterbook.storage.database import Database

# Speaks to the operator. A new token goes there, and never to the log.
Say = Callable[[str], None]

_SHUTDOWN_SECONDS = 20
_CONNECTIONS_MAX = 900

_log = logging.getLogger(__name__)


def serve(settings: Settings, say: Say, is_watched: bool) -> None:
    """A link is as good as a token, so it is shown to a person and never to a service's log."""
    with open_node(settings) as server:
        more = []
        if is_watched and "query" in settings.node_roles():
            with suppress(Unavailable):  # as on a replica
                more.append(server.invitation())
        server.serve_until_stopped(say, *more)


@contextmanager
def open_node(settings: Settings) -> Iterator["NodeServer"]:
    configure_logging(settings.log_level)
    roles, address = settings.node_roles(), split_address("listen", settings.listen)
    with ExitStack() as stack:
        node = Node(stack.enter_context(open_books(settings)), settings, now_ms)
        if roles != {"collector"}:
            check_archive_is_here(node.db, settings)
        if settings.read_database:
            replica = Database(settings.read_database, settings.segment_folder)
            node.replica = stack.enter_context(closing(replica))
        for db in filter(None, (node.db, node.replica)):
            db.read_seconds_max = settings.request_seconds_max
        server = NodeServer(node, stack.enter_context(listen(*address)))
        if "pipeline" in roles:
            store_unknown_keys(node.db, settings.unknown_keys or "trust")
            store_segment_folder(node.db)
            # They stop in the reverse order, so the rollups see the projector's last page.
            for work in (*["backups"] * bool(settings.backup_dir), "rollups", "projector"):
                orders = WorkerOrders(work, replace(settings, service_token=None))
                node.workers[work] = stack.enter_context(Supervisor(work, "worker", orders))
            if settings.cpa_url:
                node.workers["cpa"] = stack.enter_context(_fetching_from_cpa(node))
        yield server
    _log.info("stopped")


def _fetching_from_cpa(node: Node) -> Supervisor:
    """A fault in its settings is one line here, and not a child that dies."""
    settings = replace(node.settings, service_token=None)
    Management(settings.cpa_url or "", settings.cpa_key or "")
    parse_time("cpa_since", settings.cpa_since or 0)
    return Supervisor("cpa", "cpa", WorkerOrders("cpa", settings))


class NodeServer(uvicorn.Server):
    def __init__(self, node: Node, listener: socket.socket) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(node),
                log_config=None,
                access_log=False,
                server_header=False,
                lifespan="off",
                ws="none",
                # Of uvicorn's two parsers, the one that bounds a request's head.
                http="h11",
                limit_concurrency=_CONNECTIONS_MAX,
                timeout_keep_alive=int(node.settings.request_seconds_max) + 1,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
        )
        self.node, self._listener, self.url = node, listener, url_of(listener)
        # What must stop first, because it sends its last events here.
        self.senders = ExitStack()
        self._watchdog = Watchdog(node.settings.request_seconds_max + 2)
        self._needs_token = not node.settings.service_token
        # Uvicorn raises a signal again once it has drained. Handled here, it cannot cut short the
        # stop of the other processes.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: setattr(self, "should_exit", True))

    def link(self, request: TokenRequest) -> str:
        return reachable(self.url) + create_link(self.node.db, request, now_ms())

    def invitation(self) -> str:
        return f"Sign in to the dashboard: {self.link(TokenRequest('service'))}"

    def serve_until_stopped(self, say: Say, *more: str) -> None:
        if self._needs_token and (first := create_first_service_token(self.node.db)):
            say(f"Service token, shown this once: {first.token}")
        _log.info(
            "serving", extra={"url": self.url, "roles": sorted(self.node.settings.node_roles())}
        )
        say("\n".join((f"Meterbook is listening on {self.url}", *more)))
        gc.freeze()
        gc.set_threshold(20_000)
        self.run([self._listener])

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:
            self._watchdog.check(self.server_state.connections, time.monotonic())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.to_thread(self.senders.close)
        await super().shutdown(sockets)
