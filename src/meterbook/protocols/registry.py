"""The list of protocols, and the questions that are asked of all of them at once.

A gateway can speak several protocols at one address, so the path of a call decides how it is
read, and a key is accepted in any protocol's header.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal
from urllib.parse import unquote

from meterbook.core.text import clean_name
from meterbook.protocols.protocol import Protocol, Route

# To add a protocol, write a module here that defines PROTOCOL, and add its name to this line.
_MODULES = ("openai", "anthropic", "gemini", "bedrock")

_ALL: list[Protocol] = [import_module(f"{__package__}.{name}").PROTOCOL for name in _MODULES]
PROTOCOLS = {protocol.name: protocol for protocol in _ALL}
# Most vendors imitate this one, so it is assumed when nothing points to another.
_COMMONEST = "openai"

# The usual headers come first, because the first key that a caller offers names its account.
AUTH_HEADERS = tuple(
    dict.fromkeys([p.auth_headers[0] for p in _ALL] + [h for p in _ALL for h in p.auth_headers])
)
AUTH_PARAMETERS = tuple(dict.fromkeys(name for p in _ALL for name in p.auth_parameters))
SUBSCRIPTION_KEY_PREFIXES = tuple(each for p in _ALL for each in p.subscription_key_prefixes)

if TYPE_CHECKING:
    ProtocolName = str
    AuthHeader = str
else:  # a configuration file is checked against these
    ProtocolName = Literal[tuple(PROTOCOLS)]
    AuthHeader = Literal[AUTH_HEADERS]

_UNREAD = Route("")
_ROUTES = [(re.compile(f"(?:{route.path})$"), route, p.name) for p in _ALL for route in p.routes]
_MODELS_IN_PATHS = [re.compile(p.model_in_path) for p in _ALL if p.model_in_path]
_FREE_PATH = re.compile(
    f"(?:{'|'.join(dict.fromkeys(path for p in _ALL for path in p.free_paths))})/*$"
)
# The first two are HTTP's own conventions, which vendors of every protocol follow.
_QUOTA_HEADER = re.compile(
    "|".join(["ratelimit", "^retry-after$", *(name for p in _ALL for name in p.quota_headers)]),
    re.IGNORECASE,
)
_QUOTA_HEADERS_MAX = 32


@lru_cache(maxsize=64)
def route_of(method: str, path: str, upstream_protocol: str) -> Route:
    """The route of a call. `path` is decoded, and has no query."""
    path = re.sub("//+", "/", path.lower()).rstrip("/")
    for pattern, route, protocol in _ROUTES:
        may_apply = protocol == upstream_protocol or not route.is_ambiguous
        if may_apply and route.method in (None, method) and pattern.search(path):
            return route
    return _UNREAD


def model_in_path(path: str) -> str:
    for pattern in _MODELS_IN_PATHS:
        if found := pattern.search(path):
            return found[1]
    return ""


@lru_cache(maxsize=256)
def context_in_url(url: str) -> tuple[tuple[str, str], ...]:
    signs = (sign for p in _ALL for sign in p.context_in_url)
    return tuple((name, value) for pattern, name, value in signs if re.search(pattern, url))


def protocol_of(path: str) -> str | None:
    """The protocol of a call that a gateway reports, judged by its path."""
    marked = (p.name for p in _ALL if any(mark in path for mark in p.path_marks))
    return next(marked, _COMMONEST if path else None)


def is_free_path(path: str) -> bool:
    """Whether the endpoint is known to cost nothing. An unknown path is never taken as free."""
    return _FREE_PATH.search(unquote(path.partition("?")[0]).lower()) is not None


def quota_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """The headers of a reply that describe the upstream's quota. No others are kept."""
    found = [(name, value) for name, value in headers if _QUOTA_HEADER.search(name)]
    kept = found[:_QUOTA_HEADERS_MAX]
    return {clean_name(name.lower()): clean_name(value) for name, value in kept} or None
