"""The ledger's entries, which are only ever appended, and the balances that they add up to."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import func, select, tuple_

from meterbook.core.errors import Conflict
from meterbook.core.times import LAST_MS, to_datetime
from meterbook.storage.execution_rows import HAS_LABELS
from meterbook.storage.hints import HAS_GIVEN_ID, NO_CHARGE, unindexed, unplanned
from meterbook.storage.labels import AllBut, Filters, holds, matching
from meterbook.storage.log.append import NOW
from meterbook.storage.log.scan import Basis, Range
from meterbook.storage.orgs import is_of, org_id_of
from meterbook.storage.rare import FEW_MAX, few_executions
from meterbook.storage.schema import balances, facts, label_sets, ledger, tag_sets
from meterbook.storage.transaction import Transaction

# An org and an account in it.
Account = tuple[str, str]
Kind = Literal["charge", "late_settlement", "correction", "refund", "topup", "adjustment"]

GENERATED_ID_PREFIX = "mb:"
_BALANCE_MICROS_MAX = 2**63 - 1


class Entry(NamedTuple):
    """A row of the ledger. A top-up or an adjustment has no execution: its `fact_id` is 0."""

    entry_no: int
    org_id: str
    kind: Kind
    account_id: str
    fact_id: int
    spend_delta_micros: int
    balance_delta_micros: int
    occurred_ms: int
    booked_ms: int
    given_id: str = ""
    reason: str = ""


SELECT_ENTRIES = select(ledger.c.entry_no, org_id_of(ledger), *list(ledger.c)[2:])
_WITH_EVENT_IDS = SELECT_ENTRIES.add_columns(facts.c.event_id).outerjoin_from(
    ledger, facts, facts.c.fact_id == ledger.c.fact_id
)


class EntryItem(Struct):
    entry_id: str
    org_id: str
    kind: Kind
    account_id: str
    event_id: str | None
    spend_delta_micros: int
    balance_delta_micros: int
    occurred_at: datetime
    booked_at: datetime
    reason: str


def entry_item(entry: Entry, event_id: str | None) -> EntryItem:
    return EntryItem(
        entry.given_id or f"{GENERATED_ID_PREFIX}{entry.entry_no}",
        entry.org_id,
        entry.kind,
        entry.account_id,
        event_id,
        entry.spend_delta_micros,
        entry.balance_delta_micros,
        to_datetime(entry.occurred_ms),
        to_datetime(entry.booked_ms),
        entry.reason,
    )


def entries_by_fact(tx: Transaction, fact_ids: Collection[int]) -> dict[int, list[Entry]]:
    found: dict[int, list[Entry]] = {fact_id: [] for fact_id in fact_ids}
    if found:
        wanted = tx.one_of(ledger.c.fact_id, found)
        for entry in sorted(map(Entry._make, tx.rows(SELECT_ENTRIES.where(wanted)))):
            found[entry.fact_id].append(entry)
    return found


def entry_with_id(tx: Transaction, org_id: str, given_id: str) -> EntryItem | None:
    wanted = (HAS_GIVEN_ID, is_of(ledger.c.org_no, [org_id]), ledger.c.given_id == given_id)
    row = tx.row(_WITH_EVENT_IDS.where(*wanted))
    return None if row is None else entry_item(Entry._make(row[:-1]), row.event_id)


def entries_before(
    tx: Transaction,
    org_id: str,
    basis: Basis,
    start_ms: int,
    before: tuple[int, int],
    filters: Filters,
    kinds: Collection[Kind],
    limit: int,
) -> list[tuple[Entry, str | None]]:
    """Entries and their event ids, newest first. `before` is a time and an entry's number."""
    within = (start_ms, before[0] + 1) if basis == "occurred" else (0, LAST_MS)
    few = _few_facts(tx, org_id, filters, within)
    org_no, *order = (
        column if few is None else unindexed(column)
        for column in (ledger.c.org_no, ledger.c[f"{basis}_ms"], ledger.c.entry_no)
    )
    # An entry has its execution's labels, except that it keeps the account it was booked to.
    of_execution = {name: values for name, values in filters.items() if name != "account"}
    statement = (
        _WITH_EVENT_IDS.outerjoin(label_sets, HAS_LABELS)
        .outerjoin(tag_sets, tag_sets.c.tag_no == unindexed(facts.c.tag_no))
        .where(is_of(org_no, [org_id]), order[0] >= start_ms, tuple_(*order) < before)
        .where(*matching(of_execution))
        .order_by(*(column.desc() for column in order))
        .limit(limit)
    )
    if few is not None:
        statement = statement.where(tx.one_of(ledger.c.fact_id, few))
    if of_execution:
        statement = statement.where(unplanned(ledger.c.fact_id != 0))
    if "account" in filters:
        statement = statement.where(unplanned(holds(ledger.c.account_id, filters["account"])))
    if kinds:
        statement = statement.where(ledger.c.kind.in_(set(kinds)))
    return [(Entry._make(row[:-1]), row.event_id) for row in tx.rows(statement)]


