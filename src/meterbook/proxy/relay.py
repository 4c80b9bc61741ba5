"""Takes each request: finds its upstream and its caller, then hands it to a Call."""

import asyncio
import secrets
from collections.abc import Callable
from urllib.parse import unquote

from aiohttp import ClientSession, DummyCookieJar, TCPConnector, web

from meterbook.core.events.event import UsageEvent
from meterbook.protocols.routes import route_of
from meterbook.proxy.call import Call
from meterbook.proxy.metering import Attempt, Meter
from meterbook.proxy.refusals import code_of, refusal
from meterbook.proxy.request import describe_request
from meterbook.proxy.routing import Routing

BODY_BYTES_MAX = 100 * 2**20
HEADER_BYTES_MAX = 2**16
_NEVER_PAID = ("HEAD", "OPTIONS")


class Relay:
    def __init__(self, routing: Routing, emit: Callable[[UsageEvent], None]) -> None:
        self.routing = routing
        self._meter, self._no_meter = Meter(emit), Meter(lambda _: None)
        self._calls: set[asyncio.Task[web.StreamResponse]] = set()
        self._session = ClientSession(
            connector=TCPConnector(limit=0),
            # One caller's cookies must never go out with another's call.
            cookie_jar=DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_line_size=HEADER_BYTES_MAX,
            max_field_size=HEADER_BYTES_MAX,
        )

    async def close(self) -> None:
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self._session.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        routing = self.routing
        name = request.raw_path.partition("?")[0][1:].partition("/")[0]
        target = routing.targets.get(name) if request.raw_path.startswith("/") else None
        if target is None:
            known = ", /".join(routing.targets)
            return refusal(None, 404, f"the path must begin with an upstream's name: /{known}")
        protocol, caller = target.upstream.protocol, routing.caller(request)
        if caller is None:
            return refusal(protocol, 401, "the key is missing or unknown")

        rest = request.raw_path[1 + len(name) :]
        path = unquote(rest.partition("?")[0])
        route, request_id = route_of(request.method, path, protocol), secrets.token_hex(16)
        meter = self._no_meter if request.method in _NEVER_PAID else self._meter
        problem = _problem_with(request, path)
        body = b"" if problem else await _read_body(request)
        info = describe_request(caller, route, path, request.headers, body or b"")
        if problem or body is None:
            status, cause = problem or _TOO_LARGE
            refused = Attempt(info, target, request_id, 1, http_status=status)
            meter.record(refused, "rejected", code_of(status))
            return refusal(protocol, status, cause)

        targets, drain_seconds = routing.attempts(caller, target), routing.drain_seconds
        call = Call(self._session, meter, request, request_id, rest, info, body, drain_seconds)
        del body
        if not drain_seconds:
            return await call.run(targets)
        task = call.start(targets)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            call.client_left()
            raise


_TOO_LARGE = (413, f"a request's body is at most {BODY_BYTES_MAX // 2**20} MiB")


def _problem_with(request: web.BaseRequest, path: str) -> tuple[int, str] | None:
    if "websocket" in request.headers.get("upgrade", "").lower():
        return 426, "WebSockets cannot be metered, so they are not relayed; use HTTP"
    if not {".", ".."}.isdisjoint(path.replace("\\", "/").split("/")):
        return 400, "a path may not have . or .. in it"
    return _TOO_LARGE if (request.content_length or 0) > BODY_BYTES_MAX else None


async def _read_body(request: web.BaseRequest) -> bytes | None:
    """Whole, since a spare may need it again. None if it is too large."""
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    while chunk := await request.content.readany():
        chunks.append(chunk)
        size += len(chunk)
        if size > BODY_BYTES_MAX:
            return None
    return b"".join(chunks)
