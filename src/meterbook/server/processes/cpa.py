"""The process that fetches CLIProxyAPI's records, and takes them through an outbox to the books."""

import logging
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from meterbook.books.owners.directory import name_upstreams
from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.events.batch import Rejection
from meterbook.core.events.event import UsageEvent
from meterbook.core.system.json_logging import configure_logging
from meterbook.core.system.settings import Settings
from meterbook.core.times import now_ms
from meterbook.ingest.collector.senders import Link, SenderId, Senders, lock_senders
from meterbook.ingest.sources.cpa.feed import Feed
from meterbook.ingest.sources.cpa.management import Management
from meterbook.ingest.sources.cpa.record import SOURCE_ID, Converter
from meterbook.ops.importing.local_collector import store_locally
from meterbook.server.processes.child import run_child, watch_parent
from meterbook.server.processes.supervisor import WorkerOrders
from meterbook.storage.database import Database, database_of
from meterbook.storage.installation import read_installation
from meterbook.transport.outbox.dead_letters import read_dead_letters
from meterbook.transport.outbox.event_queue import Limits
from meterbook.transport.outbox.outbox import Outbox

_CHECK_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_REPORT_SECONDS = 10
_HAS_DEAD_LETTERS = "some records were rejected; see meterbook dead-letters list"

_log = logging.getLogger("meterbook.cpa")


class Intake:
    def __init__(self, db: Database, settings: Settings, stopping: threading.Event) -> None:
        self._db, self._stopping = db, stopping
        self._id = SenderId(SOURCE_ID, settings.cpa_org)
        with db.read() as tx:
            calendar = read_installation(tx).calendar
            last_link = Senders(tx, [SOURCE_ID])[self._id].link
        self._since_ms = calendar.parse("cpa_since", settings.cpa_since or 0)
        self._converter = Converter(settings.cpa_org, calendar.zone)
        self._named: dict[str, str] = {}
        self._keeping = threading.Lock()
        self._folder = settings.cpa_wal_folder
        self._outbox = Outbox(
            self._folder, self._collect, Limits(back_off_seconds=(_RETRY_SECONDS,))
        )
        cpa = Management(settings.cpa_url or "", settings.cpa_key or "")
        self._feed = Feed(cpa, self._keep, stopping, last_link)
        self._reported: tuple[Link | None, float] = (None, 0)

    def run(self) -> None:
        with self._outbox:
            fetching = threading.Thread(target=self._fetch, daemon=True)
            fetching.start()
            while not self._stopping.wait(_CHECK_SECONDS):
                try:
                    self._name_upstreams()
                    self._report()
                except Unavailable as error:
                    _log.error("the link's state was not saved", extra={"cause": str(error)})
                    self._stopping.wait(_RETRY_SECONDS)
            fetching.join()

    def _fetch(self) -> None:
        try:
            self._feed.run()
        except Exception:
            _log.exception("fetching failed")
            self._stopping.set()  # the node starts this process again

    def _keep(self, records: list[bytes]) -> None:
        """Return only when the records are safe, because they cannot be fetched again."""
        with self._keeping:
            events = [event for record in records if (event := self._event_of(record))]
            while events:
                try:
                    self._outbox.store(events)
                    return
                except Unavailable as error:
                    _log.error("records are waiting for storage", extra={"cause": str(error)})
                    time.sleep(_RETRY_SECONDS)

    def _event_of(self, record: bytes) -> UsageEvent | None:
        """A record that cannot be read is counted but not kept, because it holds clear keys."""
        try:
            event = self._converter.convert(record)
        except Exception as error:
            cause = str(error) if isinstance(error, BadInput) else type(error).__name__
            _log.error("a record could not be read", extra={"cause": cause})
            self._feed.count_unreadable()
            return None
        return event if event and int(event.event_time) >= self._since_ms else None

    def _collect(self, events: Sequence[bytes]) -> list[Rejection]:
        rejections = store_locally(self._db, events)
        for _ in rejections:
            self._feed.count_unreadable()
        return rejections

    def _name_upstreams(self) -> None:
        if (names := self._converter.upstream_names.copy()) != self._named:
            name_upstreams(self._db, self._id.org_id, names, now_ms)
            self._named = names

    def _report(self) -> None:
        """Save the link's state for Data quality when it changes, and every ten seconds."""
        link, (last, last_at) = self._feed.link(), self._reported
        if not link.warning and any(read_dead_letters(self._folder)):
            link.warning = _HAS_DEAD_LETTERS
        times = {"checked_at": link.checked_at, "connected_at": link.connected_at}
        if last and replace(last, **times) == link and time.monotonic() < last_at + _REPORT_SECONDS:
            return
        with self._db.write(background=True) as tx:
            found = lock_senders(tx, [self._id])
            found[self._id].link = link
            found.store(tx, [self._id])
        self._reported = link, time.monotonic()


def main(orders: WorkerOrders) -> None:
    settings, stopping = orders.settings, threading.Event()
    configure_logging(settings.log_level)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    watch_parent(stopping, threading.Event())
    with closing(database_of(settings)) as db:
        Intake(db, settings, stopping).run()


if __name__ == "__main__":
    run_child(main, WorkerOrders)
