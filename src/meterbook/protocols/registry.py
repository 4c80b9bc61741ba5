"""The list of protocols, and the questions that are asked of all of them at once.

A gateway can speak several protocols at one address, so a key is accepted in any one's header.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from meterbook.core.text import clean_name
from meterbook.protocols.protocol import Protocol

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
PLAN_KEY_PREFIXES = tuple(each for p in _ALL for each in p.plan_key_prefixes)
PLAN_HEADERS = tuple(each for p in _ALL for each in p.plan_headers)

if TYPE_CHECKING:
    ProtocolName = str
    AuthHeader = str
else:  # a configuration file is checked against these
    ProtocolName = Literal[tuple(PROTOCOLS)]
    AuthHeader = Literal[AUTH_HEADERS]

# The first two are HTTP's own conventions, which vendors of every protocol follow.
_QUOTA_HEADER = re.compile(
    "|".join(["ratelimit", "^retry-after$", *(name for p in _ALL for name in p.quota_headers)]),
    re.IGNORECASE,
)
_QUOTA_HEADERS_MAX = 32


@lru_cache(maxsize=256)
def context_in_url(url: str) -> tuple[tuple[str, str], ...]:
    signs = (sign for p in _ALL for sign in p.context_in_url)
    return tuple((name, value) for pattern, name, value in signs if re.search(pattern, url))


def protocol_of(path: str) -> str | None:
    """The protocol of a call that a gateway reports, judged by its path."""
    marked = (p.name for p in _ALL if any(mark in path for mark in p.path_marks))
    return next(marked, _COMMONEST if path else None)


def quota_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """The headers of a reply that describe the upstream's quota. No others are kept."""
    if not (found := [pair for pair in headers if _is_about_quota(pair[0])]):
        return None
    kept = found[:_QUOTA_HEADERS_MAX]
    return {clean_name(name.lower()): clean_name(value) for name, value in kept}


@lru_cache(maxsize=256)
def _is_about_quota(name: str) -> bool:
    return _QUOTA_HEADER.search(name) is not None
