"""Reads the caller's request, judges it, and keeps what metering needs to know of it."""

import asyncio
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_address
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.errors import BadInput
from meterbook.core.tags import TAGS_MAX
from meterbook.core.text import clean_name
from meterbook.protocols.address import UNKNOWN, Address, has_dot_segments
from meterbook.protocols.body import Body, check_body, is_form
from meterbook.protocols.protocol import WEBSOCKET, Refusal, Route
from meterbook.protocols.request import RequestFields
from meterbook.proxy import refusals
from meterbook.proxy.callers import Caller
from meterbook.proxy.labelling import Labels, labels_in, with_body_tags
from meterbook.proxy.memory import Share
from meterbook.proxy.routing import Target

BODY_BYTES_MAX = 100 * 2**20
# A larger body is read in a thread, so that other calls go on meanwhile.
LARGE_BODY_BYTES = 2**20
# Calls with these methods never cost anything, and are not recorded.
_NEVER_PAID = ("HEAD", "OPTIONS")
_TOO_LARGE = refusals.too_large(BODY_BYTES_MAX)
_FOLLOW_UP = ("anthropic-version", "anthropic-beta", "openai-beta", "api-revision")
_NO_FIELDS = RequestFields()
# With these a query can choose another method or account.
_STEERING = re.compile(
    r"[$_].*|.*(?:project|organi[sz]ation|quota_?user|(?:access|oauth)_token)", re.IGNORECASE
)
# With these it can change what a metered call costs, or hide its usage.
_METERING = re.compile(
    r"fields|callback|call_id|deployment|models?|stream|background|n|max_\w*tokens", re.IGNORECASE
)


class RequestInfo(Struct):
    """What is kept of a request once it has been sent."""

    caller: Caller
    address: Address
    route: Route
    labels: Labels
    fields: RequestFields
    # The raw path and query that follow the upstream's name.
    rest: str = ""
    method: str = "POST"
    # The proxy supplies the provider's credential; and the operator has opened the path.
    is_on_orgs_key: bool = False
    is_opened: bool = False
    # It is expected to be on a flat plan. The reply decides.
    is_on_plan: bool = False
    # If a budget admitted the call: when, so that it counts in the period that was checked.
    admitted_ms: int = 0
    # For work that runs on after the call: the headers that a question about it needs too.
    follow_up: Mapping[str, str] | None = None

    @property
    def is_recorded(self) -> bool:
        return self.method not in _NEVER_PAID

    @property
    def is_reading(self) -> bool:
        return self.method in ("GET", "DELETE")

    @property
    def may_cost(self) -> bool:
        return self.route.may_cost and self.is_recorded

    @property
    def is_guarded(self) -> bool:
        """Whether it may reach only the caller's own objects."""
        return self.is_on_orgs_key and not self.is_opened


class Received(Struct):
    info: RequestInfo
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
    rest, fragment, _ = request.raw_path[1 + len(target.upstream.name) :].partition("#")
    if rest.partition("?")[0] == "/messages" and target.lacks_version:
        rest = f"/v1{rest}"  # the Vercel AI SDK takes the version for a part of the base URL
    path, _, query = rest.partition("?")
    method = (
        WEBSOCKET if "websocket" in request.headers.get("upgrade", "").lower() else request.method
    )
    address = target.address_of("GET" if method == "HEAD" else method, path)
    route, is_signed = address.route, target.signs_for(caller)
    is_on_orgs_key, is_opened = caller.is_virtual or is_signed, False
    refusal = refusals.WEBSOCKET if method == WEBSOCKET and not route.session else None
    if is_signed and not (caller.is_ours or _is_local(request)):
        refusal = refusal or refusals.NOT_SIGNED_FOR
    if is_on_orgs_key:
        is_opened = bool(target.upstream.allow_paths) and _is_opened(target, path)
        route = route if address.is_exact else UNKNOWN
        if doubt := "it has a #" if fragment else address.doubt or _doubt_in(query, route):
            refusal = refusals.ambiguous(f"the path and query: {doubt}")
        elif route.kind in ("closed", "shared") and not is_opened:
            refusal = refusal or refusals.closed(method, address.endpoint, target.upstream.name)
        elif target.lacks_key:
            refusal = refusal or refusals.no_provider_key(target.upstream.name, target.lacks_key)
    elif address.doubt and has_dot_segments(unquote(path)):
        refusal = refusals.BAD_PATH

    body, fields = bytearray(), _NO_FIELDS
    refusal = refusal or await _read_into(body, request, target, share)
    if body and not refusal:
        is_strict = is_on_orgs_key or bool(caller.terms and caller.terms.models)
        given = (route, body, request.headers if is_strict else None)
        try:
            is_large = len(body) > LARGE_BODY_BYTES
            fields = await asyncio.to_thread(_read, *given) if is_large else _read(*given)
        except BadInput as error:
            refusal = refusals.ambiguous(str(error))
    # A request that must ask for usage is sent as a changed copy, so it is held twice.
    held_bytes = len(body) * (2 if fields.ask_for_usage else 1)
    if not (refusal or share.try_to_hold(held_bytes)):
        refusal = refusals.MEMORY_FULL
    if route.model_in == "query":
        named = request.query.get("model") or request.query.get("deployment", "")
        fields = replace(fields, model=clean_name(named))
    elif address.model or (route.model_in == "path" and is_on_orgs_key):
        fields = replace(fields, model=address.model)
    if fields.batch_path and is_on_orgs_key and not is_opened:
        refusal = refusal or _check_batch_path(target, fields.batch_path)
    try:
        labels = _labels_of(request, caller, b"" if refusal else body, body_tags)
    except BadInput as error:
        labels, refusal = Labels(), refusal or refusals.bad_tags(error)
    is_on_plan = bool(caller.plan and caller.plan.foresees_plan(labels.client, body))
    info = RequestInfo(
        caller, address, route, labels, fields, rest, method, is_on_orgs_key, is_opened, is_on_plan
    )
    if route.makes:
        info.follow_up = {n: request.headers[n] for n in _FOLLOW_UP if n in request.headers}
    return Received(info, b"" if refusal else body, held_bytes, refusal)


