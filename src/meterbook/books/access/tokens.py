"""Bearer tokens. Only their digests are stored."""

import secrets
from datetime import datetime
from typing import Any

from msgspec import Struct, structs
from msgspec.structs import replace
from sqlalchemy import func, select, update

from meterbook.books.owners.directory import is_offboarded, refuse_offboarded
from meterbook.books.owners.keys import owner_of
from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput, Forbidden, NotFound, Unauthorized
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import SERVICE, Role, Scope
from meterbook.core.system.settings import Settings
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import now_ms, to_datetime, to_datetime_or_none
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.schema import tokens
from meterbook.storage.transaction import Transaction

SERVICE_SETTING = Scope("service", actor="the service token")
# These can read nothing, and a service would stop without them, so they outlast their person.
SENDING_ROLES = ("ingest", "proxy")


class TokenRequest(Struct, forbid_unknown_fields=True):
    """`account_id` is the person whom it is for. It ends when they are offboarded."""

    role: Role
    org_id: Name | None = None
    account_id: Name | None = None
    key: Name | None = None
    label: Name | None = None
    team: Id | None = None


class NewToken(Struct):
    id: str
    token: str


class TokenItem(Struct):
    id: str
    role: Role
    org_id: str
    account_id: str
    key: str
    label: str
    created_at: datetime
    revoked_at: datetime | None
    team: str
    made_by: str


def authenticate(db: Database, settings: Settings, token: str) -> Scope:
    if is_service_setting(settings, token):
        return SERVICE_SETTING
    return seeing(settings, stored_token(db, token)[1])


def is_service_setting(settings: Settings, token: str) -> bool:
    known = settings.service_token
    return bool(known) and secrets.compare_digest(secret_digest(token), secret_digest(known or ""))


def stored_token(db: Database, token: str) -> tuple[str, Scope]:
    """The token's id and its scope."""
    with db.read() as tx:
        row = tx.row(select(tokens).where(tokens.c.token_sha256 == secret_digest(token)))
        if (scope := scope_in_force(tx, row)) is None:
            raise Unauthorized("the token is unknown or revoked")
    return row.token_id, scope


def scope_in_force(tx: Transaction, row: Any) -> Scope | None:
    """None for a token that is revoked, or whose person or maker is offboarded."""
    if row is None or row.revoked_ms is not None:
        return None
    named = ((row.account_org, row.account_id), (row.made_by_org, row.made_by))
    people = [person for person in named if person[1]]
    if row.role not in SENDING_ROLES and any(is_offboarded(tx, *person) for person in people):
        return None
    return Scope(
        row.role,
        row.org_id,
        row.account_id if row.role == "user" else "",
        row.key,
        team=row.team,
        actor=f"{row.token_id} ({row.label})" if row.label else row.token_id,
        person=people[0] if people else ("", ""),
    )


def seeing(settings: Settings, scope: Scope) -> Scope:
    return replace(scope, sees_tokens=scope.role != "user" or settings.users_see_tokens)


def create_token(db: Database, scope: Scope, request: TokenRequest, at_ms: int) -> NewToken:
    with db.write() as tx:
        granted = granted_scope(tx, scope, request, at_ms)
        new = _store(tx, granted, request.label or "", scope.person)
        record_change(
            tx,
            scope,
            granted.org_id,
            "token.create",
            new.id,
            **structs.asdict(replace(request, org_id=None)),
        )
        return new


