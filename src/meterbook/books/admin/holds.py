"""An admin's release of what a call holds."""

from meterbook.core.errors import NotFound
from meterbook.core.scope import Scope
from meterbook.core.text import check_name
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.holds import mark_released
from meterbook.storage.log.head import lock_head


def release_hold(db: Database, scope: Scope, org_id: str | None, hold_id: str, now_ms: int) -> None:
    """It is safe to repeat. Usage that comes later is still booked."""
    org_id = scope.administered(org_id)
    with db.write() as tx:
        # A revision replaces the hold's row under this lock, which would undo a release.
        lock_head(tx)
        calls = lookup.by_event(tx, {(org_id, check_name("id", hold_id))})
        micros = mark_released(tx, calls[0].fact_id, now_ms) if calls else None
        if micros is None:
            raise NotFound(f"id: there is no hold {hold_id!r}; its call may have been measured")
        if micros:
            record_change(tx, scope, org_id, "hold.release", hold_id, held_micros=micros)
