"""Stored events that could not be projected, and copies that disagreed with a stored event."""

from datetime import datetime

from msgspec import Raw, Struct
from sqlalchemy import select, tuple_

from meterbook.core.errors import NotFound
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import times_of
from meterbook.core.paging import PAGE_SIZE_MAX, Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import to_datetime
from meterbook.ingest.collector.ingest import objection_to
from meterbook.ingest.collector.raw import on_one_line, raw_events, shown_to
from meterbook.storage.database import Database
from meterbook.storage.event_queue import try_again, with_status
from meterbook.storage.log.head import lock_head
from meterbook.storage.raw_events import json_of
from meterbook.storage.schema import conflicts


class DeadLetter(Struct):
    org_id: str
    event_id: str
    revision: int
    event_time: datetime
    collector_time: datetime
    failures: int
    error_code: str
    error_message: str


class ConflictingCopy(Struct):
    org_id: str
    event_id: str
    revision: int
    first_seen_at: datetime
    copies: int
    stored: Raw
    copy: Raw


class ReplayRequest(Struct, forbid_unknown_fields=True):
    """Without `event_id`, every dead letter. `force` overrides a future date or a wrong hash."""

    org_id: Name | None = None
    event_id: Id | None = None
    force: bool = False


class Replayed(Struct):
    replayed: int = 0
    still_dead: int = 0


def list_dead_letters(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[DeadLetter]:
    scope.require("admin", "viewer")
    (after,) = paging.after(tuple[int]) or (0,)
    statement = with_status("dead_letter", after, scope.org_or_all(org_id))
    with db.read() as tx:
        rows, cursor = paging.take(
            tx.rows(statement.limit(paging.limit + 1)), lambda r: (r.ods_id,)
        )
    items = [
        DeadLetter(
            org_id=row.org_id,
            event_id=row.event_id,
            revision=row.revision,
            event_time=to_datetime(row.event_time),
            collector_time=to_datetime(row.collector_time),
            failures=row.failures,
            error_code=row.error_code,
            error_message=row.error_message,
        )
        for row in rows
    ]
    return Page(items, cursor)


def replay_dead_letters(
    db: Database, scope: Scope, request: ReplayRequest, now_ms: int
) -> Replayed:
    """Give dead letters back to the projector, with their count of failures at zero."""
    scope.require("admin")
    org_id = scope.org_or_all(request.org_id)
    event_id = check_name("event_id", request.event_id) if request.event_id else None
    result, after = Replayed(), 0
    while True:
        with db.write(background=True) as tx:
            lock_head(tx)
            dead = with_status("dead_letter", after, org_id, event_id)
            ods_ids = tx.values(dead.limit(PAGE_SIZE_MAX))
            raws = json_of(tx, ods_ids)
            fit = [n for n in ods_ids if request.force or _is_fit(raws.get(n, ""), now_ms)]
            try_again(tx, fit)
        if not ods_ids:
            break
        result.replayed += len(fit)
        result.still_dead += len(ods_ids) - len(fit)
        after = ods_ids[-1]
    if request.event_id and not after:
        raise NotFound("event_id: there is no such dead letter")
    return result


def _is_fit(raw_event_json: str, now_ms: int) -> bool:
    try:
        event = decode_checked(raw_event_json)
        return not objection_to(event, max(times_of(event)), now_ms)[0]
    except ValueError:
        return False


def list_conflicts(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[ConflictingCopy]:
    scope.require("admin", "viewer")
    order = (conflicts.c.ods_id, conflicts.c.fingerprint)
    statement = select(conflicts).order_by(*order).limit(paging.limit + 1)
    if org_id := scope.org_or_all(org_id):
        statement = statement.where(conflicts.c.org_id == org_id)
    if after := paging.after(tuple[int, int]):
        statement = statement.where(tuple_(*order) > after)
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(statement), lambda row: (row.ods_id, row.fingerprint))
        stored = raw_events(tx, {row.ods_id for row in rows})
    items = [
        ConflictingCopy(
            org_id=row.org_id,
            event_id=row.event_id,
            revision=row.revision,
            first_seen_at=to_datetime(row.first_seen_ms),
            copies=row.copies,
            stored=shown_to(scope, stored.get(row.ods_id)),
            copy=shown_to(scope, on_one_line(row.raw_event_json)),
        )
        for row in rows
    ]
    return Page(items, cursor)
