"""The head of the log: its counters, and the lock that orders all who append.

A database sequence would not do. On PostgreSQL a lower number can commit after a higher one, and
a rollup that had moved past it would skip it for ever.
"""

from collections.abc import Iterable

from msgspec import Struct, structs
from sqlalchemy import select, update

from meterbook.core.measures import MEASURES
from meterbook.core.times import HOUR_MS, Clock
from meterbook.storage.schema import log_head
from meterbook.storage.transaction import Transaction


class Head(Struct):
    """The last number given to each thing, and the last booking time."""

    event_seq: int
    entry_no: int
    request_no: int
    booked_ms: int
    lock_count: int  # how often the lock has been taken, by anyone but a projector
    ahead_ms: int  # the latest booking time that was ever set back
    used_measures: str  # the names of those that any line has held, with spaces between
    erasures: int  # rises at each step of an erasure, so that no older copy is stored after it

    def is_ahead(self, now_ms: int) -> bool:
        """Whether something was booked while a clock was wrong."""
        return self.booked_ms > now_ms + HOUR_MS

    def unused_measures(self) -> set[str]:
        """The measures that no line has ever held.

        Most books never use half of them, and a query is faster the fewer it sums.
        """
        return set(MEASURES).difference(self.used_measures.split())

    def use_measures(self, names: Iterable[str]) -> None:
        self.used_measures = " ".join(sorted({*self.used_measures.split(), *names}))


_COLUMNS = [log_head.c[name] for name in Head.__struct_fields__]
_SELECT = select(*_COLUMNS)
_LOCK = update(log_head).returning(*_COLUMNS)


def read_head(tx: Transaction) -> Head:
    return Head(*tx.row(_SELECT))


def lock_head(tx: Transaction, is_counted: bool = True) -> Head:
    """Take the log's lock until the transaction ends. On SQLite, the writer already has it.

    When it is counted, each page that a projector has decided meanwhile is decided again.
    """
    return Head(*tx.rows(_LOCK.values(lock_count=log_head.c.lock_count + int(is_counted)))[0])


def begin_booking(tx: Transaction, clock: Clock, is_counted: bool = True) -> Head:
    """Take the log's lock, and only then read the clock. Booking time never goes back."""
    head = lock_head(tx, is_counted)
    head.booked_ms = max(head.booked_ms, clock())
    return head


def store_head(tx: Transaction, head: Head) -> None:
    tx.execute(update(log_head).values(structs.asdict(head)))


def stop_older_work(tx: Transaction) -> None:
    """For an erasure. No page, file or rollup's rows that were made before now will be stored."""
    lock_head(tx)
    tx.execute(update(log_head).values(erasures=log_head.c.erasures + 1))
