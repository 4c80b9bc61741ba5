"""Which headers the proxy passes on, in each direction."""

import re
from functools import lru_cache

from aiohttp.web import BaseRequest
from multidict import CIMultiDict, CIMultiDictProxy

from meterbook.protocols.registry import AUTH_HEADERS
from meterbook.proxy.inflating import READABLE_ENCODINGS
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target

HEADER_BYTES_MAX = 2**16
REQUEST_ID_HEADER = "X-Meterbook-Request-Id"

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f]")
_HOP_BY_HOP = (
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
_NOT_SENT_UPSTREAM = ("host", "content-length", "expect", "http2-settings")
_OWN = re.compile("x-meterbook-", re.IGNORECASE)
# With these a caller could choose another account, project, model, method or path than the
# one that was judged, or hide the reply's usage.
_STEERING = re.compile(
    r"x-meterbook-|cookie|.*(?:organi[sz]ation|project|account|workspace|tenant|subscription"
    r"|deployment|model|api[-_]?key|-override|-method|original-ur|rewrite-ur|fieldmask|request-params)",
    re.IGNORECASE,
)


@lru_cache(maxsize=32)
def _dropped(names: tuple[str, ...], is_on_orgs_key: bool) -> list[str]:
    """Of a request's headers. A client sends the same names with every call."""
    own = (*_NOT_SENT_UPSTREAM, *AUTH_HEADERS) if is_on_orgs_key else _NOT_SENT_UPSTREAM
    pattern = _STEERING if is_on_orgs_key else _OWN
    return [name for name in names if name.lower() in own or pattern.match(name[:200])]


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The headers that are about the message, and not about the connection that carried it."""
    kept = headers.copy()
    # With a control character in one header, aiohttp would refuse to send any of them.
    if _CONTROL.search("".join(headers.values())):
        kept = CIMultiDict((name, _CONTROL.sub(" ", value)) for name, value in headers.items())
    for named in kept.popall("connection", ()):
        for name in named.split(","):
            kept.popall(name.strip(), None)
    for name in filter(kept.__contains__, _HOP_BY_HOP):
        del kept[name]
    return kept


def upstream_headers(
    given: CIMultiDictProxy[str], info: RequestInfo, target: Target
) -> CIMultiDict[str]:
    headers = end_to_end(given)
    for name in _dropped(tuple(headers), info.is_on_orgs_key):
        headers.popall(name, None)
    if info.is_on_orgs_key and info.route.kind in ("metered", "free", "object"):
        # The body was judged by the first type that was given, and as JSON unless it is a form.
        if (declared := given.get("content-type", "")).lower().startswith("multipart/"):
            headers["Content-Type"] = declared
        elif declared or info.method == "POST":
            headers["Content-Type"] = "application/json"
        headers.popall("content-encoding", None)
    if target.keyring:
        name, value = target.auth_for(info.address.endpoint)
        headers[name] = value
    if accepted := headers.get("accept-encoding"):
        # A reply that we could not decompress could not be metered.
        offers = [offer.strip() for offer in accepted.split(",")]
        readable = [o for o in offers if o.partition(";")[0].strip().lower() in READABLE_ENCODINGS]
        headers["accept-encoding"] = ", ".join(readable) or "identity"
    return headers


def called_url(request: BaseRequest) -> str:
    """The address that the client called, perhaps through a reverse proxy, without its query."""

    def forwarded(name: str, otherwise: str = "") -> str:
        return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip() or otherwise

    origin = f"{forwarded('proto', request.scheme)}://{forwarded('host', request.host)}"
    return origin + forwarded("prefix").rstrip("/") + request.raw_path.partition("?")[0]
