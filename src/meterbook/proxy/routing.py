"""Who is calling, and where the call may go. It is built anew when the configuration changes."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import ClientTimeout
from aiohttp.web import BaseRequest
from yarl import URL

from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.times import duration_seconds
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


class Routing:
    def __init__(self, config: Config, needs_keys: bool = False) -> None:
        """`needs_keys` keeps a proxy whose last key was removed from starting to pass through."""
        self.needs_keys = needs_keys or bool(config.keys)
        self.drain_seconds = duration_seconds(config.drain_after_disconnect)
        self.bodies_max_bytes = config.bodies_max_bytes
        self.targets = {u.name: _target(u, self.needs_keys) for u in config.upstreams}
        self._keys: dict[str, Key] = {}
        for key in config.keys:
            digest = (key.token_sha256 or "").lower() or secret_digest(key.token or "")
            if (other := self._keys.setdefault(digest, key)) is not key:
                raise BadInput(f"keys: {other.id} and {key.id} have the same token")

    def caller(self, request: BaseRequest) -> Caller | None:
        """None if the proxy has keys and the request brings none of them."""
        offered = _offered_keys(request)
        if self.needs_keys:
            known = (digest for digest in map(secret_digest, offered) if digest in self._keys)
            return next((Caller(self._keys[digest], digest, True) for digest in known), None)
        if not offered:
            return Caller(Key(""), None, False)
        digest = secret_digest(offered[0])
        on_plan = offered[0].startswith(SUBSCRIPTION_KEY_PREFIXES)
        has_signed = access_key_in(request.headers.get("authorization", "")) is not None
        return Caller(Key(digest, account_id=digest), digest, False, on_plan, has_signed)

    def attempts(self, caller: Caller, first: Target) -> list[Target]:
        spares = caller.key.failover.get(first.upstream.name, ())
        return [first, *(self.targets[name] for name in spares)]


def _target(upstream: Upstream, swaps_keys: bool) -> Target:
    auth, digest = {}, None
    if swaps_keys and upstream.api_key_env:
        real_key = os.environ.get(upstream.api_key_env, "").strip()
        if not real_key:
            # The value is not quoted if it may be the key itself, written here by mistake.
            named = upstream.api_key_env if upstream.api_key_env.isupper() else "api_key_env"
            raise BadInput(f"upstream {upstream.name}: the variable {named} is not set")
        header = upstream.auth_header or PROTOCOLS[upstream.protocol].auth_headers[0]
        auth = {header: f"Bearer {real_key}" if header == "authorization" else real_key}
        digest = secret_digest(real_key)
    seconds, base_url = duration_seconds(upstream.timeout), str(URL(upstream.base_url)).rstrip("/")
    timeout = ClientTimeout(None, connect=_CONNECT_SECONDS, sock_read=seconds)
    is_aws = upstream.protocol == "bedrock"
    signer = Signer(upstream.name, base_url, upstream.region) if is_aws else None
    # A timeout of 0 means none, as it does to aiohttp.
    return Target(upstream, base_url, seconds or _NEVER_SECONDS, timeout, auth, digest, signer)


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
