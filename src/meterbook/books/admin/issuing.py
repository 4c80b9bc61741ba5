"""Issues keys for the proxy, and edits, rotates and revokes them. Only their digests are stored."""

import secrets
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, structs
from sqlalchemy import select, update

from meterbook.books.admin.budgets import check_room
from meterbook.books.admin.caps import (
    adopt_self_made,
    caps_of,
    given_key,
    is_plain_cap,
    set_cap,
    share_new,
)
from meterbook.books.owners.directory import (
    Change,
    Changes,
    offboarded_in,
    refuse_offboarded,
    store_changes,
)
from meterbook.books.owners.keys import keys_of, owner_of, owners_of
from meterbook.books.owners.names import refuse_variants
from meterbook.core.budgets.budget import VALUES_MAX, Micros
from meterbook.core.budgets.keys import KEY_PREFIX, KeyTerms, Limits, widened, within
from meterbook.core.converting import check_struct
from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput, Conflict, Forbidden, NotFound
from meterbook.core.events.event import YEAR_2000_MS
from meterbook.core.ownership import ISSUED, NAMES_ACCOUNTS, REVOKED
from meterbook.core.scope import Scope
from meterbook.core.tags import TAG_NAME
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import DAY_MS, HOUR_MS, SECOND_MS, Clock, Duration, duration_seconds
from meterbook.ingest.collector.control import ControlEvent, store_control_event
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import anonymous_ids
from meterbook.storage.installation import note_new_policy, read_installation
from meterbook.storage.issued_keys import (
    is_live,
    keys_sharing,
    keys_with_ids,
    limits_of,
    own_limits,
    terms_as_json,
)
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import issued_keys
from meterbook.storage.transaction import Transaction

USERS_KEYS_MAX = 20
OVERLAP_DAYS_MAX = 366
# A key's first control event is in force from the earliest time that an event can have.
_ALWAYS_MS = YEAR_2000_MS
# A call that began before its key was revoked ends within this time, by any reasonable clock.
_LAST_CALL_MS = HOUR_MS
_keys = issued_keys.c


class KeySettings(KeyTerms, kw_only=True):
    """`cap_micros` is the most that the key may spend in a month."""

    org_id: Name | None = None
    name: Name | None = None
    expires_at: int | str | None = None
    cap_micros: Micros | None = None


class KeyRequest(KeySettings, kw_only=True):
    account_id: Id


if TYPE_CHECKING:
    KeyEdit = KeySettings
else:
    KeyEdit = msgspec.defstruct(
        "KeyEdit",
        [(f.name, f.type | msgspec.UnsetType | None, UNSET) for f in structs.fields(KeySettings)],
        namespace={"__doc__": "A field that is left out stays as it is, and null clears one."},
        forbid_unknown_fields=True,
    )


class Rotation(Struct):
    """`overlap` is how long the old token still works: a duration such as `1h`, or seconds."""

    org_id: Name | None = None
    overlap: Duration | Annotated[int, Meta(ge=0)] | None = None


class NewKey(Struct):
    id: str
    token: str
    account_id: str


class StaffKeys(Struct):
    """`offboarded` are the people in the file who got no key for that reason."""

    items: list[NewKey]
    offboarded: list[str]
    next_cursor: str | None = None


def issue_key(db: Database, scope: Scope, request: KeyRequest, clock: Clock) -> NewKey:
    """The caller must have checked that users may make keys, if this is a user."""
    org_id = _org_of(scope, request.org_id, request.account_id)
    with db.write() as tx:
        _begin(tx)
        limits, owner = _checked_limits(tx, request), request.account_id
        refuse_offboarded(tx, org_id, owner)
        given = (
            _given_to_user(tx, scope, request, limits, clock()) if scope.role == "user" else None
        )
        new = _issue(tx, scope, org_id, owner, request, limits, clock)
        (row,) = keys_with_ids(tx, org_id, [new.id])
        if given:
            share_new(tx, scope, given, new.id)
        elif not row.is_self_made:
            adopt_self_made(tx, scope, row, owner, clock())
        check_room(tx, org_id)
    return new


