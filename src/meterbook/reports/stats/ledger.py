"""Reading the ledger and the balances."""

from msgspec import Struct, field

from meterbook.books.owners.teams import read_teams
from meterbook.core.calendar import calendar_for
from meterbook.core.dimensions import TEAM
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.paging import PAGE_SIZE, Limit, Page, Paging
from meterbook.core.scope import READERS, Scope
from meterbook.core.teams import Teams
from meterbook.reports.stats.query import (
    Query,
    RangeSelection,
    Selection,
    check_accounts,
    make_query,
    scoped_filters,
    with_teams_resolved,
)
from meterbook.storage.database import Database
from meterbook.storage.labels import on_labels
from meterbook.storage.ledger import (
    EntryItem,
    balances_in,
    entries_before,
    entry_item,
)
from meterbook.storage.log.scan import Basis
from meterbook.storage.row import Kind
from meterbook.storage.transaction import Transaction


class EntrySelection(RangeSelection, kw_only=True):
    basis: Basis = "booked"
    kind: list[Kind] = field(default_factory=list)
    limit: Limit = PAGE_SIZE
    cursor: str | None = None


class BalanceSelection(Selection, kw_only=True):
    limit: Limit = PAGE_SIZE
    cursor: str | None = None


class Balance(Struct):
    account_id: str
    balance_micros: int


def list_entries(
    db: Database, scope: Scope, selection: EntrySelection, now_ms: int
) -> Page[EntryItem]:
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms, selection.basis)
        return Page(
            *entry_page(tx, scope, query, selection.kind, Paging(selection.limit, selection.cursor))
        )


def entry_page(
    tx: Transaction, scope: Scope, query: Query, kinds: list[Kind], paging: Paging
) -> tuple[list[EntryItem], str | None]:
    """Newest first."""
    before = min(paging.after(tuple[int, int]) or (query.end_ms, 0), (query.end_ms, 0))
    org_id, basis = query.org_ids[0], query.basis
    found = entries_before(
        tx,
        org_id,
        basis,
        query.start_ms,
        before,
        query.filters,
        kinds,
        paging.limit + 1,
        scope.sees_cost,
    )
    page, cursor = paging.take(found, lambda row: (getattr(row[0], f"{basis}_ms"), row[0].entry_no))
    return [entry_item(entry, event_id, scope.sees_cost) for entry, event_id in page], cursor


def list_balances(
    db: Database, scope: Scope, selection: BalanceSelection, now_ms: int
) -> Page[Balance]:
    """A balance is in the team that its account has now."""
    scope.require(*READERS, "user")
    if scope.key:
        raise Forbidden("a balance covers the whole account, and this token is for one key")
    if selection.tz is not None:
        calendar_for(selection.tz)
    paging = Paging(selection.limit, selection.cursor)
    org_id = scope.org(selection.org_id)
    asked_for = scoped_filters(scope, selection.filters)
    if others := asked_for.keys() - {"account", TEAM}:
        raise BadInput(f"{min(others)}: balances can be filtered by account or team only")
    (after,) = paging.after(tuple[str]) or (None,)
    with db.read() as tx:
        teams = read_teams(tx, org_id) if TEAM in asked_for else Teams()
        teams = teams.during(now_ms, now_ms + 1)
        check_accounts(scope, teams, asked_for.get("account", ()))
        among = on_labels(with_teams_resolved(asked_for, teams)).values()
        found = balances_in(tx, org_id, *among, after=after, limit=paging.limit + 1)
    rows, cursor = paging.take(found, lambda row: row[:1])
    return Page([Balance(*row) for row in rows], cursor)
