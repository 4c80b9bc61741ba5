"""Stores quota snapshots, from the API and from usage events, and reads them back."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs
from sqlalchemy import and_, func, select

from meterbook.access.scope import Scope
from meterbook.db.database import Database
from meterbook.db.schema import quotas
from meterbook.db.transaction import Row, Transaction
from meterbook.errors import BadInput
from meterbook.events.event import UsageEvent, times_of
from meterbook.log.head import lock_head
from meterbook.log.reading import Range
from meterbook.paging import Page, Paging
from meterbook.quotas.state import State, state_from_headers
from meterbook.text import Id, Name, check_storable
from meterbook.times import DAY_MS, MINUTE_MS, to_datetime, to_ms

_KEY = list(quotas.primary_key.columns)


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
        rows[org_id, snapshot.upstream, observed_ms] = (observed_ms, _encode(state))
    with db.write() as tx:
        lock_head(tx)
        tx.replace(quotas, [(*key, *rest) for key, rest in rows.items()])
    return Stored(len(rows))


def store_observed_quotas(tx: Transaction, events: Iterable[UsageEvent]) -> None:
    """Keep each upstream's last word in each minute. The caller holds the log's lock."""
    seen: dict[Row, list[tuple[int, dict[str, str]]]] = {}
    for event in events:
        if event.quota_headers and event.credential_id:
            at_ms = times_of(event)[0]
            key = (event.org_id, event.credential_id, at_ms - at_ms % MINUTE_MS)
            seen.setdefault(key, []).append((at_ms, event.quota_headers))
    if not seen:
        return
    found = tx.rows(select(*_KEY, quotas.c.observed_ms).where(tx.among(_KEY, seen)))
    stored_ms, rows = {row[:3]: row.observed_ms for row in found}, []
    for key, reports in seen.items():
        for at_ms, headers in sorted(reports, key=lambda report: report[0])[::-1]:
            if at_ms >= stored_ms.get(key, 0) and (state := state_from_headers(headers, at_ms)):
                rows.append((*key, at_ms, _encode(state)))
                break
    tx.replace(quotas, rows)


def latest_quotas(db: Database, scope: Scope, org_id: str | None, paging: Paging) -> Page[Snapshot]:
    of_org = quotas.c.org_id == scope.administered(org_id)
    (after,) = paging.after(tuple[str]) or ("",)
    last = (
        select(quotas.c.upstream, func.max(quotas.c.observed_ms).label("ms"))
        .where(of_org, quotas.c.upstream > after)
        .group_by(quotas.c.upstream)
        .order_by(quotas.c.upstream)
        .limit(paging.limit + 1)
        .subquery()
    )
    is_last = and_(
        *(of_org, quotas.c.upstream == last.c.upstream, quotas.c.observed_ms == last.c.ms),
        quotas.c.slot_ms > last.c.ms - MINUTE_MS,
    )
    with db.read() as tx:
        found = tx.rows(select(quotas).select_from(last.join(quotas, is_last)).order_by(*_KEY))
    each_once = list({row.upstream: row for row in found}.values())
    rows, cursor = paging.cut(each_once, lambda row: (row.upstream,))
    return Page([_snapshot(row) for row in rows], cursor)


def quota_history(
    db: Database, scope: Scope, org_id: str | None, upstream: str, within: Range, paging: Paging
) -> Page[Snapshot]:
    """Newest first."""
    (before_ms,) = paging.after(tuple[int]) or (within[1],)
    statement = (
        select(quotas)
        .where(quotas.c.org_id == scope.administered(org_id), quotas.c.upstream == upstream)
        .where(quotas.c.slot_ms > within[0] - MINUTE_MS, quotas.c.slot_ms < before_ms)
        .where(quotas.c.observed_ms >= within[0], quotas.c.observed_ms < within[1])
        .order_by(quotas.c.slot_ms.desc())
        .limit(paging.limit + 1)
    )
    with db.read() as tx:
        rows, cursor = paging.cut(tx.rows(statement), lambda row: (row.slot_ms,))
    return Page([_snapshot(row) for row in rows], cursor)


def _encode(state: State) -> str:
    return msgspec.json.encode(state).decode()


def _snapshot(row: Any) -> Snapshot:
    state = structs.asdict(msgspec.json.decode(row.state_json, type=State))
    return Snapshot(upstream=row.upstream, observed_at=to_datetime(row.observed_ms), **state)
