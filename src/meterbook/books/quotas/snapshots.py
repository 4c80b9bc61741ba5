"""Stores quota snapshots, from the API and from usage events, and reads them back."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs
from sqlalchemy import select

from meterbook.books.quotas.state import State, state_from_headers
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_storable
from meterbook.core.times import DAY_MS, MINUTE_MS, to_datetime, to_ms
from meterbook.storage.database import Database
from meterbook.storage.log.head import lock_head
from meterbook.storage.log.scan import Range
from meterbook.storage.schema import latest_quotas as _latest
from meterbook.storage.schema import quota_history as _history
from meterbook.storage.transaction import Row, Transaction


class Snapshot(State, kw_only=True):
    upstream: Id
    observed_at: Annotated[datetime, Meta(tz=True)]


class Snapshots(Struct, forbid_unknown_fields=True):
    snapshots: Annotated[list[Snapshot], Meta(min_length=1, max_length=5_000)]
    org_id: Name | None = None


class Stored(Struct):
    stored: int


def add_snapshots(db: Database, scope: Scope, given: Snapshots, now_ms: int) -> Stored:
    """All or none. A second snapshot of one upstream at one instant replaces the first."""
    org_id, rows = scope.administered(given.org_id), {}
    for index, snapshot in enumerate(given.snapshots):
        check_storable(f"snapshots[{index}].upstream", snapshot.upstream)
        observed_ms = to_ms(snapshot.observed_at)
        if not 0 <= observed_ms <= now_ms + DAY_MS:
            raise BadInput(f"snapshots[{index}].observed_at: is before 1970 or over a day ahead")
        state = State(**{name: getattr(snapshot, name) for name in State.__struct_fields__})
        row = (org_id, snapshot.upstream, observed_ms, _encode(state))
        rows[row[:3]] = row
    with db.write() as tx:
        lock_head(tx)
        latest_ms = _latest_ms(tx, {key[:2] for key in rows})
        newer = {
            key[:2]: row for key, row in sorted(rows.items()) if key[2] >= latest_ms.get(key[:2], 0)
        }
        tx.replace(_history, list(rows.values()))
        tx.replace(_latest, list(newer.values()))
    return Stored(len(rows))


def store_observed_quotas(tx: Transaction, events: Iterable[UsageEvent]) -> None:
    """Store each upstream's latest quota. Its history keeps the first one of each minute.

    The caller holds the log's lock.
    """
    told = [event for event in events if event.quota_headers and event.credential_id]
    if not told:
        return
    latest_ms = _latest_ms(tx, {(event.org_id, event.credential_id) for event in told})
    firsts: list[tuple[Row, UsageEvent]] = []
    lasts: dict[Row, UsageEvent] = {}
    for event in told:
        key, at_ms = (event.org_id, event.credential_id), times_of(event)[0]
        if at_ms >= latest_ms.get(key, 0):
            if at_ms // MINUTE_MS > latest_ms.get(key, 0) // MINUTE_MS:
                firsts.append((key, event))
            latest_ms[key], lasts[key] = at_ms, event
    tx.insert_new(_history, _rows_from_headers(firsts))
    tx.replace(_latest, _rows_from_headers(lasts.items()))


def _rows_from_headers(told: Iterable[tuple[Row, UsageEvent]]) -> list[Row]:
    rows = []
    for key, event in told:
        at_ms = times_of(event)[0]
        if state := state_from_headers(event.quota_headers or {}, at_ms):
            rows.append((*key, at_ms, _encode(state)))
    return rows


def _latest_ms(tx: Transaction, upstreams: Collection[Row]) -> dict[Row, int]:
    wanted = tx.among(list(_latest.primary_key.columns), upstreams)
    return {row[:2]: row.observed_ms for row in tx.rows(select(_latest).where(wanted))}


def latest_quotas(db: Database, scope: Scope, org_id: str | None, paging: Paging) -> Page[Snapshot]:
    (after,) = paging.after(tuple[str]) or ("",)
    statement = (
        select(_latest)
        .where(_latest.c.org_id == scope.viewed(org_id), _latest.c.upstream > after)
        .order_by(_latest.c.upstream)
        .limit(paging.limit + 1)
    )
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(statement), lambda row: (row.upstream,))
    return Page([_snapshot(row) for row in rows], cursor)


def quota_history(
    db: Database, scope: Scope, org_id: str | None, upstream: str, within: Range, paging: Paging
) -> Page[Snapshot]:
    """Newest first."""
    (before_ms,) = paging.after(tuple[int]) or (within[1],)
    statement = (
        select(_history)
        .where(_history.c.org_id == scope.viewed(org_id), _history.c.upstream == upstream)
        .where(_history.c.observed_ms.between(within[0], min(before_ms, within[1]) - 1))
        .order_by(_history.c.observed_ms.desc())
        .limit(paging.limit + 1)
    )
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(statement), lambda row: (row.observed_ms,))
    return Page([_snapshot(row) for row in rows], cursor)


def _encode(state: State) -> str:
    return msgspec.json.encode(state).decode()


def _snapshot(row: Any) -> Snapshot:
    state = structs.asdict(msgspec.json.decode(row.state_json, type=State))
    return Snapshot(upstream=row.upstream, observed_at=to_datetime(row.observed_ms), **state)
