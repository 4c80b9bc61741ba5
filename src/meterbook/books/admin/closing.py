"""Makes sure that nothing more can be booked in a month that has ended."""

from contextlib import suppress

from meterbook.core.errors import Unavailable
from meterbook.storage.database import Database
from meterbook.storage.log.head import lock_head, read_head, store_head


def end_bookings_before(db: Database, end_ms: int) -> None:
    """Wait for any booking that is under way, and have all later ones booked from `end_ms` on.

    If the database cannot be written, nothing happens, and the month does not become final yet.
    """
    with db.read() as tx:
        if read_head(tx).booked_ms >= end_ms or tx.is_read_only():
            return
    with suppress(Unavailable), db.write() as tx:
        head = lock_head(tx)
        head.booked_ms = max(head.booked_ms, end_ms)
        store_head(tx, head)
