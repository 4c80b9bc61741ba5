"""Sign-ins to the dashboard, and the one-time links that lead to one. Only digests are stored."""

import secrets
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import delete, select

from meterbook.books.access.tokens import (
    SENDING_ROLES,
    SERVICE_SETTING,
    TokenRequest,
    granted_scope,
    is_service_setting,
    scope_in_force,
    seeing,
    stored_token,
)
from meterbook.books.owners.directory import is_offboarded
from meterbook.books.owners.keys import owner_of
from meterbook.core.digests import secret_digest
from meterbook.core.errors import Forbidden, NotFound, Unauthorized
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import SERVICE, Role, Scope
from meterbook.core.system.settings import Settings
from meterbook.core.times import DAY_MS, HOUR_MS, MINUTE_MS, to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.issued_keys import issued_key_with
from meterbook.storage.schema import sessions, tokens
from meterbook.storage.transaction import Transaction

SIGN_IN_MS = 7 * DAY_MS
# After this, the provider of single sign-on must say again which groups the person is in.
_VOUCHED_MS = HOUR_MS
LINK_MS = 15 * MINUTE_MS

_Kind = Literal["link", "session"]


class _Grant(Struct, omit_defaults=True):
    """A sign-in lasts only as long as the token that began it, if one did."""

    scope: Scope
    token_id: str = ""
    # Set if the service token of the settings began the sign-in. That token may be weak, so its
    # digest is salted with the cookie.
    proof: str = ""
    is_by_key: bool = False
    # For a key that the server issued: its digest, which must still be in force.
    key_digest: str = ""
    # Who signed in through single sign-on.
    org_id: str = ""
    account_id: str = ""

    def ends_ms(self, kept_until_ms: int) -> int:
        return kept_until_ms - (SIGN_IN_MS - _VOUCHED_MS if self.account_id else 0)

    @property
    def person(self) -> tuple[str, str]:
        if self.account_id:
            return self.org_id, self.account_id
        scope = self.scope
        return (scope.org_id, scope.account_id) if scope.account_id else scope.person


class SignInItem(Struct):
    """`by` is how it began. It ends by itself at `expires_at`.

    `label` is that of the token which began it, if one did.
    """

    id: str
    role: Role
    org_id: str
    account_id: str
    team: str
    by: str
    began_at: datetime
    expires_at: datetime
    label: str


_decode = msgspec.json.Decoder(_Grant).decode


def create_link(db: Database, request: TokenRequest, now_ms: int) -> str:
    """Make a link that signs in once, and return the part after the server's address."""
    code, actor = secrets.token_urlsafe(32), f"a link for the role {request.role}"
    with db.write() as tx:
        _check_role(scope := replace(granted_scope(tx, SERVICE, request, now_ms), actor=actor))
        _store(tx, code, "link", _Grant(scope), now_ms)
    return f"/#/sign-in?code={code}"


def sign_in_by_link(db: Database, code: str, now_ms: int) -> str:
    """Return the new sign-in's secret."""
    secret = secrets.token_urlsafe(32)
    with db.write() as tx:
        grant = _find(tx, code, "link", now_ms)
        if grant is None or _has_left(tx, grant, now_ms) or not _forget(tx, code):
            raise Unauthorized("the link has been used, or has expired")
        _store(tx, secret, "session", grant, now_ms)
    return secret


def sign_in_by_token(db: Database, settings: Settings, token: str, now_ms: int) -> str:
    """Return the new sign-in's secret."""
    secret = secrets.token_urlsafe(32)
    if is_service_setting(settings, token):
        grant = _Grant(SERVICE_SETTING, proof=secret_digest(secret + token))
    else:
        token_id, scope = stored_token(db, token)
        grant = _Grant(scope, token_id)
    _check_role(grant.scope)
    with db.write() as tx:
        _store(tx, secret, "session", grant, now_ms)
    return secret


def sign_in_as(db: Database, scope: Scope, org_id: str, account_id: str, now_ms: int) -> str:
    """For someone whom single sign-on has vouched for. Return the new sign-in's secret."""
    secret = secrets.token_urlsafe(32)
    with db.write() as tx:
        _store(tx, secret, "session", _Grant(scope, org_id=org_id, account_id=account_id), now_ms)
    return secret


def list_sign_ins(
    db: Database, scope: Scope, org_id: str | None, paging: Paging, now_ms: int
) -> Page[SignInItem]:
    """Those that began in the last 7 days and have not been ended, by id."""
    with db.read() as tx:
        found = {item.id: item for item in _sign_ins(tx, scope, org_id, now_ms)}
    ids, cursor = paging.take_ids(found)
    return Page([found[each] for each in ids], cursor)


def end_sign_in(db: Database, scope: Scope, sign_in_id: str, now_ms: int) -> None:
    with db.write() as tx:
        item = next(
            (each for each in _sign_ins(tx, scope, None, now_ms) if each.id == sign_in_id), None
        )
        if item is None:
            raise NotFound("id: there is no such sign-in")
        tx.execute(delete(sessions).where(sessions.c.secret_sha256.startswith(item.id)))
        record_change(
            tx, scope, item.org_id, "sign_in.end", item.id, account_id=item.account_id or None
        )


