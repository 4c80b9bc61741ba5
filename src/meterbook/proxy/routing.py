"""Who is calling, and where the call may go. Rebuilt whole when the configuration changes."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import ClientTimeout
from aiohttp.web import BaseRequest
from yarl import URL

from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.times import duration_seconds
from meterbook.proxy.config import Config, Key, Upstream

AUTH_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_USUAL_AUTH_HEADER = {
    "openai": "authorization",
    "anthropic": "x-api-key",
    "gemini": "x-goog-api-key",
}
_CONNECT_SECONDS = 10
_CLAUDE_SUBSCRIPTION_PREFIX = "sk-ant-oat"


class Target(NamedTuple):
    upstream: Upstream
    base_url: str
    timeout: ClientTimeout
    # The header that carries the real key, and the key's digest. Empty when passing through.
    auth: Mapping[str, str]
    key_digest: str | None


class Caller(NamedTuple):
    key: Key
    digest: str | None
    is_virtual: bool
    has_subscription: bool = False


class Routing:
    def __init__(self, config: Config, needs_keys: bool = False) -> None:
        """`needs_keys` keeps a proxy whose last key was removed from starting to pass through."""
        self.needs_keys = needs_keys or bool(config.keys)
        self.drain_seconds = duration_seconds(config.drain_after_disconnect)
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
        on_plan = offered[0].startswith(_CLAUDE_SUBSCRIPTION_PREFIX)
        return Caller(Key(digest, account_id=digest), digest, False, on_plan)

    def attempts(self, caller: Caller, first: Target) -> list[Target]:
        spares = caller.key.failover.get(first.upstream.name, ())
        return [first, *(self.targets[name] for name in spares)]


def _target(upstream: Upstream, swaps_keys: bool) -> Target:
    auth, digest = {}, None
    if swaps_keys and upstream.api_key_env:
        real_key = os.environ.get(upstream.api_key_env, "").strip()
        if not real_key:
            # Not named, in case the key itself was written where its variable's name belongs.
            named = upstream.api_key_env if upstream.api_key_env.isupper() else "api_key_env"
            raise BadInput(f"upstream {upstream.name}: the variable {named} is not set")
        header = upstream.auth_header or _USUAL_AUTH_HEADER[upstream.protocol]
        auth = {header: f"Bearer {real_key}" if header == "authorization" else real_key}
        digest = secret_digest(real_key)
    timeout = ClientTimeout(
        None, connect=_CONNECT_SECONDS, sock_read=duration_seconds(upstream.timeout)
    )
    return Target(upstream, str(URL(upstream.base_url)).rstrip("/"), timeout, auth, digest)


def _offered_keys(request: BaseRequest) -> list[str]:
    offered = [request.headers.get(name, "") for name in AUTH_HEADERS]
    if offered[0][:7].lower() == "bearer ":
        offered[0] = offered[0][7:]
    if "key=" in request.raw_path:
        offered.append(request.query.get("key", ""))
    return [key for key in map(str.strip, offered) if key]