def issue_for_staff(
    db: Database,
    scope: Scope,
    staff: list[Change],
    each: KeySettings,
    clock: Clock,
    are_new: bool = False,
) -> StaffKeys:
    """Store their names and teams, and issue a key to each who has none in force. All or none."""
    org_id = scope.administered(each.org_id)
    people = dict.fromkeys(change.id for change in staff if change.kind == "account")
    if "" in people:
        raise BadInput("id: is empty for someone")
    with db.write() as tx:
        _begin(tx)
        limits = _checked_limits(tx, each)
        if not are_new:
            refuse_variants(tx, org_id, staff)
        # A file that still lists someone as staff does not restore them.
        changes = [structs.replace(change, deleted=change.deleted or None) for change in staff]
        store_changes(tx, scope, org_id, Changes(changes), clock)
        gone, now_ms = {*offboarded_in(tx, org_id), *anonymous_ids(tx, org_id, people)}, clock()
        stored = tx.rows(select(issued_keys).where(_keys.org_id == org_id, _keys.revoked_ms == 0))
        live = [id_ for id_, own in limits_of(tx, stored).items() if not own.has_expired(now_ms)]
        have = set(owners_of(tx, org_id, live, now_ms).values())
        made = [
            _issue(tx, scope, org_id, owner, each, limits, clock)
            for owner in people
            if owner not in have and owner not in gone
        ]
        check_room(tx, org_id)
    return StaffKeys(made, [owner for owner in people if owner in gone])


def edit_key(db: Database, scope: Scope, key_id: str, edit: KeyEdit, clock: Clock) -> str:
    """Return the key's org. A revoked key can still be edited for the keys that share it."""
    changes = {name: v for name, v in structs.asdict(edit).items() if v is not UNSET}
    org_id = changes.pop("org_id", None)
    with db.write() as tx:
        _begin(tx)
        row, _ = _find(tx, scope, org_id, key_id, clock())
        if row.revoked_ms and not keys_sharing(tx, key_id):
            raise Conflict("id: the key has been revoked")
        old = own_limits(row)
        kept = structs.asdict(old.terms) | {"name": row.name}
        if "names_accounts" in changes:
            changes["names_accounts"] = bool(changes["names_accounts"])
        wanted = KeySettings(**kept | changes)
        limits = _checked_limits(tx, wanted)
        if "expires_at" not in changes:
            limits = limits._replace(expires_ms=row.expires_ms or None)
        if scope.role == "user":
            _refuse_widening(tx, row, limits, changes)
        values = {"name": wanted.name or "", "expires_ms": limits.expires_ms or 0}
        edited = update(issued_keys).where(_keys.key_id == key_id)
        tx.execute(edited.values(**values, terms_json=terms_as_json(limits.terms)))
        if "name" in changes:
            store_changes(
                tx, scope, row.org_id, Changes([Change("key", key_id, wanted.name or "")]), clock
            )
        if "cap_micros" in changes:
            set_cap(tx, scope, row.org_id, key_id, wanted.cap_micros)
            check_room(tx, row.org_id)
        _note_naming(tx, row.org_id, key_id, limits.terms)
        cleared = [name for name, value in changes.items() if value is None]
        record_change(tx, scope, row.org_id, "key.edit", key_id, **changes, cleared=cleared or None)
    return str(row.org_id)


