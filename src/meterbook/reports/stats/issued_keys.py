"""The issued keys, each with its owner and its last use."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec.structs import asdict, replace
from sqlalchemy import select, tuple_

from meterbook.books.admin.caps import caps_of
from meterbook.books.owners.directory import offboarded_in
from meterbook.books.owners.keys import keys_of, owners_of
from meterbook.core.budgets.keys import KeyTerms
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import LAST_MS, to_datetime, to_datetime_or_none
from meterbook.reports.rollups.kinds import IDENTITY
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import Query, RangeSelection, make_query
from meterbook.storage.database import Database
from meterbook.storage.issued_keys import keys_with_ids, limits_of
from meterbook.storage.labels import AllBut, during, on_labels
from meterbook.storage.schema import issued_keys
from meterbook.storage.transaction import Transaction

_keys = issued_keys.c


class KeyItem(KeyTerms, kw_only=True):
    """The owner, terms, expiry and cap are those in effect now.

    `shares_with` is the key whose cap and terms this one shares, if its owner made it.
    `old_token_ends_at` is set while a rotation overlaps.
    """

    id: str
    org_id: str
    account_id: str
    name: str
    state: Literal["active", "expired", "revoked"]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_used_at: datetime | None
    cap_micros: int | None
    shares_with: str | None
    old_token_ends_at: datetime | None
    is_owner_offboarded: bool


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
    if scope.key:
        listed = listed.where(_keys.key_id == scope.key)
    with db.read() as tx:
        query = make_query(tx, scope, RangeSelection(org_id=org_id), now_ms)
        present = on_labels(during(query.filters, now_ms, now_ms + 1))
        if (accounts := present.get("account")) is not None:
            owned = () if isinstance(accounts, AllBut) else keys_of(tx, org_id, accounts, now_ms)
            listed = listed.where(tx.one_of(_keys.key_id, owned))
        rows, cursor = paging.take(
            tx.rows(listed.limit(paging.limit + 1)), lambda row: (row.created_ms, row.key_id)
        )
        return Page(_items(tx, query, rows), cursor)


def describe_key(db: Database, scope: Scope, org_id: str, key_id: str, now_ms: int) -> KeyItem:
    """For a caller who has just been allowed to change the key."""
    with db.read() as tx:
        query = make_query(tx, scope, RangeSelection(org_id=org_id), now_ms)
        return _items(tx, query, keys_with_ids(tx, org_id, [key_id]))[0]


def _items(tx: Transaction, query: Query, rows: Sequence[Any]) -> list[KeyItem]:
    (org_id,), now_ms, ids = query.org_ids, query.now_ms, [row.key_id for row in rows]
    ever = replace(query, start_ms=0, end_ms=LAST_MS, filters={"key": ids})
    used = aggregate(tx, ever, IDENTITY, None, ["key"]).sums
    last_used = {key[1]: sums.last_used_ms for key, sums in used.items()}
    owners, offboarded = owners_of(tx, org_id, ids, now_ms), offboarded_in(tx, org_id)
    limits, caps = limits_of(tx, rows), caps_of(tx, org_id, rows)
    items = []
    for row in rows:
        own, owner = limits[row.key_id], owners.get(row.key_id, row.account_id)
        overlaps = row.old_token_ends_ms > now_ms and not row.revoked_ms
        has_expired = own.has_expired(now_ms)
        item = KeyItem(
            id=row.key_id,
            org_id=org_id,
            account_id=owner,
            name=row.name,
            state="revoked" if row.revoked_ms else "expired" if has_expired else "active",
            created_at=to_datetime(row.created_ms),
            expires_at=to_datetime_or_none(own.expires_ms),
            revoked_at=to_datetime_or_none(row.revoked_ms or None),
            last_used_at=to_datetime_or_none(last_used.get(row.key_id) or None),
            cap_micros=caps.get(row.key_id),
            shares_with=row.given_id or None,
            old_token_ends_at=to_datetime(row.old_token_ends_ms) if overlaps else None,
            is_owner_offboarded=owner in offboarded,
            **asdict(own.terms),
        )
        items.append(item)
    return items
