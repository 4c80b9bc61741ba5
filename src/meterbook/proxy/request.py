"""Reads the caller's request, and keeps what metering needs to know of it."""

import asyncio
from collections.abc import Mapping
from ipaddress import ip_address
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import web

from meterbook.core.errors import BadInput
from meterbook.core.tags import TAGS_MAX
from meterbook.core.text import clean_name
from meterbook.protocols.protocol import WEBSOCKET, Refusal, Route
from meterbook.protocols.registry import model_in_path, route_of
from meterbook.protocols.request import Body, RequestFields
from meterbook.proxy import refusals
from meterbook.proxy.labelling import Labels, labels_in, with_body_tags
from meterbook.proxy.memory import Share
from meterbook.proxy.routing import Caller, Target

BODY_BYTES_MAX = 100 * 2**20
# Calls with these methods never cost anything, and are not recorded.
_NEVER_PAID = ("HEAD", "OPTIONS")
_TOO_LARGE = refusals.too_large(BODY_BYTES_MAX)


class RequestInfo(NamedTuple):
    """What is kept of a request once it has been sent."""

    caller: Caller
    route: Route
    path: str
    labels: Labels
    fields: RequestFields
    is_metered: bool
    # If a budget admitted the call: when, so that it counts in the period that was checked.
    admitted_ms: int = 0


class Received(NamedTuple):
    info: RequestInfo
    # The raw path and query that follow the upstream's name.
    rest: str
    body: Body
    # How much memory the body takes until it has been answered.
    held_bytes: int
    refusal: Refusal | None


async def receive(
    request: web.BaseRequest,
    caller: Caller,
    target: Target,
    share: Share,
    body_tags: Mapping[str, str],
) -> Received:
    """Read the request whole, because a spare upstream may need it again."""
    rest = request.raw_path[1 + len(target.upstream.name) :]
    path = unquote(rest.partition("?")[0])
    is_socket = "websocket" in request.headers.get("upgrade", "").lower()
    route = route_of(WEBSOCKET if is_socket else request.method, path, target.upstream.protocol)
    body = bytearray()
    refusal = refusals.WEBSOCKET if is_socket and not route.session else None
    if target.signs_for(caller) and not (caller.is_virtual or _is_local(request)):
        refusal = refusal or refusals.NOT_SIGNED_FOR
    if caller.is_issued and target.lacks_key:
        refusal = refusal or refusals.no_provider_key(target.upstream.name, target.lacks_key)
    refusal = refusal or _check_head(request, path, share)
    refusal = refusal or await _read_into(body, request, target, share)
    fields = route.read_request(body) if body and not refusal else RequestFields()
    # A request that must ask for usage is sent as a changed copy, so it is held twice.
    held_bytes = len(body) * (2 if fields.ask_for_usage else 1)
    if not (refusal or share.try_to_hold(held_bytes)):
        refusal = refusals.MEMORY_FULL
    if model := clean_name(request.query.get("model", "") if is_socket else model_in_path(path)):
        fields = fields._replace(model=model)
    try:
        labels = labels_in(request.headers)
        if body_tags and body and not refusal:
            labels = with_body_tags(labels, body, body_tags)
    except BadInput as error:
        labels, refusal = Labels(), refusal or refusals.bad_tags(error)
    if terms := caller.terms:
        # The key's own labels come first, or a header would be a way round a budget.
        tags = {**(terms.tags or {}), **(labels.tags or {}), **(terms.tags or {})}
        if len(tags) > TAGS_MAX:
            refusal = refusal or refusals.bad_tags(
                BadInput(f"a call has at most {TAGS_MAX} tags, with its key's")
            )
        labels = labels._replace(
            project=terms.project or labels.project,
            tags=dict(islice(tags.items(), TAGS_MAX)) or None,
        )
    info = RequestInfo(
        caller, route, clean_name(path), labels, fields, request.method not in _NEVER_PAID
    )
    return Received(info, rest, b"" if refusal else body, held_bytes, refusal)


def _check_head(request: web.BaseRequest, path: str, share: Share) -> Refusal | None:
    if not {".", ".."}.isdisjoint(path.replace("\\", "/").split("/")):
        return refusals.BAD_PATH
    declared = request.content_length or 0
    if declared > BODY_BYTES_MAX:
        return _TOO_LARGE
    return None if share.would_fit(declared) else refusals.MEMORY_FULL


async def _read_into(
    body: bytearray, request: web.BaseRequest, target: Target, share: Share
) -> Refusal | None:
    """Memory is taken as bytes arrive, so a client cannot fill it by declaring a length."""
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    content = request.content
    while not content.at_eof():
        if not (chunk := content.read_nowait()):
            try:
                async with asyncio.timeout(target.timeout_seconds):
                    chunk = await content.readany()
            except TimeoutError:
                return refusals.BODY_STALLED
        size = len(body) + len(chunk)
        if size > BODY_BYTES_MAX:
            return _TOO_LARGE
        if not share.try_to_hold(size):
            return refusals.MEMORY_FULL
        body += chunk
    return None


def _is_local(request: web.BaseRequest) -> bool:
    """Whether a program on this machine sent it, and not a web page or a reverse proxy."""
    has_come_far = any(
        name in request.headers for name in ("origin", "forwarded", "x-forwarded-for")
    )
    return not has_come_far and ip_address(request.remote or "0.0.0.0").is_loopback