def rotate_key(db: Database, scope: Scope, key_id: str, request: Rotation, now_ms: int) -> NewKey:
    """The id, and so the key's budgets and history, stay. Only the last token can overlap."""
    check_struct(request)
    overlap_ms = round(duration_seconds(str(request.overlap or 0)[:300]) * SECOND_MS)
    if overlap_ms > OVERLAP_DAYS_MAX * DAY_MS:
        raise BadInput(f"overlap: is at most {OVERLAP_DAYS_MAX} days")
    with db.write() as tx:
        note_new_policy(tx)
        (row, owner), token = _find(tx, scope, request.org_id, key_id, now_ms), _new_token()
        if row.revoked_ms:
            raise Conflict("id: the key has been revoked")
        refuse_offboarded(tx, row.org_id, owner)
        tx.execute(
            update(issued_keys)
            .where(_keys.key_id == key_id)
            .values(
                token_sha256=secret_digest(token),
                old_token_sha256=row.token_sha256 if overlap_ms else "",
                old_token_ends_ms=now_ms + overlap_ms if overlap_ms else 0,
            )
        )
        record_change(tx, scope, row.org_id, "key.rotate", key_id, overlap=request.overlap)
    return NewKey(key_id, token, owner)


def revoke_key(db: Database, scope: Scope, org_id: str | None, key_id: str, now_ms: int) -> None:
    with db.write() as tx:
        note_new_policy(tx)
        row, owner = _find(tx, scope, org_id, key_id, now_ms)
        if not row.revoked_ms:
            revoke(tx, scope, row, owner, now_ms)


def revoke(tx: Transaction, scope: Scope, row: Any, owner: str, now_ms: int) -> None:
    tx.execute(update(issued_keys).where(_keys.key_id == row.key_id).values(revoked_ms=now_ms))
    _control(tx, row.org_id, row.key_id, REVOKED, now_ms + _LAST_CALL_MS, account_id=owner)
    record_change(tx, scope, row.org_id, "key.revoke", row.key_id, account_id=owner)


def _begin(tx: Transaction) -> None:
    """The two locks are always taken in this order."""
    lock_head(tx)
    note_new_policy(tx)


def _issue(
    tx: Transaction,
    scope: Scope,
    org_id: str,
    owner: str,
    settings: KeySettings,
    limits: Limits,
    clock: Clock,
) -> NewKey:
    new = NewKey(f"key_{secrets.token_hex(8)}", _new_token(), owner)
    tx.insert_once(
        issued_keys,
        key_id=new.id,
        org_id=org_id,
        token_sha256=secret_digest(new.token),
        account_id=owner,
        name=settings.name or "",
        terms_json=terms_as_json(limits.terms),
        created_ms=clock(),
        expires_ms=limits.expires_ms or 0,
        is_self_made=int(scope.role == "user"),
    )
    _control(tx, org_id, new.id, ISSUED, _ALWAYS_MS, account_id=owner)
    _note_naming(tx, org_id, new.id, limits.terms)
    if settings.name:
        store_changes(tx, scope, org_id, Changes([Change("key", new.id, settings.name)]), clock)
    given = {name: value for name, value in structs.asdict(limits.terms).items() if value}
    given |= {"account_id": owner, "expires_at": settings.expires_at}
    record_change(tx, scope, org_id, "key.create", new.id, **given)
    if settings.cap_micros is not None:
        set_cap(tx, scope, org_id, new.id, settings.cap_micros)
    return new


def _checked_limits(tx: Transaction, settings: KeySettings) -> Limits:
    check_struct(settings)
    if not all(map(TAG_NAME.fullmatch, settings.tags or ())):
        raise BadInput("tags: a name is 1 to 64 of a-z, 0-9, _ and -")
    terms = KeyTerms(**{name: getattr(settings, name) for name in KeyTerms.__struct_fields__})
    if settings.expires_at is None:
        return Limits(terms, None)
    expires_ms = read_installation(tx).calendar.parse("expires_at", settings.expires_at)
    if expires_ms < _ALWAYS_MS:
        raise BadInput("expires_at: is before the year 2000; a number is in milliseconds")
    return Limits(terms, expires_ms)