def granted_scope(tx: Transaction, scope: Scope, request: TokenRequest, at_ms: int) -> Scope:
    org_id = scope.administered(request.org_id)
    team, person, key = (
        check_name(field, getattr(request, field) or "") for field in ("team", "account_id", "key")
    )
    if request.role == "service":
        if scope.role != "service":
            raise Forbidden("role: no token can make a wider one")
        if request.org_id and not person:
            raise BadInput("org_id: a service token is for every org")
    if request.role == "user" and not person:
        raise BadInput("account_id: a user's token must name an account")
    if request.role != "user" and key:
        raise BadInput("key: only a user's token can name one")
    if team and request.role != "viewer":
        raise BadInput("team: only a viewer's token can name one")
    refuse_offboarded(tx, org_id, person)
    if key and owner_of(tx, org_id, key, at_ms) not in (None, person):
        raise BadInput("key: belongs to another account")
    return Scope(
        request.role,
        "" if request.role == "service" else org_id,
        person if request.role == "user" else "",
        key,
        team=team,
        person=(org_id, person) if person else ("", ""),
    )


def create_first_service_token(db: Database) -> NewToken | None:
    """Make a service token, unless the books have ever had one."""
    any_made = select(tokens).where(tokens.c.role == "service")
    with db.read() as tx:
        if tx.row(any_made) or tx.is_read_only():
            return None
    with db.write_alone() as tx:
        return None if tx.row(any_made) else _store(tx, SERVICE, "made at the first start")


def list_tokens(db: Database, scope: Scope, org_id: str | None, paging: Paging) -> Page[TokenItem]:
    scope.require("admin")
    statement = select(tokens).order_by(tokens.c.token_id).limit(paging.limit + 1)
    if org_id := scope.org_or_all(org_id):
        statement = statement.where(tokens.c.org_id == org_id)
    if after := paging.after(tuple[str]):
        statement = statement.where(tokens.c.token_id > after[0])
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(statement), lambda row: (row.token_id,))
    return Page(list(map(_item, rows)), cursor)


def end_tokens_of(
    tx: Transaction, org_id: str, person: str, at_ms: int
) -> tuple[list[str], list[TokenItem]]:
    """Revoke those that are for a person or of their making. Return their ids, and those spared."""
    is_for = (tokens.c.account_org == org_id) & (tokens.c.account_id == person)
    is_by = (tokens.c.made_by_org == org_id) & (tokens.c.made_by == person)
    theirs = (is_for | is_by) & tokens.c.revoked_ms.is_(None)
    ending = update(tokens).where(theirs, tokens.c.role.not_in(SENDING_ROLES))
    ended = tx.values(ending.values(revoked_ms=at_ms).returning(tokens.c.token_id))
    spared = tx.rows(select(tokens).where(theirs).order_by(tokens.c.token_id))
    return list(ended), list(map(_item, spared))


def revoke_token(db: Database, scope: Scope, token_id: str) -> None:
    scope.require("admin")
    statement = update(tokens).where(tokens.c.token_id == check_name("id", token_id))
    if org_id := scope.org_or_all(None):
        statement = statement.where(tokens.c.org_id == org_id)
    with db.write() as tx:
        revoking = statement.values(revoked_ms=func.coalesce(tokens.c.revoked_ms, now_ms()))
        if not (revoked := tx.rows(revoking.returning(tokens.c.org_id))):
            raise NotFound("id: there is no such token")
        record_change(tx, scope, revoked[0].org_id, "token.revoke", token_id)


def _item(row: Any) -> TokenItem:
    return TokenItem(
        *(row.token_id, row.role, row.org_id, row.account_id, row.key, row.label),
        created_at=to_datetime(row.created_ms),
        revoked_at=to_datetime_or_none(row.revoked_ms),
        team=row.team,
        made_by=row.made_by,
    )


def _store(
    tx: Transaction, scope: Scope, label: str, maker: tuple[str, str] = ("", "")
) -> NewToken:
    new = NewToken(f"tok_{secrets.token_hex(8)}", f"mbk_{secrets.token_urlsafe(32)}")
    person_org, person = scope.person
    granted = (scope.role, scope.org_id, person, scope.key, check_name("label", label))
    added = (scope.team, person_org, *maker)
    tx.insert(tokens, [(new.id, secret_digest(new.token), *granted, now_ms(), None, *added)])
    return new
