"""Closes months, which makes their statements final."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import func, select

from meterbook.books.admin.fixed_costs import keep_fixed_costs
from meterbook.core.calendar import Month, range_of
from meterbook.core.errors import Conflict
from meterbook.core.scope import Scope
from meterbook.core.text import Name
from meterbook.core.times import Clock, to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.closings import Closing, read_closings
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import spend_before
from meterbook.storage.log.head import begin_booking, store_head
from meterbook.storage.schema import closings, directory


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
        keep_fixed_costs(tx, org_id, month)
        record_change(tx, scope, org_id, "ledger.close", month)
        store_head(tx, head)
    return Closed(org_id, month, to_datetime(head.booked_ms), changed=True)
