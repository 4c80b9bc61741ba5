"""The closings of months, as they are stored."""

from typing import NamedTuple

from sqlalchemy import func, select

from meterbook.storage.orgs import is_of
from meterbook.storage.schema import closings, ledger
from meterbook.storage.transaction import Transaction


class Closing(NamedTuple):
    org_id: str
    month: str
    timezone: str
    end_ms: int
    closed_ms: int
    event_seq: int
    entry_no: int
    directory_no: int
    spend_micros: int


def read_closings(tx: Transaction, org_id: str) -> list[Closing]:
    """The earliest first."""
    found = select(closings).where(closings.c.org_id == org_id).order_by(closings.c.month)
    return list(map(Closing._make, tx.rows(found)))


def spend_before(tx: Transaction, org_id: str, end_ms: int, entry_no: int) -> int:
    """The spend that occurred before a time, and was booked up to an entry."""
    within = (ledger.c.occurred_ms < end_ms, ledger.c.entry_no <= entry_no)
    summed = select(func.sum(ledger.c.spend_delta_micros)).where(is_of(ledger.c.org_no, [org_id]))
    return int(tx.value(summed.where(*within)) or 0)
