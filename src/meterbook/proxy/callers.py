"""Who is calling, whose credential goes upstream, and whose call it is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from aiohttp.web import BaseRequest
from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.budgets.keys import KEY_PREFIX, KeyTerms
from meterbook.core.budgets.policy import NOBODY, Access
from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.text import NAME_LENGTH_MAX
from meterbook.core.times import LAST_MS, now_ms, parse_time
from meterbook.protocols.body import Body
from meterbook.protocols.protocol import Refusal
from meterbook.protocols.registry import (
    AUTH_HEADERS,
    AUTH_PARAMETERS,
    PLAN_HEADERS,
    PLAN_KEY_PREFIXES,
)
from meterbook.proxy import refusals
from meterbook.proxy.aws_signing import access_key_in
from meterbook.proxy.config import Key

_KEY_HEADER, _ACCOUNT_HEADER = "x-meterbook-key", "x-meterbook-account"
# Claude Code names the account that is signed in, and leaves it empty for a paid token.
_NO_ACCOUNT = re.compile(rb'account_uuid\\": ?\\"\\"|_account__session')


@dataclass(slots=True)
class PlanEvidence:
    """What the replies to one token have shown, for a token that may belong to a flat plan."""

    is_plan: bool | None = None

    def note(self, status: int, header_names: Iterable[str]) -> None:
        if any(name.lower().startswith(PLAN_HEADERS) for name in header_names):
            self.is_plan = True
        elif status == 200:
            self.is_plan = False

    def foresees_plan(self, client: str | None, body: Body) -> bool:
        """Before any reply, Claude Code's word is taken, or a spent budget would stop its plan."""
        if self.is_plan is None:
            return client == "claude-code" and not _NO_ACCOUNT.search(body)
        return self.is_plan


class Caller(Struct, frozen=True):
    key: Key
    digest: str | None
    # The account that its events name, and the one whose call it is once assignments are counted.
    account_id: str
    owner: str
    # The key is one that the server issued or that the file lists. Otherwise it is a provider's.
    is_ours: bool = False
    is_issued: bool = False
    # It is None if the key has none that the gate must check.
    terms: KeyTerms | None = None
    # The digest of the caller's own credential, which is passed through.
    own_digest: str | None = None
    # That credential is an AWS signature, which cannot be passed on.
    has_signed: bool = False
    plan: PlanEvidence | None = None

    @property
    def is_virtual(self) -> bool:
        """Our key stands in the place of a provider's, and must not reach the upstream."""
        return self.is_ours and self.own_digest is None


class Callers:
    def __init__(self, keys: Iterable[Key], needs_keys: bool) -> None:
        self._needs_keys, self._keys = needs_keys, dict[str, tuple[Caller, int]]()
        # The callers of the issued keys that have been used under this access.
        self._access: Access | None = None
        self._issued: dict[str, Caller] = {}
        for key in keys:
            digest = (key.token_sha256 or "").lower() or secret_digest(key.token or "")
            if other := self._keys.get(digest):
                raise BadInput(f"keys: {other[0].key.id} and {key.id} have the same token")
            terms = KeyTerms(**{name: getattr(key, name) for name in KeyTerms.__struct_fields__})
            caller = Caller(key, digest, key.account_id, key.account_id, is_ours=True)
            field = f"key {key.id}: expires_at"
            self._keys[digest] = (
                replace(caller, terms=None if terms == KeyTerms() else terms),
                LAST_MS if key.expires_at is None else parse_time(field, key.expires_at),
            )

    def identify(self, request: BaseRequest, access: Access | None) -> Caller | Refusal:
        caller = self._by_keys(request, access)
        if isinstance(caller, Refusal):
            return caller
        people = access.people.get(caller.key.org_id, NOBODY) if access else NOBODY
        if caller.key.id in people.controls:
            caller = replace(caller, owner=people.owner_of(caller.key.id, caller.owner, now_ms()))
        # A provider's key that is passed through may have been assigned to someone too.
        lender = people.owner_of(caller.own_digest or "", "", now_ms()) if people.controls else ""
        has_left = people.has_left(caller.key.org_id, caller.owner, caller.key.id)
        if has_left or (lender and lender in people.offboarded):
            return refusals.OFFBOARDED
        if _ACCOUNT_HEADER not in request.headers:
            return caller
        account_id, *more = request.headers.getall(_ACCOUNT_HEADER)
        if not (caller.terms and caller.terms.names_accounts):
            return refusals.NAMES_NO_ACCOUNTS
        if more or not (0 < len(account_id) <= NAME_LENGTH_MAX and account_id.isprintable()):
            return refusals.BAD_ACCOUNT
        if people.has_left(caller.key.org_id, account_id):
            return refusals.ACCOUNT_OFFBOARDED
        return replace(caller, account_id=account_id, owner=account_id)

    def _by_keys(self, request: BaseRequest, access: Access | None) -> Caller | Refusal:
        offered, named = _offered_keys(request), request.headers.get(_KEY_HEADER)
        has_issued = any(key.startswith(KEY_PREFIX) for key in offered)
        for token in offered if self._needs_keys or has_issued else ():
            if caller := self._ours(token, access):
                return caller if named in (None, token) else refusals.TWO_KEYS
        has_signed = access_key_in(request.headers.get("authorization", "")) is not None
        own = secret_digest(offered[0]) if offered else None
        plan = _evidence_for(own) if own and offered[0].startswith(PLAN_KEY_PREFIXES) else None
        if named is not None and not has_issued:
            if caller := self._ours(named, access):
                passing = replace(caller, own_digest=own, has_signed=has_signed, plan=plan)
                return passing if own else refusals.NO_CREDENTIAL
        elif not (self._needs_keys or has_issued):
            key = Key(own or "", account_id=own or "")
            return Caller(key, own, key.id, key.id, False, False, None, own, has_signed, plan)
        is_unheard = access is None and offers_issued_key(request)
        return refusals.NO_POLICY if is_unheard else refusals.UNKNOWN_KEY

    def _ours(self, token: str, access: Access | None) -> Caller | None:
        if listed := self._keys.get(digest := secret_digest(token)):
            return listed[0] if now_ms() < listed[1] else None
        if not (access and (key := access.keys.get(digest))):
            return None
        if access is not self._access:
            self._access, self._issued = access, {}
        if (caller := self._issued.get(digest)) is None:
            own = Key(key.id, org_id=key.org_id, account_id=key.account_id)
            caller = Caller(own, digest, key.account_id, key.account_id, True, True, key.terms)
            self._issued[digest] = caller
        return None if key.expires_ms and now_ms() >= key.expires_ms else caller


def offers_issued_key(request: BaseRequest) -> bool:
    offered = (*_offered_keys(request), request.headers.get(_KEY_HEADER, ""))
    return any(key.startswith(KEY_PREFIX) for key in offered)


@lru_cache(maxsize=10_000)
def _evidence_for(digest: str) -> PlanEvidence:
    return PlanEvidence()


def _offered_keys(request: BaseRequest) -> list[str]:
    offered = []
    for name in filter(request.headers.__contains__, AUTH_HEADERS):
        if value := request.headers.get(name):
            is_bearer = name == "authorization" and value[:7].lower() == "bearer "
            offered.append(value[7:] if is_bearer else access_key_in(value) or value)
    for name in AUTH_PARAMETERS if "?" in request.raw_path else ():
        if f"{name}=" in request.raw_path:
            offered.append(request.query.get(name, ""))
    return [key for key in map(str.strip, offered) if key]
