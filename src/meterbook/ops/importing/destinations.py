"""Where imported events go: into these books, or to a server."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec
from sqlalchemy import select

from meterbook.books.projector.worker import project_all
from meterbook.core.errors import Unavailable
from meterbook.core.events.event import UsageEvent
from meterbook.core.scope import SERVICE
from meterbook.core.times import Clock
from meterbook.ingest.collector.ingest import ingest
from meterbook.ingest.sources.fields import derived_id
from meterbook.ops.pipeline.folding import fold_all
from meterbook.proxy.outbox.collector import Collector
from meterbook.proxy.outbox.metrics import Metrics
from meterbook.proxy.outbox.numbering import Numbering
from meterbook.proxy.outbox.uploader import Uploader
from meterbook.proxy.outbox.wal import Wal
from meterbook.storage.database import Database
from meterbook.storage.raw_events import status_of
from meterbook.storage.schema import installation

_WAL_BYTES_MAX = 2**30
_UPLOAD_SIZE = 1_000


class Books:
    def __init__(self, db: Database, clock: Clock) -> None:
        self.db, self._clock = db, clock
        with db.read() as tx:
            self.name: str = tx.value(select(installation.c.books_id))

    def store(self, events: Sequence[UsageEvent]) -> int:
        """Return how many were new, once the books show them."""
        raws = [msgspec.json.encode(event) for event in events]
        accepted = ingest(self.db, SERVICE, raws, self._clock()).accepted
        project_all(self.db, self._clock)
        fold_all(self.db, self._clock)
        return accepted

    def lacks(self, org_id: str, event_id: str) -> bool:
        with self.db.read() as tx:
            return status_of(tx, org_id, event_id) is None


class Server:
    """Through a WAL, as the proxy sends: what cannot be delivered now goes with the next run."""

    def __init__(self, collector: Collector, folder: Path, clock: Clock) -> None:
        # What one token had rejected, or sent to books that are gone, another must send again.
        self.name = derived_id("server", collector.url, collector.token)
        self.folder, self._metrics = folder, Metrics()
        self._wal = Wal(folder, _WAL_BYTES_MAX, clock)
        self._numbering = Numbering(folder, "import")
        self._uploader = Uploader(self._wal, self._metrics, collector, _UPLOAD_SIZE, 0)

    def close(self) -> None:
        with closing(self._wal):
            self._numbering.close()

    def store(self, events: Sequence[UsageEvent]) -> int:
        for event in events:
            self._numbering.number(event)
        self._wal.append(events)
        self._wal.sync()
        if not self._uploader.problem:
            self._uploader.step()
        return len(events)

    def lacks(self, org_id: str, event_id: str) -> bool:
        """It cannot be asked."""
        return False

    def deliver(self) -> None:
        self._uploader.step()
        if problem := self._uploader.problem:
            problem = problem.replace("collector_token", "--token").replace("collector_url", "--to")
            raise Unavailable(f"{problem}; the calls are kept, and go with the next run")

    def refused(self) -> int:
        return self._metrics.figures()["usage_events_dead_letter_total"]


Destination = Books | Server