def _few_facts(tx: Transaction, org_id: str, filters: Filters, within: Range) -> list[int] | None:
    """Every `fact_id` that a matching entry can have, if they are few."""
    if (found := few_executions(tx, org_id, filters, within)) is None:
        return None
    if "account" not in filters:
        return list(found)
    if isinstance(accounts := filters["account"], AllBut):
        return None
    # An execution that has left an account has some entry there that is not a charge.
    changed = select(ledger.c.fact_id).where(NO_CHARGE, tx.one_of(ledger.c.account_id, accounts))
    others = tx.values(changed.limit(FEW_MAX + 1))
    return [*found, *others] if len(others) <= FEW_MAX else None


def posted_sums(
    tx: Transaction, org_id: str, booked: Range, numbers: Range
) -> Iterator[tuple[str, Kind, int]]:
    """The sum of each account's top-ups, and of its adjustments, over a range of booking time.

    Only the entries after the first of `numbers`, and up to the second, are counted.
    """
    by = (ledger.c.account_id, ledger.c.kind)
    summed = (
        select(*by, func.sum(ledger.c.balance_delta_micros))
        .where(ledger.c.fact_id == 0, is_of(unindexed(ledger.c.org_no), [org_id]))
        .where(ledger.c.booked_ms >= booked[0], ledger.c.booked_ms < booked[1])
        .where(unplanned(ledger.c.entry_no.between(numbers[0] + 1, numbers[1])))
        .group_by(*by)
    )
    return ((account_id, kind, int(micros)) for account_id, kind, micros in tx.each(summed))


def read_balances(tx: Transaction, accounts: Collection[Account]) -> dict[Account, int]:
    key = [balances.c.org_id, balances.c.account_id]
    return {row[:2]: row[2] for row in tx.rows(select(balances).where(tx.among(key, accounts)))}


def add_to_balance(known: dict[Account, int], account: Account, micros: int) -> None:
    balance_micros = known.get(account, 0) + micros
    if abs(balance_micros) > _BALANCE_MICROS_MAX:
        raise Conflict("the account's balance would not fit in 64 bits")
    known[account] = balance_micros


def append_entries(
    tx: Transaction, entries: Sequence[Entry], org_nos: Mapping[str, int], now_ms: int
) -> None:
    """The caller holds the log's lock, which also guards the balances."""
    insert_entries(tx, entries, org_nos, now_ms)
    add_to_balances(tx, entries)


def insert_entries(
    tx: Transaction, entries: Sequence[Entry], org_nos: Mapping[str, int], now_ms: int
) -> None:
    rows = [
        (e[0], org_nos[e.org_id], *e[2:8], now_ms if e.booked_ms == NOW else e.booked_ms, *e[9:])
        for e in entries
    ]
    tx.insert(ledger, rows)


def add_to_balances(tx: Transaction, entries: Sequence[Entry]) -> None:
    changes: Counter[Account] = Counter()
    for entry in entries:
        changes[entry.org_id, entry.account_id] += entry.balance_delta_micros
    totals = read_balances(tx, changes) if changes else {}
    for account, micros in changes.items():
        add_to_balance(totals, account, micros)
    tx.replace(balances, [(*account, micros) for account, micros in totals.items()])


def balance_changes(tx: Transaction, org_id: str, after_entry_no: int) -> Iterator[tuple[str, int]]:
    later = (ledger.c.entry_no > after_entry_no, is_of(unindexed(ledger.c.org_no), [org_id]))
    summed = select(ledger.c.account_id, func.sum(ledger.c.balance_delta_micros)).where(*later)
    return ((account_id, int(n)) for account_id, n in tx.rows(summed.group_by(ledger.c.account_id)))


def last_top_up(tx: Transaction, org_id: str, account_id: str) -> int:
    """The number of the last entry that an admin posted in an account's favour, or 0."""
    own = (is_of(unindexed(ledger.c.org_no), [org_id]), ledger.c.account_id == account_id)
    posted = select(func.max(ledger.c.entry_no)).where(ledger.c.fact_id == 0, *own)
    return tx.value(posted.where(ledger.c.balance_delta_micros > 0)) or 0
