"""The caller's request: what metering needs to know of it, and what is sent upstream."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec import Raw, Struct
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from meterbook.core.text import clean_name
from meterbook.protocols.base import at, lenient_decoder, name_in
from meterbook.protocols.routes import Route, model_in_path
from meterbook.proxy.routing import AUTH_HEADERS, Caller, Target
from meterbook.proxy.tap import READABLE_ENCODINGS

PROJECT_HEADER = "x-meterbook-project"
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
_NOT_SENT_ON = ("host", "content-length", "expect", "http2-settings", PROJECT_HEADER)


class _Body(Struct):
    model: Any = None
    stream: Any = None
    stream_options: Any = None
    background: Any = None


_decode_body = lenient_decoder(_Body)
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class RequestInfo(NamedTuple):
    """What is kept of a request once it has been sent."""

    caller: Caller
    route: Route
    path: str
    project: str
    model: str = ""
    is_background: bool = False
    lacks_usage: bool = False


def describe_request(
    caller: Caller, route: Route, path: str, headers: CIMultiDictProxy[str], body: bytes
) -> RequestInfo:
    fields = (_decode_body(body) if body else None) or _Body()
    return RequestInfo(
        caller,
        route,
        clean_name(path),
        clean_name(headers.get(PROJECT_HEADER, "")),
        model=clean_name(model_in_path(path)) or name_in(fields.model),
        is_background=fields.background is True,
        lacks_usage=route.must_ask_for_usage
        and fields.stream is True
        and isinstance(fields.stream_options, dict | None)
        and at(fields.stream_options, "include_usage") is not True,
    )


def with_usage_requested(body: bytes) -> bytes:
    """The body with `stream_options.include_usage` on."""
    if b'"stream_options"' in body:
        with suppress(ValueError, msgspec.DecodeError):
            fields = _decode_fields(body)
            options = msgspec.json.decode(fields.get("stream_options", b"null")) or {}
            options["include_usage"] = True
            return msgspec.json.encode({**fields, "stream_options": options})
    return body.rstrip()[:-1] + b',"stream_options":{"include_usage":true}}'


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The headers that are not about one connection."""
    kept = headers.copy()
    if _CONTROL.search("".join(headers.values())):  # aiohttp would refuse to send them all
        kept = CIMultiDict((name, _CONTROL.sub(" ", value)) for name, value in headers.items())
    for named in kept.popall("connection", ()):
        for name in named.split(","):
            kept.popall(name.strip(), None)
    for name in _HOP_BY_HOP:
        kept.popall(name, None)
    return kept


def upstream_headers(
    given: CIMultiDictProxy[str], caller: Caller, target: Target
) -> CIMultiDict[str]:
    headers = end_to_end(given)
    for name in (*_NOT_SENT_ON, *AUTH_HEADERS) if caller.is_virtual else _NOT_SENT_ON:
        headers.popall(name, None)
    headers.update(target.auth)
    if accepted := headers.get("accept-encoding"):
        # A reply that we could not unzip could not be metered.
        offers = [offer.strip() for offer in accepted.split(",")]
        readable = [o for o in offers if o.partition(";")[0].strip().lower() in READABLE_ENCODINGS]
        headers["accept-encoding"] = ", ".join(readable) or "identity"
    return headers


def upstream_url(rest: str, caller: Caller, target: Target) -> URL:
    """`rest` is the raw path and query after the upstream's name, and is sent as it came."""
    path, _, query = rest.partition("?")
    if caller.is_virtual and query:
        kept = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]) != "key"]
        rest = f"{path}?{'&'.join(kept)}" if kept else path
    return URL(target.base_url + rest, encoded=True)
