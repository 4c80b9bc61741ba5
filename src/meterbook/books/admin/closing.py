"""Makes a month's statements final: by booking time once it has ended, and by occurrence when
an admin closes it."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from sqlalchemy import func, select

from meterbook.core.calendar import Month, range_of
from meterbook.core.errors import Conflict, Unavailable
from meterbook.core.scope import Scope
from meterbook.core.text import Name
from meterbook.core.times import Clock, to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.closings import Closing, read_closings
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import spend_before
from meterbook.storage.log.head import begin_booking, lock_head, read_head, store_head
from meterbook.storage.schema import closings, directory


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


class CloseRequest(Struct, forbid_unknown_fields=True):
    month: Month
    org_id: Name | None = None


class Closed(Struct):
    """`changed` is false if the month had been closed before."""

    org_id: str
    month: str
    closed_at: datetime
    changed: bool


def close_month(db: Database, scope: Scope, request: CloseRequest, clock: Clock) -> Closed:
    """Close a month that has ended, and all before it. This cannot be undone."""
    org_id, month = scope.administered(request.org_id), request.month
    with db.write() as tx:
        head, calendar = begin_booking(tx, clock), read_installation(tx).calendar
        earlier = read_closings(tx, org_id)
        if done := next((each for each in earlier if each.month >= month), None):
            return Closed(org_id, month, to_datetime(done.closed_ms), changed=False)
        end_ms = range_of(month, calendar)[1]
        if clock() < end_ms:
            raise Conflict("month: has not ended yet")
        if head.is_ahead(clock()):
            raise Conflict(
                "something was booked ahead of the clock; run: meterbook ledger set-back"
            )
        tx.lift_limits()
        closing = Closing(
            org_id,
            month,
            calendar.name,
            end_ms,
            head.booked_ms,
            head.event_seq,
            head.entry_no,
            directory_no=tx.value(select(func.max(directory.c.change_no))) or 0,
            spend_micros=spend_before(tx, org_id, end_ms, head.entry_no),
        )
        tx.insert(closings, [closing])
        record_change(tx, scope, org_id, "ledger.close", month)
        store_head(tx, head)
    return Closed(org_id, month, to_datetime(head.booked_ms), changed=True)
