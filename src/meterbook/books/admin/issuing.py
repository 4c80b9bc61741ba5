"""Issues keys for the proxy, and rotates and revokes them. Only their digests are stored."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs
from msgspec.structs import replace
from sqlalchemy import select, update

from meterbook.books.access.sessions import end_sign_ins_of
from meterbook.books.owners.directory import Change, Changes, store_changes
from meterbook.core.budgets.keys import KEY_PREFIX, KeyTerms
from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput, Conflict, Forbidden, NotFound
from meterbook.core.paging import Page
from meterbook.core.scope import Scope
from meterbook.core.tags import TAG_NAME
from meterbook.core.text import Id, Name, check_name, check_storable
from meterbook.core.times import HOUR_MS, Clock
from meterbook.ingest.collector.control import ControlEvent, store_control_event
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import note_new_policy, read_installation
from meterbook.storage.issued_keys import is_in_force
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import issued_keys, tokens
from meterbook.storage.transaction import Transaction

USERS_KEYS_MAX = 20
# A key's first control event is in force from the earliest time that an event can have.
_ALWAYS_MS = 946_684_800_000
# A call that began before its key was revoked ends within this time, by any reasonable clock.
_LAST_CALL_MS = HOUR_MS
_keys = issued_keys.c


class KeyRequest(KeyTerms, kw_only=True):
    account_id: Id
    org_id: Name | None = None
    name: Name | None = None
    expires_at: int | str | None = None


class NewKey(Struct):
    id: str
    token: str
    account_id: str


class Offboarding(Struct, forbid_unknown_fields=True):
    account_id: Id
    org_id: Name | None = None


class Offboarded(Struct):
    """How many of each were ended."""

    keys: int
    tokens: int
    sign_ins: int


def issue_key(db: Database, scope: Scope, request: KeyRequest, clock: Clock) -> NewKey:
    """The caller must have checked that users may make keys, if this is a user."""
    org_id = _org_of(scope, request.org_id, request.account_id)
    with db.write() as tx:
        lock_head(tx)
        if (
            scope.role == "user"
            and len(_live_keys(tx, org_id, scope.account_id, clock())) >= USERS_KEYS_MAX
        ):
            raise Conflict(f"a person can have {USERS_KEYS_MAX} keys; revoke one first")
        return _issue(tx, scope, org_id, request, clock)


def issue_for_staff(
    db: Database, scope: Scope, staff: list[Change], each: KeyRequest, clock: Clock
) -> Page[NewKey]:
    """Store their names and teams, and issue a key to each who has none in force. All or none."""
    org_id = scope.administered(each.org_id)
    people = [change for change in staff if change.kind == "account" and not change.deleted]
    if not all(person.id for person in people):
        raise BadInput("id: is empty for someone")
    with db.write() as tx:
        store_changes(tx, org_id, Changes(staff), clock)
        have = set(
            tx.values(select(_keys.account_id).where(_keys.org_id == org_id, is_in_force(clock())))
        )
        lacking = dict.fromkeys(person.id for person in people if person.id not in have)
        return Page(
            [_issue(tx, scope, org_id, replace(each, account_id=a), clock) for a in lacking], None
        )


def rotate_key(db: Database, scope: Scope, org_id: str | None, key_id: str) -> NewKey:
    """The old token stops working. The id, and so the key's budgets and history, stay."""
    with db.write() as tx:
        note_new_policy(tx)
        row, token = _find(tx, scope, org_id, key_id), _new_token()
        if row.revoked_ms:
            raise Conflict("id: the key has been revoked")
        tx.execute(
            update(issued_keys)
            .where(_keys.key_id == key_id)
            .values(token_sha256=secret_digest(token))
        )
        record_change(tx, scope, row.org_id, "key.rotate", key_id)
    return NewKey(key_id, token, row.account_id)


def revoke_key(db: Database, scope: Scope, org_id: str | None, key_id: str, now_ms: int) -> None:
    with db.write() as tx:
        note_new_policy(tx)
        if not (row := _find(tx, scope, org_id, key_id)).revoked_ms:
            _revoke(tx, scope, row, now_ms)