def _given_to_user(
    tx: Transaction, scope: Scope, request: KeyRequest, limits: Limits, now_ms: int
) -> Any:
    """The key that a user's new one must stay within, or None."""
    owned = keys_with_ids(tx, scope.org_id, keys_of(tx, scope.org_id, [scope.account_id], now_ms))
    if sum(is_live(row, now_ms) for row in owned) >= USERS_KEYS_MAX:
        raise Conflict(f"a person can have {USERS_KEYS_MAX} keys; revoke one first")
    if request.names_accounts:
        raise _too_wide("names_accounts")
    if (given := given_key(tx, scope.org_id, owned, now_ms)) is None:
        return None
    if (bound := own_limits(given)).has_expired(now_ms):
        raise Forbidden("the key that you were given has expired; ask an admin for another")
    if len(keys_sharing(tx, given.key_id)) + 1 >= VALUES_MAX:
        raise Conflict("too many keys have been made under yours; ask an admin for another")
    if field := widened(limits, bound):
        raise _too_wide(field)
    cap = caps_of(tx, scope.org_id, [given]).get(given.key_id)
    if cap is not None and (request.cap_micros or 0) > cap:
        raise _too_wide("cap_micros")
    return given


def _refuse_widening(tx: Transaction, row: Any, wanted: Limits, changes: dict[str, Any]) -> None:
    old = limits_of(tx, [row])[row.key_id]
    if wanted.terms.names_accounts > old.terms.names_accounts:
        raise _too_wide("names_accounts")
    asked, after = wanted.by_field(), within(wanted, old).by_field()
    for field in changes.keys() & asked.keys():
        if (asked[field] or None) != (after[field] or None):
            raise _too_wide(field)
    cap, new_cap = caps_of(tx, row.org_id, [row]).get(row.key_id), changes.get("cap_micros", 0)
    if cap is not None and (new_cap is None or new_cap > cap):
        raise _too_wide("cap_micros")
    if "cap_micros" in changes and not is_plain_cap(tx, row.org_id, row.key_id):
        raise Forbidden("cap_micros: an admin has set this key's budget, so ask them to change it")


def _too_wide(field: str) -> Forbidden:
    return Forbidden(f"{field}: only an admin can widen what a key may do")


def _note_naming(tx: Transaction, org_id: str, key_id: str, terms: KeyTerms) -> None:
    if terms.names_accounts:
        _control(tx, org_id, key_id, NAMES_ACCOUNTS, _ALWAYS_MS, effective_to=_ALWAYS_MS)


def _control(
    tx: Transaction, org_id: str, key_id: str, change_type: str, from_ms: int, **fields: Any
) -> None:
    """It names no upstream, so that any may serve the key. A second of one type is not stored."""
    event = ControlEvent(
        event_id=f"mb:{key_id}:{change_type.removeprefix('virtual_key_')}",
        org_id=org_id,
        virtual_key_id=key_id,
        change_type=change_type,
        effective_from=from_ms,
        **fields,
    )
    store_control_event(tx, msgspec.json.encode(event))


def _find(
    tx: Transaction, scope: Scope, org_id: str | None, key_id: str, now_ms: int
) -> tuple[Any, str]:
    """The key's row and its owner, if the caller may manage it."""
    scope.require("admin", "user")
    org_id = scope.org_or_all(org_id)
    row = tx.row(select(issued_keys).where(_keys.key_id == check_name("id", key_id)))
    if row is None or org_id not in (None, row.org_id):
        raise NotFound("id: no key with it has been issued")
    owner = owner_of(tx, row.org_id, key_id, now_ms) or row.account_id
    _org_of(scope, row.org_id, owner)
    return row, owner


def _org_of(scope: Scope, org_id: str | None, account_id: str) -> str:
    scope.require("admin", "user")
    if scope.role == "user" and (scope.key or scope.account_id != account_id):
        raise Forbidden("a user may manage only the keys of their own account")
    return scope.org(org_id)


def _new_token() -> str:
    return KEY_PREFIX + secrets.token_hex(24)
