"""The events that wait for the projector, and the limit on their number."""

from sqlalchemy import func, select

from meterbook.core.errors import Unavailable
from meterbook.storage.database import Database
from meterbook.storage.raw_events import with_status
from meterbook.storage.schema import ods

_PENDING = with_status("pending", ods.c.ods_id)
_SPAN = select(
    select(func.max(ods.c.ods_id)).scalar_subquery() - _PENDING.limit(1).scalar_subquery()
)


def check_backlog(db: Database, backlog_max: int) -> None:
    """Refuse more events while too many wait. Senders keep them, and try again later."""
    with db.read() as tx:
        # The span of the ids is cheap to find, and the count can never be larger than it.
        span = tx.value(_SPAN)
        may_be_full = span is not None and span + 1 >= backlog_max
        if may_be_full and tx.row(_PENDING.offset(backlog_max - 1).limit(1)):
            raise Unavailable(f"{backlog_max:,} events are waiting to be projected")
