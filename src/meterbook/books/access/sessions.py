"""Sign-ins to the dashboard, and the one-time links that lead to one. Only digests are stored."""

import secrets
from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import delete, select

from meterbook.books.access.tokens import (
    TokenRequest,
    granted_scope,
    is_service_setting,
    seeing,
    stored_token,
)
from meterbook.core.digests import secret_digest
from meterbook.core.errors import Forbidden, Unauthorized
from meterbook.core.scope import SERVICE, Scope
from meterbook.core.system.settings import Settings
from meterbook.core.times import DAY_MS, MINUTE_MS
from meterbook.storage.database import Database
from meterbook.storage.schema import sessions, tokens
from meterbook.storage.transaction import Transaction

SESSION_MS = 7 * DAY_MS
LINK_MS = 15 * MINUTE_MS

_Kind = Literal["link", "session"]


class _Grant(Struct, omit_defaults=True):
    """A session lasts only as long as the token that began it, if one did."""

    scope: Scope
    token_id: str = ""
    # Set if the service token of the settings began the session. That token may be weak, so its
    # digest is salted with the cookie.
    proof: str = ""
    is_by_key: bool = False


def create_link(db: Database, request: TokenRequest, now_ms: int) -> str:
    """Make a link that signs in once, and return the part after the server's address."""
    scope = granted_scope(SERVICE, request)
    _check_role(scope)
    code = secrets.token_urlsafe(32)
    with db.write() as tx:
        _store(tx, code, "link", _Grant(scope), now_ms)
    return f"/#/sign-in?code={code}"


def sign_in_by_link(db: Database, code: str, now_ms: int) -> str:
    """Return the new session's secret."""
    secret = secrets.token_urlsafe(32)
    with db.write() as tx:
        grant = _find(tx, code, "link", now_ms)
        if grant is None or not _forget(tx, code):
            raise Unauthorized("the link has been used, or has expired")
        _store(tx, secret, "session", grant, now_ms)
    return secret


def sign_in_by_token(db: Database, settings: Settings, token: str, now_ms: int) -> str:
    """Return the new session's secret."""
    secret = secrets.token_urlsafe(32)
    if is_service_setting(settings, token):
        grant = _Grant(SERVICE, proof=secret_digest(secret + token))
    else:
        token_id, scope = stored_token(db, token)
        grant = _Grant(scope, token_id)
    _check_role(grant.scope)
    with db.write() as tx:
        _store(tx, secret, "session", grant, now_ms)
    return secret


def sign_in_by_key(db: Database, holder: Scope, now_ms: int) -> str:
    """Return the new session's secret."""
    secret = secrets.token_urlsafe(32)
    with db.write() as tx:
        _store(tx, secret, "session", _Grant(holder, is_by_key=True), now_ms)
    return secret


def sign_out(db: Database, secret: str) -> None:
    with db.write() as tx:
        _forget(tx, secret)


def session_scope(db: Database, settings: Settings, secret: str, now_ms: int) -> Scope:
    with db.read() as tx:
        grant = _find(tx, secret, "session", now_ms)
        if grant is None or not _still_holds(tx, settings, secret, grant):
            raise Unauthorized("the session has ended; sign in again")
    return seeing(settings, grant.scope)


def _still_holds(tx: Transaction, settings: Settings, secret: str, grant: _Grant) -> bool:
    if grant.is_by_key:
        return settings.key_sign_in
    if grant.proof:
        return grant.proof == secret_digest(secret + (settings.service_token or ""))
    in_use = (tokens.c.token_id == grant.token_id, tokens.c.revoked_ms.is_(None))
    return not grant.token_id or tx.row(select(tokens).where(*in_use)) is not None


def _check_role(scope: Scope) -> None:
    if scope.role == "ingest":
        raise Forbidden("the role ingest can read nothing, so it cannot sign in")


def _store(tx: Transaction, secret: str, kind: _Kind, grant: _Grant, now_ms: int) -> None:
    expired = select(sessions.c.secret_sha256).where(sessions.c.expires_ms <= now_ms)
    # Rows that another sign-in is removing are left to it, so that the two cannot deadlock.
    unclaimed = expired.with_for_update(skip_locked=True)
    tx.execute(delete(sessions).where(sessions.c.secret_sha256.in_(unclaimed)))
    expires_ms = now_ms + (LINK_MS if kind == "link" else SESSION_MS)
    tx.insert(
        sessions, [(secret_digest(secret), kind, msgspec.json.encode(grant).decode(), expires_ms)]
    )


def _find(tx: Transaction, secret: str, kind: _Kind, now_ms: int) -> _Grant | None:
    found = tx.value(
        select(sessions.c.grant_json)
        .where(sessions.c.secret_sha256 == secret_digest(secret), sessions.c.kind == kind)
        .where(sessions.c.expires_ms > now_ms)
    )
    return None if found is None else msgspec.json.decode(found, type=_Grant)


def _forget(tx: Transaction, secret: str) -> bool:
    return tx.execute(delete(sessions).where(sessions.c.secret_sha256 == secret_digest(secret))) > 0
