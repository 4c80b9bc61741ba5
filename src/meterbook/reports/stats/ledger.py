"""Reading the ledger and the balances."""

from msgspec import Struct, field
from sqlalchemy import select, tuple_

from meterbook.core.calendar import calendar_for
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.paging import PAGE_SIZE, Limit, Page, Paging
from meterbook.core.scope import Scope
from meterbook.reports.stats.query import (
    Query,
    RangeSelection,
    Selection,
    make_query,
    scoped_filters,
)
from meterbook.storage.database import Database
from meterbook.storage.execution_rows import HAS_LABELS
from meterbook.storage.ledger import SELECT_ENTRIES, Entry, EntryItem, Kind, entry_item
from meterbook.storage.log.scan import Basis
from meterbook.storage.orgs import is_of
from meterbook.storage.schema import balances, facts, label_sets, ledger
from meterbook.storage.transaction import Transaction, unplanned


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
            *entry_page(tx, query, selection.kind, Paging(selection.limit, selection.cursor))
        )


def entry_page(
    tx: Transaction, query: Query, kinds: list[Kind], paging: Paging
) -> tuple[list[EntryItem], str | None]:
    """Newest first. An entry has its execution's dimensions, but the account it was booked to."""
    order = (ledger.c[f"{query.basis}_ms"], ledger.c.entry_no)
    before = min(paging.after(tuple[int, int]) or (query.end_ms, 0), (query.end_ms, 0))
    statement = (
        SELECT_ENTRIES.add_columns(facts.c.event_id)
        .outerjoin_from(ledger, facts, facts.c.fact_id == ledger.c.fact_id)
        .outerjoin(label_sets, HAS_LABELS)
        .where(is_of(ledger.c.org_no, query.org_ids), order[0] >= query.start_ms)
        .where(tuple_(*order) < before)
        .order_by(*(column.desc() for column in order))
        .limit(paging.limit + 1)
    )
    for name, values in query.filters.items():
        column = ledger.c.account_id if name == "account" else label_sets.c[name]
        statement = statement.where(unplanned(column.in_(values)))
    if kinds:
        statement = statement.where(ledger.c.kind.in_(set(kinds)))
    rows, cursor = paging.take(
        tx.rows(statement), lambda row: (getattr(row, order[0].name), row.entry_no)
    )
    return [entry_item(Entry._make(row[:-1]), row.event_id) for row in rows], cursor


def list_balances(db: Database, scope: Scope, selection: BalanceSelection) -> Page[Balance]:
    scope.require("admin", "user")
    if scope.key:
        raise Forbidden("a balance covers the whole account, and this token is for one key")
    if selection.tz is not None:
        calendar_for(selection.tz)
    paging = Paging(selection.limit, selection.cursor)
    statement = (
        select(balances.c.account_id, balances.c.balance_micros)
        .where(balances.c.org_id == scope.org(selection.org_id))
        .order_by(balances.c.account_id)
        .limit(paging.limit + 1)
    )
    for name, values in scoped_filters(scope, selection.filters).items():
        if name != "account":
            raise BadInput(f"{name}: balances can be filtered by account only")
        statement = statement.where(balances.c.account_id.in_(values))
    if after := paging.after(tuple[str]):
        statement = statement.where(balances.c.account_id > after[0])
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(statement), lambda row: (row.account_id,))
    return Page([Balance(*row) for row in rows], cursor)
