"""The ledger's entries since a place in the log, for a warehouse that follows the books.

Places are given in the order of commits, so nothing can appear later behind one that was read.
"""

from collections.abc import Iterator
from datetime import datetime

from meterbook.books.owners.teams import read_teams
from meterbook.core.dimensions import DIMENSIONS
from meterbook.core.errors import Conflict
from meterbook.core.provider_ids import endpoint_for
from meterbook.core.scope import Scope
from meterbook.reports.exports.formats import Sheet
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import entries_in_log, entry_item
from meterbook.storage.log.head import read_head

_EVENTS_PER_PAGE = 5_000
ENTRY_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("booked_at", "occurred_at"), datetime),
    **dict.fromkeys(("entry_id", "kind", "account_id", "event_id", "reason"), str),
    **dict.fromkeys(("spend_delta_micros", "balance_delta_micros"), int),
}
_OWN = ENTRY_COLUMNS | {"cost_micros": int}
_LABELS = ("org_id", "currency", "team", *DIMENSIONS, "request_id", "session", "tags")


def feed_sheet(db: Database, scope: Scope, org_id: str | None, after: int) -> tuple[Sheet, int]:
    """The entries, oldest first, and the place to go on from."""
    org_id = scope.viewed(org_id)
    with db.read() as tx:
        last_seq, currency = read_head(tx).event_seq, read_installation(tx).currency
        teams = read_teams(tx, org_id)
    if after > last_seq:
        raise Conflict(
            f"after: the books have only reached {last_seq}. If they were restored from a backup, "
            "load the warehouse again from 0"
        )

    def rows() -> Iterator[tuple[object, ...]]:
        for first_seq in range(after + 1, last_seq + 1, _EVENTS_PER_PAGE):
            with db.read() as tx:
                within = first_seq, min(first_seq + _EVENTS_PER_PAGE - 1, last_seq)
                page = entries_in_log(tx, org_id, within)
                calls = {e.fact_id: e for e in lookup.by_id(tx, {n.fact_id for _, n in page})}
            for seq, entry in page:
                labels = {"org_id": org_id, "currency": currency}
                if e := calls.get(entry.fact_id):
                    labels |= e.dimensions._asdict()
                    labels["endpoint"] = endpoint_for(scope, e.dimensions.endpoint)
                    labels |= {"request_id": e.request_id, "session": e.session, "tags": e.tags}
                team = teams.at(entry.account_id, entry.occurred_ms)
                labels |= {"account": entry.account_id, "team": team}
                item = entry_item(entry, e.event_id if e else None)
                own = (getattr(item, name) for name in _OWN)
                yield (*own, seq, *(labels.get(name, "") for name in _LABELS))

    return Sheet(_OWN | {"seq": int} | dict.fromkeys(_LABELS, str), rows()), last_seq
