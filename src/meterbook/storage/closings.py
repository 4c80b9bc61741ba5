"""The closings of months, as they are stored."""

from typing import NamedTuple

from sqlalchemy import select

from meterbook.storage.schema import closings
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
    hides_moves: int = 0


def read_closings(tx: Transaction, org_id: str) -> list[Closing]:
    """The earliest first."""
    found = select(closings).where(closings.c.org_id == org_id).order_by(closings.c.month)
    return list(map(Closing._make, tx.rows(found)))
