"""`meterbook demo`: a node on sample books, with a trickle of new calls."""

import logging
import threading
from collections.abc import Callable

from meterbook.books.access.tokens import TokenRequest
from meterbook.core.errors import Unavailable
from meterbook.core.system.settings import Settings, split_address
from meterbook.core.times import MINUTE_MS, SECOND_MS, now_ms
from meterbook.ops.demo import company, filling, traffic
from meterbook.ops.opening import open_books
from meterbook.server.serve import Say, open_node
from meterbook.storage.database import Database
from meterbook.transport.listening import listen

_log = logging.getLogger(__name__)


def prepare(settings: Settings, progress: Callable[[float], None]) -> None:
    listen(*split_address("listen", settings.listen)).close()  # before the wait, not after it
    with open_books(settings) as db:
        filling.fill(db, now_ms(), progress)


def serve_demo(settings: Settings, say: Say) -> None:
    with open_node(settings) as server, server.senders:
        stopping = threading.Event()
        thread = threading.Thread(target=_trickle, args=(server.node.db, stopping), daemon=True)
        thread.start()
        server.senders.callback(thread.join)
        server.senders.callback(stopping.set)
        server.serve_until_stopped(
            say,
            f"This is sample data, kept apart in {settings.folder}",
            "",
            "Each link signs in once:",
            f"  Admin: {server.link(TokenRequest('service'))}",
            f"  User:  {server.link(TokenRequest('user', account_id=company.USER))}",
        )


def _trickle(db: Database, stopping: threading.Event) -> None:
    sent_ms = now_ms() - MINUTE_MS
    while not stopping.wait(traffic.TRICKLE_MS / SECOND_MS / 2):
        until_ms = now_ms()
        try:
            filling.send(
                db, traffic.trickle(max(sent_ms, until_ms - MINUTE_MS), until_ms), until_ms
            )
            sent_ms = until_ms
        except Unavailable as error:
            _log.error("a sample call was not stored", extra={"cause": str(error)})