def offboard(db: Database, scope: Scope, request: Offboarding, clock: Clock) -> Offboarded:
    """End a person's keys, tokens and sign-ins. Marked as deleted, they cannot sign in again."""
    org_id, account_id = (
        scope.administered(request.org_id),
        check_name("account_id", request.account_id),
    )
    with db.write() as tx:
        store_changes(tx, org_id, Changes([Change("account", account_id, deleted=True)]), clock)
        note_new_policy(tx)
        for row in (keys := _live_keys(tx, org_id, account_id, clock())):
            _revoke(tx, scope, row, clock())
        own = (
            tokens.c.org_id == org_id,
            tokens.c.account_id == account_id,
            tokens.c.revoked_ms.is_(None),
        )
        revoked = tx.execute(update(tokens).where(*own).values(revoked_ms=clock()))
        ended = Offboarded(len(keys), revoked, end_sign_ins_of(tx, org_id, account_id))
        record_change(tx, scope, org_id, "account.offboard", account_id, **structs.asdict(ended))
    return ended


def _issue(tx: Transaction, scope: Scope, org_id: str, request: KeyRequest, clock: Clock) -> NewKey:
    _check(request)
    calendar, now_ms = read_installation(tx).calendar, clock()
    expires_ms = (
        0 if request.expires_at is None else calendar.parse("expires_at", request.expires_at)
    )
    new = NewKey(f"key_{secrets.token_hex(8)}", _new_token(), request.account_id)
    terms = {
        name: value for name in KeyTerms.__struct_fields__ if (value := getattr(request, name))
    }
    terms_json = msgspec.json.encode(terms).decode() if terms else ""
    texts = (
        new.id,
        org_id,
        secret_digest(new.token),
        new.account_id,
        request.name or "",
        terms_json,
    )
    tx.insert(issued_keys, [(*texts, now_ms, expires_ms, 0)])
    _control(tx, org_id, new.id, new.account_id, "issued", _ALWAYS_MS)
    if request.name:
        store_changes(tx, org_id, Changes([Change("key", new.id, request.name)]), clock)
    note_new_policy(tx)
    record_change(
        tx,
        scope,
        org_id,
        "key.create",
        new.id,
        account_id=new.account_id,
        expires_at=request.expires_at,
        **terms,
    )
    return new


def _check(request: KeyRequest) -> None:
    for field in request.__struct_fields__:
        value = getattr(request, field)
        for text in (
            value.values()
            if isinstance(value, dict)
            else value
            if isinstance(value, list)
            else [value]
        ):
            check_storable(field, text)
    if not all(map(TAG_NAME.fullmatch, request.tags or ())):
        raise BadInput("tags: a name is 1 to 64 of a-z, 0-9, _ and -")


def _revoke(tx: Transaction, scope: Scope, row: Any, now_ms: int) -> None:
    tx.execute(update(issued_keys).where(_keys.key_id == row.key_id).values(revoked_ms=now_ms))
    _control(tx, row.org_id, row.key_id, row.account_id, "revoked", now_ms + _LAST_CALL_MS)
    record_change(tx, scope, row.org_id, "key.revoke", row.key_id, account_id=row.account_id)


def _control(
    tx: Transaction, org_id: str, key_id: str, account_id: str, what: str, from_ms: int
) -> None:
    """It names no upstream, so that any may serve the key."""
    event = ControlEvent(
        event_id=f"mb:{key_id}:{what}",
        org_id=org_id,
        virtual_key_id=key_id,
        change_type=f"virtual_key_{what}",
        effective_from=from_ms,
        account_id=account_id,
    )
    store_control_event(tx, msgspec.json.encode(event))


def _live_keys(tx: Transaction, org_id: str, account_id: str, now_ms: int) -> Sequence[Any]:
    return tx.rows(
        select(issued_keys).where(
            _keys.org_id == org_id, _keys.account_id == account_id, is_in_force(now_ms)
        )
    )


def _find(tx: Transaction, scope: Scope, org_id: str | None, key_id: str) -> Any:
    scope.require("admin", "user")
    org_id, row = (
        scope.org_or_all(org_id),
        tx.row(select(issued_keys).where(_keys.key_id == check_name("id", key_id))),
    )
    if row is None or org_id not in (None, row.org_id):
        raise NotFound("id: no key with it has been issued")
    _org_of(scope, row.org_id, row.account_id)
    return row


def _org_of(scope: Scope, org_id: str | None, account_id: str) -> str:
    scope.require("admin", "user")
    if scope.role == "user" and (scope.key or scope.account_id != account_id):
        raise Forbidden("a user may manage only the keys of their own account")
    return scope.org(org_id)


def _new_token() -> str:
    return KEY_PREFIX + secrets.token_hex(24)
