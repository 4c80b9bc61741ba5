"""Runs a node until it is told to stop."""

import gc
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack

import uvicorn

from meterbook.access.tokens import create_first_service_token
from meterbook.api.app import create_app
from meterbook.api.node import Node
from meterbook.books import open_books, store_unknown_keys
from meterbook.listening import listen, url_of
from meterbook.logs import configure_logging
from meterbook.server.supervisor import Supervisor
from meterbook.settings import Settings, split_address
from meterbook.times import now_ms

_SHUTDOWN_SECONDS = 20

_log = logging.getLogger(__name__)


def serve(settings: Settings, say: Callable[[str], None]) -> None:
    """`say` speaks to the operator. A new token goes there, and never to the log."""
    configure_logging(settings.log_level)
    roles, address = settings.node_roles(), split_address("listen", settings.listen)
    with ExitStack() as stack:
        db = stack.enter_context(open_books(settings))
        listener = stack.enter_context(listen(*address))
        node = Node(db, settings, now_ms)
        if "pipeline" in roles:
            store_unknown_keys(db, settings.unknown_keys or "trust")
            node.pipeline = stack.enter_context(Supervisor(settings))
        if not settings.service_token and (first := create_first_service_token(db)):
            say(f"Service token, shown this once: {first.token}")
        server = _server(node)
        say(f"Meterbook is listening on {url_of(listener)}")
        _log.info("serving", extra={"url": url_of(listener), "roles": sorted(roles)})
        _run(server, listener)
    _log.info("stopped")


def _server(node: Node) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(node),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)

    def stop(*_: object) -> None:
        server.should_exit = True

    # Uvicorn raises the signal again once it has drained. Handled here, it cannot cut short the
    # pipeline's own stop.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, stop)
    return server


def _run(server: uvicorn.Server, listener: socket.socket) -> None:
    gc.freeze()
    gc.set_threshold(20_000)
    server.run([listener])
