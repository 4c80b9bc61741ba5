"""Who is calling, and where the call may go. It is built anew when the configuration changes."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import ClientTimeout
from aiohttp.web import BaseRequest
from yarl import URL

from meterbook.core.budgets.keys import KEY_PREFIX, IssuedKey, KeyTerms
from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.tags import TAG_NAME, TAGS_MAX
from meterbook.core.times import LAST_MS, duration_seconds, now_ms
from meterbook.protocols.registry import (
    AUTH_HEADERS,
    AUTH_PARAMETERS,
    PROTOCOLS,
    SUBSCRIPTION_KEY_PREFIXES,
)
from meterbook.proxy.aws_signing import Signer, access_key_in
from meterbook.proxy.config import Config, Key, Upstream

_CONNECT_SECONDS = 10
_NEVER_SECONDS = 10**9
_PROMPT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "contents", "query")


class Target(NamedTuple):
    upstream: Upstream
    base_url: str
    # The longest silence, of the upstream or of the client, and the same as aiohttp takes it.
    timeout_seconds: float
    timeout: ClientTimeout
    # The header that carries the real key, and that key's digest. Both are empty when the
    # caller's own key is passed through.
    auth: Mapping[str, str]
    key_digest: str | None
    signer: Signer | None
    # If issued keys cannot use it for want of the provider's key: what the operator must do.
    lacks_key: str = ""

    def signs_for(self, caller: "Caller") -> bool:
        """Whether the call goes out under the proxy's AWS credentials, for want of an API key."""
        has_key = self.auth if caller.is_virtual else caller.digest and not caller.has_signed
        return self.signer is not None and not has_key


class Caller(NamedTuple):
    key: Key
    digest: str | None
    # The key is one of the proxy's own, and must not reach the upstream.
    is_virtual: bool
    has_subscription: bool = False
    # It sent an AWS signature, and is known by its access key's id.
    has_signed: bool = False
    # The key is one that the server issued, and these are its terms if it has any.
    is_issued: bool = False
    terms: KeyTerms | None = None


class Routing:
    def __init__(self, config: Config, needs_keys: bool = False) -> None:
        """`needs_keys` keeps a proxy whose last key was removed from starting to pass through."""
        still_needs = needs_keys if config.require_keys is None else config.require_keys
        self.needs_keys = still_needs or bool(config.keys)
        drain = config.drain_after_disconnect
        self.drain_seconds = None if drain is None else duration_seconds(drain)
        self.bodies_max_bytes, self.body_tags = config.bodies_max_bytes, _body_tags(config)
        self.targets = {u.name: _target(u, self.needs_keys) for u in config.upstreams}
        self._for_issued_keys = {
            u.name: _for_issued_keys(self.targets[u.name]) for u in config.upstreams
        }
        self._keys: dict[str, Key] = {}
        for key in config.keys:
            digest = (key.token_sha256 or "").lower() or secret_digest(key.token or "")
            if (other := self._keys.setdefault(digest, key)) is not key:
                raise BadInput(f"keys: {other.id} and {key.id} have the same token")

    def caller(self, request: BaseRequest, issued: Mapping[str, IssuedKey]) -> Caller | None:
        """None if the request needs one of our keys, and brings none that is in force."""
        offered = _offered_keys(request)
        if self.needs_keys or any(key.startswith(KEY_PREFIX) for key in offered):
            for digest in map(secret_digest, offered):
                if digest in self._keys:
                    return Caller(self._keys[digest], digest, True)
                if (key := issued.get(digest)) and now_ms() < (key.expires_ms or LAST_MS):
                    own = Key(key.id, org_id=key.org_id, account_id=key.account_id)
                    return Caller(own, digest, True, is_issued=True, terms=key.terms)
            return None
        if not offered:
            return Caller(Key(""), None, False)
        digest = secret_digest(offered[0])
        on_plan = offered[0].startswith(SUBSCRIPTION_KEY_PREFIXES)
        has_signed = access_key_in(request.headers.get("authorization", "")) is not None
        return Caller(Key(digest, account_id=digest), digest, False, on_plan, has_signed)

    def first_target(self, caller: Caller, name: str) -> Target:
        return (self._for_issued_keys if caller.is_issued else self.targets)[name]

    def attempts(self, caller: Caller, first: Target) -> list[Target]:
        spares = caller.key.failover.get(first.upstream.name, ())
        return [first, *(self.targets[name] for name in spares)]