def end_sign_ins_of(
    tx: Transaction,
    org_id: str,
    person: str,
    token_ids: Collection[str],
    keys: Collection[str],
    now_ms: int,
) -> int:
    """Those of a person, of their tokens and of their keys. Unused links are ended too.

    Return how many had not ended already.
    """
    grants = [(row, _decode(row.grant_json)) for row in tx.rows(select(sessions))]
    ends = {
        (row.secret_sha256,): g.ends_ms(row.expires_ms)
        for row, g in grants
        if g.person == (org_id, person)
        or g.token_id in token_ids
        or (g.is_by_key and g.scope.org_id == org_id and g.scope.key in keys)
    }
    tx.delete(sessions, list(ends))
    return sum(ends_ms > now_ms for ends_ms in ends.values())


def _sign_ins(
    tx: Transaction, scope: Scope, org_id: str | None, now_ms: int
) -> Iterator[SignInItem]:
    scope.require("admin")
    org_id = scope.org_or_all(org_id)
    seen_orgs = (org_id, "") if scope.role == "service" else (org_id,)
    live = select(sessions).where(sessions.c.kind == "session", sessions.c.expires_ms > now_ms)
    revoked = set(tx.values(select(tokens.c.token_id).where(tokens.c.revoked_ms.is_not(None))))
    labels = {row[0]: row[1] for row in tx.rows(select(tokens.c.token_id, tokens.c.label))}
    for row in tx.rows(live.order_by(sessions.c.secret_sha256)):
        grant = _decode(row.grant_json)
        if (ends_ms := grant.ends_ms(row.expires_ms)) <= now_ms:
            continue
        if (org_id is None or grant.scope.org_id in seen_orgs) and grant.token_id not in revoked:
            ways = {
                "sso": grant.account_id,
                "key": grant.is_by_key,
                "token": grant.token_id or grant.proof,
            }
            yield SignInItem(
                row.secret_sha256[:16],
                grant.scope.role,
                grant.scope.org_id,
                grant.person[1],
                grant.scope.team,
                next((way for way, is_it in ways.items() if is_it), "link"),
                to_datetime(row.expires_ms - SIGN_IN_MS),
                to_datetime(ends_ms),
                labels.get(grant.token_id) or grant.token_id,
            )


def sign_in_by_key(db: Database, holder: Scope, key: str, now_ms: int) -> str:
    """Return the new sign-in's secret."""
    secret = secrets.token_urlsafe(32)
    with db.write() as tx:
        digest = secret_digest(key) if issued_key_with(tx, secret_digest(key), now_ms) else ""
        grant = _Grant(holder, is_by_key=True, key_digest=digest)
        if _has_left(tx, grant, now_ms):
            raise Unauthorized("the token is unknown or revoked")
        _store(tx, secret, "session", grant, now_ms)
    return secret


def sign_out(db: Database, secret: str) -> None:
    with db.write() as tx:
        _forget(tx, secret)


def signed_in_scope(db: Database, settings: Settings, secret: str, now_ms: int) -> Scope:
    with db.read() as tx:
        grant = _find(tx, secret, "session", now_ms)
        if grant is None or (scope := _scope_now(tx, settings, secret, grant, now_ms)) is None:
            raise Unauthorized("the session has ended; sign in again")
    return seeing(settings, scope)


def _scope_now(
    tx: Transaction, settings: Settings, secret: str, grant: _Grant, now_ms: int
) -> Scope | None:
    if grant.token_id:
        return scope_in_force(tx, tx.row(select(tokens).where(tokens.c.token_id == grant.token_id)))
    if grant.is_by_key:
        holds = settings.key_sign_in and (
            not grant.key_digest or bool(issued_key_with(tx, grant.key_digest, now_ms))
        )
    else:
        holds = grant.proof in ("", secret_digest(secret + (settings.service_token or "")))
    if not holds or _has_left(tx, grant, now_ms):
        return None
    return replace(grant.scope, person=grant.person)


def _has_left(tx: Transaction, grant: _Grant, now_ms: int) -> bool:
    org_id, person = grant.person
    if grant.is_by_key:
        org_id = grant.scope.org_id
        person = owner_of(tx, org_id, grant.scope.key, now_ms) or ""
    return bool(person) and is_offboarded(tx, org_id, person)


def _check_role(scope: Scope) -> None:
    if scope.role in SENDING_ROLES:
        raise Forbidden(f"the role {scope.role} can read nothing, so it cannot sign in")


def _store(tx: Transaction, secret: str, kind: _Kind, grant: _Grant, now_ms: int) -> None:
    expired = select(sessions.c.secret_sha256).where(sessions.c.expires_ms <= now_ms)
    # Rows that another sign-in is removing are left to it, so that the two cannot deadlock.
    unclaimed = expired.with_for_update(skip_locked=True)
    tx.execute(delete(sessions).where(sessions.c.secret_sha256.in_(unclaimed)))
    expires_ms = now_ms + (LINK_MS if kind == "link" else SIGN_IN_MS)
    tx.insert(
        sessions, [(secret_digest(secret), kind, msgspec.json.encode(grant).decode(), expires_ms)]
    )


def _find(tx: Transaction, secret: str, kind: _Kind, now_ms: int) -> _Grant | None:
    own = (sessions.c.secret_sha256 == secret_digest(secret), sessions.c.kind == kind)
    for row in tx.rows(select(sessions).where(*own)):
        if (grant := _decode(row.grant_json)).ends_ms(row.expires_ms) > now_ms:
            return grant
    return None


def _forget(tx: Transaction, secret: str) -> bool:
    return tx.execute(delete(sessions).where(sessions.c.secret_sha256 == secret_digest(secret))) > 0
