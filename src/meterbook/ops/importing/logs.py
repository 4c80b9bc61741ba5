"""Loads the calls and the quotas that are new in coding tools' logs."""

import getpass
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from meterbook.books.quotas.snapshots import Snapshot
from meterbook.books.quotas.state import state_from_headers
from meterbook.core.errors import MeterbookError
from meterbook.core.text import clean_name
from meterbook.core.times import DAY_MS, now_ms, to_datetime
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.scanning import Scan
from meterbook.ingest.sources.coding_tools.tools import Place
from meterbook.ingest.sources.records import Note, Progress
from meterbook.ops.importing.destinations import Books, Destination
from meterbook.ops.importing.following import Terms
from meterbook.ops.importing.history import QUOTAS_MAX, Description, is_undone
from meterbook.ops.importing.overlaps import Overlaps
from meterbook.ops.importing.storing import Held, Imported, import_checked, setter_of
from meterbook.ops.importing.summary import Summary


def load_logs(
    destination: Destination | Held | None, terms: Terms, scan: Scan, progress: Progress
) -> Imported:
    with closing(scan.events(progress, "subscription" in dict(terms.fixed))) as events:
        given = map(setter_of(dict(terms.fixed)), events)
        result = import_checked(destination, given, terms.within, terms.import_id)
    if not isinstance(destination, Held | None) and (
        quotas := list(_quotas_in(scan, terms, isinstance(destination, Books)))
    ):
        with suppress(MeterbookError):  # the next call brings a newer one
            described = Description(Summary(), org_id=terms.org_id, quotas=quotas[:QUOTAS_MAX])
            destination.describe(described)
    return result


def load_more(
    books: Books, terms: Terms, places: Sequence[Place], state: ScanState, note: Note
) -> int:
    """Go on with an earlier import. Unlike a new one, this brings back nothing that was undone."""
    if is_undone(books.db, terms.org_id, terms.import_id):
        return 0
    overlaps = Overlaps(books, terms.org_id, lambda _: None)
    if overlaps.count_undone() == state.undone_imports:
        forget_if_lost(books, terms.org_id, state)
    result = load_logs(books, terms, Scan(places, state, note), lambda _: None)
    state.save()
    return result.added


def forget_if_lost(destination: Destination, org_id: str, state: ScanState) -> None:
    """The books may have been restored from a backup."""
    if state.last_sent and destination.lacks(org_id, state.last_sent):
        state.forget_calls()


def login_name() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def _quotas_in(scan: Scan, terms: Terms, is_here: bool) -> Iterator[Snapshot]:
    """Where the books may have several people's plans, a name says whose it is."""
    account = dict(terms.fixed).get("account_id")
    whose = "" if not account or (is_here and account == login_name()) else f" ({account})"
    for quota in scan.quotas.values():
        if 0 <= quota.at_ms < now_ms() + DAY_MS and (
            state := state_from_headers(quota.headers, quota.at_ms)
        ):
            yield Snapshot(
                upstream=clean_name(quota.name + whose),
                observed_at=to_datetime(quota.at_ms),
                windows=state.windows,
                plan=state.plan,
            )
