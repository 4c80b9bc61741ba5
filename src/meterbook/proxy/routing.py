"""Where a call may go, and with which credential. It is built anew when the file changes."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from aiohttp import ClientTimeout
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from meterbook.core.budgets.keys import KEY_PREFIX
from meterbook.core.errors import BadInput
from meterbook.core.tags import TAG_NAME, TAGS_MAX
from meterbook.core.times import duration_seconds
from meterbook.protocols.address import Address, address_of
from meterbook.protocols.registry import PROTOCOLS
from meterbook.proxy.aws_signing import Signer
from meterbook.proxy.callers import Caller, Callers
from meterbook.proxy.config import Config, Upstream
from meterbook.proxy.provider_keys import KeyFile, Keyring, ProviderKey, key_file, provider_key

_CONNECT_SECONDS = 10
_NEVER_SECONDS = 10**9
# Whatever the protocol, Vertex takes an OAuth token as a bearer. Only its API keys go elsewhere.
_VERTEX = re.compile(r"aiplatform\.|/projects/[^/]+/locations/|/publishers/|[rR]awPredict$")
_GOOGLE_API_KEYS = ("AIza", "AQ.")
_PROMPT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "contents", "query")


class Target(Struct, frozen=True):
    upstream: Upstream
    base_url: str
    base_path: str
    # The longest silence, of the upstream or of the client, and the same as aiohttp takes it.
    timeout_seconds: float
    timeout: ClientTimeout
    signer: Signer | None
    # The org's keys, and the one for this attempt once it has been chosen. Both are None when
    # the caller's own key is passed through.
    keyring: Keyring | None = None
    key: ProviderKey | None = None
    # If issued keys cannot use it for want of the provider's key: what the operator must do.
    lacks_key: str = ""

    @property
    def provider(self) -> str:
        return self.upstream.provider or self.upstream.name

    @property
    def lacks_version(self) -> bool:
        return self.upstream.protocol == "anthropic" and not re.search(r"/v\d", self.base_path)

    @property
    def has_several_keys(self) -> bool:
        return self.keyring is not None and self.keyring.has_several

    def under_each_key(self) -> "list[Target]":
        return [replace(self, key=key) for key in self.keyring.every()] if self.keyring else [self]

    def note_answer(self, status: int, headers: Mapping[str, str]) -> None:
        if self.keyring and self.key:
            self.keyring.note(self.key, status, headers)

    def auth_for(self, endpoint: str) -> tuple[str, str]:
        """The header that carries the org's key, and its value."""
        assert self.key
        secret, header = self.key.secret, self.upstream.auth_header
        if header is None:
            header = PROTOCOLS[self.upstream.protocol].auth_headers[0]
            if _is_vertex(self.base_url + endpoint) and not secret.startswith(_GOOGLE_API_KEYS):
                header = "authorization"
        return header, f"Bearer {secret}" if header == "authorization" else secret

    def signs_for(self, caller: Caller) -> bool:
        """Whether the call goes out under the proxy's AWS credentials, for want of an API key."""
        if self.signer is None:
            return False
        if caller.is_virtual:
            return self.keyring is None
        return not caller.own_digest or caller.has_signed

    def address_of(self, method: str, raw_path: str) -> Address:
        return address_of(method, raw_path, self.upstream.protocol, self.base_path)


