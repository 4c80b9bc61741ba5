"""The few headers of an upstream's reply that are kept: those that tell of its quota."""

import re
from collections.abc import Iterable

from meterbook.core.text import clean_name

_QUOTA_HEADER = re.compile(
    r"ratelimit|^retry-after$|^x-codex-(primary|secondary|plan)", re.IGNORECASE
)
_HEADERS_MAX = 32


def quota_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    found = [(name, value) for name, value in headers if _QUOTA_HEADER.search(name)]
    return {clean_name(n.lower()): clean_name(value) for n, value in found[:_HEADERS_MAX]} or None
