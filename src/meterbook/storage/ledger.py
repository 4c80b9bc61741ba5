"""The ledger's entries, which are only ever appended, and the balances that they add up to."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import select

from meterbook.core.errors import Conflict
from meterbook.core.times import to_datetime
from meterbook.storage.orgs import org_id_of
from meterbook.storage.schema import balances, ledger
from meterbook.storage.transaction import Transaction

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


def append_entries(
    tx: Transaction, entries: Sequence[Entry], org_nos: Mapping[str, int], booked_ms: int
) -> None:
    """The caller holds the log's lock, which also guards the balances."""
    if not entries:
        return
    totals: dict[tuple[str, str], int] = {}
    for entry in entries:
        account = (entry.org_id, entry.account_id)
        totals[account] = totals.get(account, 0) + entry.balance_delta_micros
    key = [balances.c.org_id, balances.c.account_id]
    for org_id, account_id, micros in tx.rows(select(balances).where(tx.among(key, totals))):
        totals[org_id, account_id] += micros
    if any(abs(micros) > _BALANCE_MICROS_MAX for micros in totals.values()):
        raise Conflict("the account's balance would not fit in 64 bits")
    tx.insert(ledger, [(e[0], org_nos[e.org_id], *e[2:8], booked_ms, *e[9:]) for e in entries])
    tx.replace(balances, [(*account, micros) for account, micros in totals.items()])
