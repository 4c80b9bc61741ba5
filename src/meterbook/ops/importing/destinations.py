"""Where imported events go: into these books, or to a server."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec

from meterbook.books.admin.replacing import Replacement, replace_rows
from meterbook.books.admin.undoing import Undone, UndoRequest, undo_import
from meterbook.books.projector.worker import project_all
from meterbook.core.errors import Conflict, Unavailable
from meterbook.core.events.decoding import Decoded
from meterbook.core.events.event import UsageEvent
from meterbook.core.scope import SERVICE
from meterbook.core.times import Clock
from meterbook.ingest.collector.ingest import ingest
from meterbook.ingest.sources.fields import derived_id
from meterbook.ops.importing.history import Description, Findings, describe_import
from meterbook.ops.pipeline.folding import fold_all
from meterbook.storage.database import Database
from meterbook.storage.erasures import anonymous_ids
from meterbook.storage.event_queue import is_projected
from meterbook.storage.installation import read_installation
from meterbook.transport import remote

if TYPE_CHECKING:
    from meterbook.transport.outbox.collector import HttpCollector


class Books:
    """The books on this machine. `name` identifies them in the state of a scan of logs."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self.db, self._clock = db, clock
        with db.read() as tx:
            self.name = read_installation(tx).books_id

    def store(self, events: Sequence[UsageEvent]) -> int:
        """Return how many events were new, once the books show them."""
        checked = [Decoded(event, msgspec.json.encode(event).decode()) for event in events]
        receipt = ingest(self.db, SERVICE, checked, self._clock())
        if receipt.errors:  # each event has been checked, so the import itself was undone
            raise Conflict(receipt.errors[0].message)
        self.project()
        return receipt.accepted

    def project(self) -> None:
        project_all(self.db, self._clock)

    def fold(self) -> None:
        """Answers are right without this. It is quicker once than after each batch."""
        fold_all(self.db, self._clock)

    def has_erased(self, org_id: str, account_id: str) -> bool:
        with self.db.read() as tx:
            return bool(anonymous_ids(tx, org_id, [account_id]))

    def describe(self, description: Description) -> Findings:
        return describe_import(self.db, SERVICE, description)

    def undo(self, import_id: str, request: UndoRequest) -> Undone:
        result = undo_import(self.db, SERVICE, import_id, request, self._clock)
        if request.commit:
            fold_all(self.db, self._clock)
        return result

    def replace(self, request: Replacement) -> Undone:
        result = replace_rows(self.db, SERVICE, request, self._clock)
        if request.commit:
            fold_all(self.db, self._clock)
        return result

    def lacks(self, org_id: str, event_id: str) -> bool:
        with self.db.read() as tx:
            return is_projected(tx, org_id, event_id) is None


class Remote(remote.Remote):
    """The routes of a server that an import calls."""

    def describe(self, description: Description) -> Findings:
        return self.post("/v1/imports/describe", description, Findings)

    def undo(self, import_id: str, request: UndoRequest) -> Undone:
        return self.post(f"/v1/imports/{quote(import_id, '')}/undo", request, Undone)

    def replace(self, request: Replacement) -> Undone:
        return self.post("/v1/imports/replace", request, Undone)


class Server(Remote):
    """A server, reached through an outbox. What cannot be delivered now goes with the next run."""

    def __init__(self, collector: "HttpCollector", folder: Path) -> None:
        from meterbook.transport.outbox.event_queue import Limits
        from meterbook.transport.outbox.outbox import Outbox

        # The token is part of the name, so a new token sends all the logs again. The old one may
        # have had its events rejected, or may have belonged to books that are gone.
        self.name = derived_id("server", collector.url, collector.token)
        super().__init__(collector.url, collector.token)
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


def undo_whole(destination: Books | Remote, import_id: str, request: UndoRequest) -> Undone:
    """Go through all the pages, and add up their results."""
    whole, cursor = Undone(request.commit), None
    while True:
        page = destination.undo(import_id, msgspec.structs.replace(request, cursor=cursor))
        for name in Undone.__struct_fields__[1:-1]:
            setattr(whole, name, getattr(whole, name) + getattr(page, name))
        if (cursor := page.next_cursor) is None:
            return whole
