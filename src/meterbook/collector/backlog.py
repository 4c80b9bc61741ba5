"""Refuses new events while the projector is too far behind. Senders keep them and try again."""

from sqlalchemy import func, select

from meterbook.db.database import Database
from meterbook.db.schema import UNPROJECTED, ods
from meterbook.errors import Unavailable

_PENDING = select(ods.c.ods_id).where(UNPROJECTED, ods.c.dwd_status == "pending")
_SPAN = select(
    select(func.max(ods.c.ods_id)).scalar_subquery()
    - _PENDING.order_by(ods.c.ods_id).limit(1).scalar_subquery()
)


def check_backlog(db: Database, backlog_max: int) -> None:
    with db.read() as tx:
        # The span of the ids costs two probes, and is never below the count.
        span = tx.value(_SPAN)
        may_be_full = span is not None and span + 1 >= backlog_max
        if may_be_full and tx.row(_PENDING.offset(backlog_max - 1).limit(1)):
            raise Unavailable(f"{backlog_max:,} events are waiting to be projected")
