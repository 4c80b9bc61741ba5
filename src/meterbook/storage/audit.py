"""The audit trail: who changed what. A record is written in the transaction of its change."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import select

from meterbook.core.paging import Page, Paging
from meterbook.core.provider_ids import endpoint_for
from meterbook.core.scope import Scope
from meterbook.core.times import now_ms, to_datetime
from meterbook.storage.database import Database
from meterbook.storage.schema import audit
from meterbook.storage.transaction import Transaction


class AuditItem(Struct):
    at: datetime
    org_id: str
    actor: str
    action: str
    subject: str
    details: dict[str, Any]


def record_change(
    tx: Transaction, scope: Scope, org_id: str, action: str, subject: str = "", /, **details: object
) -> None:
    """No detail may be a secret."""
    given = msgspec.json.encode(
        {name: value for name, value in details.items() if value is not None}
    )
    (number,) = tx.next_ids(audit, 1)
    tx.insert(audit, [(number, org_id, scope.actor, action, subject, given.decode(), now_ms())])


def list_changes(db: Database, scope: Scope, org_id: str | None, paging: Paging) -> Page[AuditItem]:
    """Newest first. The service role also sees the changes to the whole installation."""
    scope.require("admin", "viewer")
    listed = select(audit).order_by(audit.c.audit_no.desc()).limit(paging.limit + 1)
    if org_id := scope.org_or_all(org_id):
        listed = listed.where(
            audit.c.org_id.in_([org_id, ""] if scope.role == "service" else [org_id])
        )
    if after := paging.after(tuple[int]):
        listed = listed.where(audit.c.audit_no < after[0])
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(listed), lambda row: (row.audit_no,))
    items = [
        AuditItem(
            to_datetime(r.at_ms),
            r.org_id,
            r.actor,
            r.action,
            r.subject,
            _shown_to(scope, r.action, msgspec.json.decode(r.details_json)),
        )
        for r in rows
    ]
    return Page(items, cursor)


def _shown_to(scope: Scope, action: str, details: dict[str, Any]) -> dict[str, Any]:
    """A budget can name endpoints, and those can hold a provider's ids."""
    if action != "budget.set":
        return details
    if endpoints := details["where"].get("endpoint"):
        details["where"]["endpoint"] = [endpoint_for(scope, each) for each in endpoints]
    if details.get("each") == "endpoint":
        details["overrides"] = {endpoint_for(scope, v): n for v, n in details["overrides"].items()}
    return details
