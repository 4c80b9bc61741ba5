"""The process that fetches from CLIProxyAPI: to a WAL at once, and from there to the books."""

import logging
import signal
import threading
import time
from contextlib import closing, suppress

from msgspec.structs import replace

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.scope import SERVICE
from meterbook.core.system.json_logging import configure_logging
from meterbook.core.system.settings import Settings
from meterbook.core.text import describe
from meterbook.core.times import now_ms
from meterbook.ingest.collector.ingest import ingest
from meterbook.ingest.collector.senders import Link, SenderId, Senders, lock_senders
from meterbook.ingest.sources.cpa.feed import Feed
from meterbook.ingest.sources.cpa.management import Management
from meterbook.ingest.sources.cpa.record import SOURCE_ID, Converter
from meterbook.proxy.outbox.wal import Wal
from meterbook.server.processes.child import run_child, watch_parent
from meterbook.server.processes.supervisor import WorkerOrders
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation

_WAL_BYTES_MAX = 2**30
_BATCH_SIZE = 1_000
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_REPORT_SECONDS = 10

_log = logging.getLogger("meterbook.cpa")


class Intake:
    def __init__(self, db: Database, settings: Settings, stopping: threading.Event) -> None:
        self._db, self._stopping = db, stopping
        self._id = SenderId(SOURCE_ID, settings.cpa_org)
        with db.read() as tx:
            calendar = read_installation(tx).calendar
            before = Senders(tx, [SOURCE_ID])[self._id].link
        self._since_ms = calendar.parse("cpa_since", settings.cpa_since or 0)
        self._converter, self._keeping = (
            Converter(settings.cpa_org, calendar.zone),
            threading.Lock(),
        )
        self._wal = Wal(settings.folder / "cpa-wal", _WAL_BYTES_MAX, now_ms)
        cpa = Management(settings.cpa_url or "", settings.cpa_key or "")
        self._feed = Feed(cpa, self._keep, stopping, before)
        self._reported: tuple[Link | None, float] = (None, 0)

    def run(self) -> None:
        fetching = threading.Thread(target=self._fetch, daemon=True)
        fetching.start()
        while not self._stopping.wait(_GATHER_SECONDS):
            try:
                self._store()
                self._report()
            except Unavailable as error:
                _log.error("records are waiting for storage", extra={"cause": str(error)})
                self._stopping.wait(_RETRY_SECONDS)
        fetching.join()
        with suppress(Unavailable), closing(self._wal):
            self._store()

    def _fetch(self) -> None:
        try:
            self._feed.run()
        except Exception:
            _log.exception("fetching failed")
            self._stopping.set()  # the node starts this process again

    def _keep(self, records: list[bytes]) -> None:
        with self._keeping:
            events = []
            for record in records:
                try:
                    event = self._converter.convert(record)
                except BadInput as error:
                    self._unreadable(str(error))
                    continue
                if event and int(event.event_time) >= self._since_ms:
                    events.append(event)
            # A failed fsync may have dropped the pages, so write again: the books ignore a repeat.
            while events:
                try:
                    self._wal.append(events)
                    self._wal.sync()
                    return
                except OSError as error:
                    _log.error("the WAL cannot be written", extra={"cause": describe(error)})
                    time.sleep(_RETRY_SECONDS)

    def _store(self) -> None:
        while (batch := self._wal.read(_BATCH_SIZE)).offsets:
            for rejection in ingest(self._db, SERVICE, batch.events, now_ms()).errors:
                self._unreadable(rejection.message)
            self._wal.mark_delivered(batch)
            if not batch.has_more:
                return

    def _unreadable(self, cause: str) -> None:
        _log.error("a record could not be read", extra={"cause": cause})
        self._feed.count_unreadable()

    def _report(self) -> None:
        link, (last, last_at) = self._feed.link(), self._reported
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
    with closing(Database(settings.database_url, settings.segment_folder)) as db:
        Intake(db, settings, stopping).run()


if __name__ == "__main__":
    run_child(main, WorkerOrders)
