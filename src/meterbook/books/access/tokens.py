"""Bearer tokens. Only their digests are stored."""

import secrets
from datetime import datetime

from msgspec import Struct, structs
from msgspec.structs import replace
from sqlalchemy import func, select, update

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


class TokenRequest(Struct, forbid_unknown_fields=True):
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
    if row is None or row.revoked_ms is not None:
        raise Unauthorized("the token is unknown or revoked")
    actor = f"{row.token_id} ({row.label})" if row.label else row.token_id
    return row.token_id, Scope(
        row.role, row.org_id, row.account_id, row.key, team=row.team, actor=actor
    )


def seeing(settings: Settings, scope: Scope) -> Scope:
    return replace(scope, sees_tokens=scope.role != "user" or settings.users_see_tokens)


def create_token(db: Database, scope: Scope, request: TokenRequest) -> NewToken:
    granted = granted_scope(scope, request)
    with db.write() as tx:
        new = _store(tx, granted, request.label or "")
        record_change(
            tx,
            scope,
            granted.org_id,
            "token.create",
            new.id,
            **structs.asdict(replace(request, org_id=None)),
        )
        return new


def granted_scope(scope: Scope, request: TokenRequest) -> Scope:
    org_id = scope.administered(request.org_id)
    if request.role == "service":
        if scope.role != "service":
            raise Forbidden("role: no token can make a wider one")
        if request.org_id:
            raise BadInput("org_id: a service token is for every org")
        org_id = ""
    if request.role == "user" and not request.account_id:
        raise BadInput("account_id: a user's token must name an account")
    if request.role != "user" and (request.account_id or request.key):
        raise BadInput("account_id, key: only a user's token can name these")
    if request.team and request.role != "viewer":
        raise BadInput("team: only a viewer's token can name one")
    team = check_name("team", request.team or "")
    account_id = check_name("account_id", request.account_id or "")
    return Scope(request.role, org_id, account_id, check_name("key", request.key or ""), team=team)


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
    items = [
        TokenItem(
            *(row.token_id, row.role, row.org_id, row.account_id, row.key, row.label),
            created_at=to_datetime(row.created_ms),
            revoked_at=to_datetime_or_none(row.revoked_ms),
            team=row.team,
        )
        for row in rows
    ]
    return Page(items, cursor)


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


def _store(tx: Transaction, scope: Scope, label: str) -> NewToken:
    new = NewToken(f"tok_{secrets.token_hex(8)}", f"mbk_{secrets.token_urlsafe(32)}")
    granted = (scope.role, scope.org_id, scope.account_id, scope.key, check_name("label", label))
    tx.insert(tokens, [(new.id, secret_digest(new.token), *granted, now_ms(), None, scope.team)])
    return new
