"""The issued keys, each with its owner and its last use."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace
from sqlalchemy import select, tuple_

from meterbook.books.owners.controls import load_controls
from meterbook.books.owners.ownership import in_force
from meterbook.core.budgets.keys import KeyTerms
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import LAST_MS, to_datetime, to_datetime_or_none
from meterbook.reports.rollups.kinds import IDENTITY
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import RangeSelection, make_query
from meterbook.storage.database import Database
from meterbook.storage.labels import holds
from meterbook.storage.schema import issued_keys

_keys = issued_keys.c


class KeyItem(KeyTerms, kw_only=True):
    """`account_id` is who is billed for it now, which an assignment can have changed."""

    id: str
    org_id: str
    account_id: str
    name: str
    state: Literal["active", "expired", "revoked"]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_used_at: datetime | None


def list_keys(
    db: Database, scope: Scope, org_id: str | None, paging: Paging, now_ms: int
) -> Page[KeyItem]:
    """Newest first. A user gets their own, and a team's viewer the team's."""
    scope.require(*READERS, "user")
    org_id, order = scope.org(org_id), (_keys.created_ms, _keys.key_id)
    listed = (
        select(issued_keys).where(_keys.org_id == org_id).order_by(*(each.desc() for each in order))
    )
    if after := paging.after(tuple[int, str]):
        listed = listed.where(tuple_(*order) < after)
    with db.read() as tx:
        query = replace(
            make_query(tx, scope, RangeSelection(org_id=org_id), now_ms), start_ms=0, end_ms=LAST_MS
        )
        for name, values in query.filters.items():
            listed = listed.where(
                holds(_keys.key_id if name == "key" else _keys.account_id, values)
            )
        rows, cursor = paging.take(
            tx.rows(listed.limit(paging.limit + 1)), lambda row: (row.created_ms, row.key_id)
        )
        ids = [row.key_id for row in rows]
        used = aggregate(tx, replace(query, filters={"key": ids}), IDENTITY, None, ["key"]).sums
        controls = load_controls(tx, [(org_id, key_id) for key_id in ids])
    last_used = {key[1]: sums.last_used_ms for key, sums in used.items()}
    items = []
    for row in rows:
        control = in_force(controls.get((org_id, row.key_id), []), "", now_ms)
        is_expired = 0 < row.expires_ms <= now_ms
        item = KeyItem(
            id=row.key_id,
            org_id=org_id,
            account_id=control.claim.account_id if control else row.account_id,
            name=row.name,
            state="revoked" if row.revoked_ms else "expired" if is_expired else "active",
            created_at=to_datetime(row.created_ms),
            expires_at=to_datetime_or_none(row.expires_ms or None),
            revoked_at=to_datetime_or_none(row.revoked_ms or None),
            last_used_at=to_datetime_or_none(last_used.get(row.key_id) or None),
            **msgspec.json.decode(row.terms_json or "{}"),
        )
        items.append(item)
    return Page(items, cursor)