def _check_batch_path(target: Target, path: str) -> Refusal | None:
    inner = target.address_of("POST", path)
    is_open = inner.is_exact and not inner.doubt and inner.route.kind in ("metered", "free")
    return None if is_open else refusals.closed("POST", inner.endpoint, target.upstream.name)


def _is_opened(target: Target, raw_path: str) -> bool:
    paths = (path := unquote(raw_path), target.base_path + path)
    return any(fnmatchcase(each, glob) for each in paths for glob in target.upstream.allow_paths)


def _doubt_in(query: str, route: Route) -> str:
    if not query:
        return ""
    if ";" in query:
        return "the query has a ;"
    models = set()
    for name, value in parse_qsl(query, keep_blank_values=True):
        if route.session and name in ("model", "deployment"):
            models.add(value if value == clean_name(value).strip() else "")
        elif name in ("alt", "$alt"):
            if value.partition(";")[0] not in ("sse", "json", "media"):
                return "alt must be sse or json"
        elif _STEERING.fullmatch(name) or (route.kind == "metered" and _METERING.fullmatch(name)):
            return f"{clean_name(name)[:40]} is not a parameter of this route"
    return "it names no one model" if len(models) > 1 or "" in models else ""


def _read(route: Route, body: Body, headers: Mapping[str, str] | None) -> RequestFields:
    """With `headers`, a body that could be read in two ways is refused."""
    content_type = headers.get("content-type", "") if headers else ""
    # On a path that we do not know, it may be of any kind.
    if headers and (route.kind not in ("closed", "shared") or body.lstrip()[:1] == b"{"):
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise BadInput("the body must not be compressed")
        check_body(body, content_type)
    elif headers and is_form(body):
        check_body(body, content_type)
    return route.read_request(body)


def _labels_of(
    request: web.BaseRequest, caller: Caller, body: Body, body_tags: Mapping[str, str]
) -> Labels:
    labels = labels_in(request.headers)
    if body_tags and body:
        labels = with_body_tags(labels, body, body_tags)
    if not ((terms := caller.terms) and (terms.project or terms.tags)):
        return labels
    # The key's own labels come first, or a header would be a way round a budget.
    if len(tags := {**(labels.tags or {}), **(terms.tags or {})}) > TAGS_MAX:
        raise BadInput(f"a call has at most {TAGS_MAX} tags, with its key's")
    return replace(labels, project=terms.project or labels.project, tags=tags or None)


async def _read_into(
    body: bytearray, request: web.BaseRequest, target: Target, share: Share
) -> Refusal | None:
    """Memory is taken as bytes arrive, so a client cannot fill it by declaring a length."""
    declared = request.content_length or 0
    if declared > BODY_BYTES_MAX:
        return _TOO_LARGE
    if not share.would_fit(declared):
        return refusals.MEMORY_FULL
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