class Routing:
    def __init__(self, config: Config, needs_keys: bool = False) -> None:
        """`needs_keys` keeps a proxy whose last key was removed from starting to pass through."""
        still_needs = needs_keys if config.require_keys is None else config.require_keys
        self.needs_keys = still_needs or bool(config.keys)
        drain = config.drain_after_disconnect
        self.drain_seconds = None if drain is None else duration_seconds(drain)
        self.bodies_max_bytes, self.body_tags = config.bodies_max_bytes, _body_tags(config)
        self.targets = {upstream.name: _target(upstream) for upstream in config.upstreams}
        self._for_issued_keys = {n: _for_issued_keys(t) for n, t in self.targets.items()}
        self._for_listed_keys = {
            name: _for_listed_keys(target) if self.needs_keys else target
            for name, target in self.targets.items()
        }
        self.keyrings = {n: t.keyring for n, t in self._for_issued_keys.items() if t.keyring}
        self.callers = Callers(config.keys, self.needs_keys)

    def serves_issued_keys(self) -> dict[str, bool]:
        return {name: not target.lacks_key for name, target in self._for_issued_keys.items()}

    def target_for(self, caller: Caller, name: str) -> Target:
        if not caller.is_virtual:
            return self.targets[name]
        return (self._for_issued_keys if caller.is_issued else self._for_listed_keys)[name]

    def spares(self, caller: Caller, first: Target) -> list[Target]:
        """The key's own for this upstream, or else the upstream's."""
        terms, name = caller.terms, first.upstream.name
        names = ((terms and terms.failover) or {}).get(name, first.upstream.failover)
        return [
            spare
            for each in names
            if each in self.targets and (not (terms and terms.upstreams) or each in terms.upstreams)
            if (spare := self.target_for(caller, each)).upstream.protocol == first.upstream.protocol
            # A caller's own credential never goes where the org has one of its own.
            if not (spare.lacks_key if caller.is_virtual else _names_keys(spare.upstream))
            if caller.is_virtual or spare.signs_for(caller) == first.signs_for(caller)
        ]


def _names_keys(upstream: Upstream) -> bool:
    return bool(upstream.api_key_env or upstream.api_key_file)


@lru_cache(maxsize=256)
def _is_vertex(url: str) -> bool:
    return _VERTEX.search(url) is not None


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


def _target(upstream: Upstream) -> Target:
    seconds, url = duration_seconds(upstream.timeout), URL(upstream.base_url)
    timeout = ClientTimeout(None, connect=_CONNECT_SECONDS, sock_read=seconds)
    base_url, is_aws = str(url).rstrip("/"), upstream.protocol == "bedrock"
    signer = Signer(upstream.name, base_url, upstream.region) if is_aws else None
    # A timeout of 0 means none, as it does to aiohttp.
    seconds = seconds or _NEVER_SECONDS
    return Target(upstream, base_url, url.path.rstrip("/"), seconds, timeout, signer)


def _with_keys(target: Target, sources: Sequence[ProviderKey | KeyFile]) -> Target:
    only = sources[0] if len(sources) == 1 and isinstance(sources[0], ProviderKey) else None
    return replace(target, keyring=Keyring(target.upstream.name, sources), key=only)


def _for_listed_keys(target: Target) -> Target:
    upstream = target.upstream
    if files := [key_file(path) for path in upstream.key_files]:
        keyed = _with_keys(target, files)
        if keyed.keyring and not all(file.read().secret for file in files):
            raise BadInput(keyed.keyring.problem() or "")
        return keyed
    keys = [provider_key(name, os.environ.get(name, "").strip()) for name in upstream.key_variables]
    if unset := next((key.source for key in keys if not key.secret), None):
        # The value is not quoted if it may be the key itself, written here by mistake.
        named = unset if unset.isupper() else "api_key_env"
        raise BadInput(f"upstream {upstream.name}: the variable {named} is not set")
    return _with_keys(target, keys) if keys else target


def _for_issued_keys(target: Target) -> Target:
    """With no key named, the SDK's usual variable serves, at the provider's own host alone."""
    named, protocol = target.upstream.key_variables, PROTOCOLS[target.upstream.protocol]
    if target.upstream.key_files or len(named) > 1:
        return _for_listed_keys(target)
    usual = protocol.key_variables if target.base_url == protocol.default_base_url else ()
    for variable in (variables := named or usual):
        if (secret := os.environ.get(variable, "").strip()) and not secret.startswith(KEY_PREFIX):
            return _with_keys(target, [provider_key(variable, secret)])
    if not variables:
        return target
    return replace(
        target,
        lacks_key=f"sets {'its api_key_env' if named else variables[-1]} to the provider's key",
    )
