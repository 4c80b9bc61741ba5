"""Where imported events go: into these books, or to a server."""

from collections.abc import Sequence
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
from meterbook.proxy.outbox.collector import HttpCollector
from meterbook.proxy.outbox.limits import Limits
from meterbook.proxy.outbox.outbox import Outbox
from meterbook.storage.database import Database
from meterbook.storage.raw_events import status_of
from meterbook.storage.schema import installation


class Books:
    """The books on this machine. `name` identifies them in the state of a scan of logs."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self.db, self._clock = db, clock
        with db.read() as tx:
            self.name: str = tx.value(select(installation.c.books_id))

    def store(self, events: Sequence[UsageEvent]) -> int:
        """Return how many events were new, once the books show them."""
        raws = [msgspec.json.encode(event) for event in events]
        accepted = ingest(self.db, SERVICE, raws, self._clock()).accepted
        project_all(self.db, self._clock)
        fold_all(self.db, self._clock)
        return accepted

    def lacks(self, org_id: str, event_id: str) -> bool:
        with self.db.read() as tx:
            return status_of(tx, org_id, event_id) is None


class Server:
    """A server, reached through an outbox. What cannot be delivered now goes with the next run."""

    def __init__(self, collector: HttpCollector, folder: Path) -> None:
        # The token is part of the name, so a new token sends all the logs again. The old one may
        # have had its events rejected, or may have belonged to books that are gone.
        self.name = derived_id("server", collector.url, collector.token)
        self.folder = folder
        self._outbox = Outbox(folder, collector, Limits(), sender="import")

    def close(self) -> None:
        self._outbox.close()

    def store(self, events: Sequence[UsageEvent]) -> int:
        try:
            self._outbox.store(events)
        except Unavailable as error:
            raise Unavailable(_naming_flags(str(error))) from None
        if not self._outbox.uploader.problem:
            self._outbox.uploader.step()
        return len(events)

    def lacks(self, org_id: str, event_id: str) -> bool:
        """A server cannot be asked, so we assume that it has what it was sent."""
        return False

    def deliver(self) -> None:
        self._outbox.uploader.step()
        if problem := self._outbox.uploader.problem:
            raise Unavailable(
                f"{_naming_flags(problem)}; the calls are kept, and go with the next run"
            )

    def rejected_count(self) -> int:
        figures = self._outbox.metrics.figures()
        return figures["usage_events_dead_letter_total"] + figures["usage_events_dropped_total"]


def _naming_flags(problem: str) -> str:
    """The outbox names the proxy's settings. An import has flags in their place."""
    return problem.replace("collector_token", "--token").replace("collector_url", "--to")


Destination = Books | Server
