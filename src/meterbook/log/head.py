"""The head of the log: its counters, and the lock that orders all who append.

A database sequence would not do. On PostgreSQL a lower number can commit after a higher one, and
a rollup that had moved past it would skip it for ever.
"""

from msgspec import Struct, structs
from sqlalchemy import select, update

from meterbook.db.schema import log_head
from meterbook.db.transaction import Transaction


class Head(Struct):
    """The last number given to each thing, and the last booking time."""

    event_seq: int
    entry_no: int
    request_no: int
    booked_ms: int


_SELECT = select(*(log_head.c[name] for name in Head.__struct_fields__))
_LOCK = _SELECT.with_for_update()


def read_head(tx: Transaction) -> Head:
    return Head(*tx.row(_SELECT))


def lock_head(tx: Transaction) -> Head:
    """Held until the transaction ends. On SQLite, being the writer is the lock."""
    return Head(*tx.row(_LOCK))


def store_head(tx: Transaction, head: Head) -> None:
    tx.execute(update(log_head).values(structs.asdict(head)))
