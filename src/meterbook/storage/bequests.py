"""The undone executions whose refund or review's decision waits for the call to be seen again."""

from collections.abc import Mapping

from sqlalchemy import delete, select

from meterbook.storage.schema import bequests
from meterbook.storage.transaction import Transaction

# The digest of the name of the event that is expected in its place.
Heir = tuple[int, int]


def load_bequests(tx: Transaction) -> dict[int, Heir]:
    return {row[0]: (row[1], row[2]) for row in tx.rows(select(bequests))}


def store_bequests(tx: Transaction, changes: Mapping[int, Heir | None]) -> None:
    """By `fact_id`. One with no heir has been handed on."""
    if changes:
        tx.execute(delete(bequests).where(tx.one_of(bequests.c.fact_id, changes)))
        tx.insert(bequests, [(fact_id, *heir) for fact_id, heir in changes.items() if heir])
