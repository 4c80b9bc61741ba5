"""Gives a key an owner from some time on, and moves its past spend by corrections."""

import secrets
from collections.abc import Sequence
from copy import copy
from datetime import datetime
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import select

from meterbook.books.admin.caps import handing_over
from meterbook.books.admin.entries import Reason
from meterbook.books.projector.context import load_for
from meterbook.books.projector.decide import exclusion_of
from meterbook.core.execution import Execution
from meterbook.core.ownership import (
    ASSIGNED,
    Claim,
    Control,
    in_force,
    judge,
    names_accounts,
    owning,
)
from meterbook.core.paging import Page, Paging, cursor_of
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_storable
from meterbook.core.times import Clock, to_datetime
from meterbook.ingest.collector.control import ControlEvent, store_control_event
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.controls import load_controls
from meterbook.storage.database import Database
from meterbook.storage.installation import note_new_policy, read_installation
from meterbook.storage.log.head import begin_booking, lock_head, read_head
from meterbook.storage.schema import control_events
from meterbook.storage.searching import ids_matching

_PAGE_SIZE = 500


class Assignment(Struct, forbid_unknown_fields=True):
    """A preview unless `commit` is true. One call looks at up to `limit` executions."""

    key: Id
    account_id: Id
    effective_from: str
    org_id: Name | None = None
    commit: bool = False
    reason: Reason | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 20_000
    cursor: str | None = None


class Moved(Struct):
    from_account_id: str
    executions: int = 0
    amount_micros: int = 0


class Owner(Struct):
    key: str
    account_id: str
    since: datetime


class Assigned(Struct):
    """With `next_owner`, the assignment lasts only until that one's begins."""

    committed: bool
    key: str
    moved: list[Moved]
    next_cursor: str | None
    next_owner: Owner | None = None


def assign(db: Database, scope: Scope, request: Assignment, clock: Clock) -> Assigned:
    """Assign the key with this id.

    Each page commits by itself, and executions that have been moved are passed over, so running it
    again resumes the work.
    """
    org_id, key = scope.administered(request.org_id), request.key
    for field in request.__struct_fields__:
        check_storable(field, getattr(request, field))
    (after,) = Paging(cursor=request.cursor).after(tuple[int]) or (0,)
    controls, from_ms = _with_assignment(db, scope, org_id, request, clock())
    with db.read() as tx:
        found = ids_matching(tx, org_id, {"key": [key]}, from_ms, after, request.limit + 1)
    fact_ids, moved = found[: request.limit], dict[str, Moved]()
    for first in range(0, len(fact_ids), _PAGE_SIZE):
        with db.write(background=True) if request.commit else db.read() as tx:
            head = begin_booking(tx, clock) if request.commit else read_head(tx)
            if request.commit:
                controls = load_controls(tx, [(org_id, key)])[org_id, key]
            page = lookup.by_id(tx, fact_ids[first : first + _PAGE_SIZE])
            assigned = partial(_assigned, controls, from_ms)
            loaded = load_for(tx, head, [], page := list(filter(assigned, page)))
            loaded.change_each(page, assigned, "review", request.reason)
            if request.commit and page:
                loaded.calls.store(tx)
        for old, new in ((old, loaded.calls.latest(old.fact_id)) for old in page):
            each = moved.setdefault(old.dimensions.account, Moved(old.dimensions.account))
            each.executions += not new.exclusion
            each.amount_micros += new.net_micros
    cursor = cursor_of((fact_ids[-1],)) if len(found) > len(fact_ids) else None
    later = sorted(c.effective_from for c in controls if c.effective_from > from_ms)
    owners = (_owner_at(key, controls, at_ms) for at_ms in later)
    next_owner = next((o for o in owners if o and o.account_id != request.account_id), None)
    return Assigned(
        request.commit, key, [m for m in moved.values() if m.executions], cursor, next_owner
    )


def list_owners(
    db: Database, scope: Scope, org_id: str | None, paging: Paging, now_ms: int
) -> Page[Owner]:
    """The keys that have been issued or assigned, each with its present owner."""
    org_id, key = scope.viewed(org_id), control_events.c.virtual_key_id
    (after,) = paging.after(tuple[str]) or ("",)
    later = select(key).distinct().where(control_events.c.org_id == org_id, key > after)
    with db.read() as tx:
        keys, cursor = paging.take(
            tx.values(later.order_by(key).limit(paging.limit + 1)), lambda k: (k,)
        )
        controls = load_controls(tx, [(org_id, each) for each in keys])
    owners = (_owner_at(each, controls[org_id, each], now_ms) for each in keys)
    return Page(list(filter(None, owners)), cursor)


def _owner_at(key: str, controls: Sequence[Control], at_ms: int) -> Owner | None:
    control = owning(controls, at_ms)
    return (
        Owner(key, control.claim.account_id, to_datetime(control.effective_from))
        if control
        else None
    )


def _with_assignment(
    db: Database, scope: Scope, org_id: str, request: Assignment, now_ms: int
) -> tuple[list[Control], int]:
    """The key's control events with this one, which is stored if it is to be committed."""
    with db.write() if request.commit else db.read() as tx:
        if request.commit:
            # Under the log's lock, each page of the projector comes wholly before this or wholly
            # after.
            lock_head(tx)
        from_ms = read_installation(tx).calendar.parse("effective_from", request.effective_from)
        controls = load_controls(tx, [(org_id, request.key)]).get((org_id, request.key), [])
        owner = Claim(request.account_id, "", "", "", "", "")
        new = Control(f"mb:{secrets.token_hex(12)}", ASSIGNED, from_ms, None, owner)
        standing = in_force(controls, "", from_ms)
        if standing and standing[1:] == new[1:]:
            return controls, from_ms
        if request.commit:
            event = ControlEvent(
                event_id=new.event_id,
                org_id=org_id,
                virtual_key_id=request.key,
                change_type=ASSIGNED,
                effective_from=from_ms,
                account_id=request.account_id,
            )
            note_new_policy(tx)
            with handing_over(scope, now_ms, tx, {(org_id, request.key)}):
                store_control_event(tx, msgspec.json.encode(event))
            record_change(
                tx,
                scope,
                org_id,
                "key.assign",
                request.key,
                account_id=request.account_id,
                effective_from=request.effective_from,
            )
    return [*controls, new], from_ms


def _assigned(controls: Sequence[Control], from_ms: int, old: Execution) -> Execution | None:
    """The execution as the assignment that begins at `from_ms` leaves it.

    An admin's decision on that one execution is not overruled, and neither is a later owner of the
    key, nor a call that named another account than the key's owner.
    """
    control = in_force(controls, "", old.event_time)
    if not control or (control.change_type, control.effective_from) != (ASSIGNED, from_ms):
        return None
    if old.is_decided:
        return None
    if (old.dimensions.account, old.verdict.anomaly_type) == (control.claim.account_id, "valid"):
        return None
    if names_accounts(controls):
        last = owning([each for each in controls if each is not control], old.event_time)
        if last and last.claim.account_id != old.dimensions.account:
            return None
    new = copy(old)
    _, new.verdict = judge(old.dimensions.key, control.claim, old.event_time, [control], True)
    new.dimensions = old.dimensions._replace(account=control.claim.account_id)
    new.review, new.claim_json = "", ""
    new.exclusion = exclusion_of(new, old.exclusion == "non_generation")
    return new