def _body_tags(config: Config) -> dict[str, str]:
    """In a list, a field's last name is also its tag's."""
    given = config.tags_from_body
    paths = given if isinstance(given, dict) else {p.rpartition(".")[2].lower(): p for p in given}
    if len(paths) < len(given) or len(paths) > TAGS_MAX or not all(map(TAG_NAME.fullmatch, paths)):
        raise BadInput(
            f"tags_from_body: needs up to {TAGS_MAX} different names, of a-z, 0-9, _ and -"
        )
    if prompts := [path for path in paths.values() if path.partition(".")[0] in _PROMPT_FIELDS]:
        raise BadInput(f"tags_from_body: {prompts[0]} holds the prompt, which is never stored")
    return paths


def _target(upstream: Upstream, swaps_keys: bool) -> Target:
    real_key = ""
    if swaps_keys and upstream.api_key_env:
        real_key = os.environ.get(upstream.api_key_env, "").strip()
        if not real_key:
            # The value is not quoted if it may be the key itself, written here by mistake.
            named = upstream.api_key_env if upstream.api_key_env.isupper() else "api_key_env"
            raise BadInput(f"upstream {upstream.name}: the variable {named} is not set")
    seconds, base_url = duration_seconds(upstream.timeout), str(URL(upstream.base_url)).rstrip("/")
    timeout = ClientTimeout(None, connect=_CONNECT_SECONDS, sock_read=seconds)
    is_aws = upstream.protocol == "bedrock"
    signer = Signer(upstream.name, base_url, upstream.region) if is_aws else None
    # A timeout of 0 means none, as it does to aiohttp.
    target = Target(upstream, base_url, seconds or _NEVER_SECONDS, timeout, {}, None, signer)
    return _with_key(target, real_key) if real_key else target


def _with_key(target: Target, real_key: str) -> Target:
    header = target.upstream.auth_header or PROTOCOLS[target.upstream.protocol].auth_headers[0]
    auth = {header: f"Bearer {real_key}" if header == "authorization" else real_key}
    return target._replace(auth=auth, key_digest=secret_digest(real_key))


def _for_issued_keys(target: Target) -> Target:
    """With no `api_key_env`, the SDK's usual variable serves, at the provider's own host alone."""
    named, protocol = target.upstream.api_key_env, PROTOCOLS[target.upstream.protocol]
    usual = protocol.key_variables if target.base_url == protocol.default_base_url else ()
    for variable in (variables := (named,) if named else usual):
        if (real_key := os.environ.get(variable, "").strip()) and not real_key.startswith(
            KEY_PREFIX
        ):
            return _with_key(target, real_key)
    if not variables:
        return target
    return target._replace(
        lacks_key=f"sets {'its api_key_env' if named else variables[-1]} to the provider's key"
    )


def offers_issued_key(request: BaseRequest) -> bool:
    return any(key.startswith(KEY_PREFIX) for key in _offered_keys(request))


def _offered_keys(request: BaseRequest) -> list[str]:
    offered = []
    for name in AUTH_HEADERS:
        value = request.headers.get(name, "")
        is_bearer = name == "authorization" and value[:7].lower() == "bearer "
        offered.append(value[7:] if is_bearer else value and (access_key_in(value) or value))
    for name in AUTH_PARAMETERS:
        if f"{name}=" in request.raw_path:
            offered.append(request.query.get(name, ""))
    return [key for key in map(str.strip, offered) if key]
