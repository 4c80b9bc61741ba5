"""Opens a WebSocket at an upstream, in the client's name."""

import asyncio
from contextlib import closing
from typing import Literal

from aiohttp import (
    ClientHandlerType,
    ClientRequest,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    ClientWebSocketResponse,
    DummyCookieJar,
    web,
)
from multidict import CIMultiDict, CIMultiDictProxy

from meterbook.protocols.splitting import EVENT_BYTES_MAX
from meterbook.proxy.headers import HEADER_BYTES_MAX, end_to_end, upstream_headers
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target
from meterbook.proxy.upstream import url_of

_ERROR_BYTES_MAX = 2**16


class Declined(Exception):
    """The upstream gave an ordinary reply, which the client should get as it came."""

    def __init__(self, reply: ClientResponse, body: bytes) -> None:
        self.body = body
        self.response = web.Response(
            status=reply.status, body=body, headers=passed_on(reply.headers)
        )


async def connect(
    shared: ClientSession, request: web.BaseRequest, info: RequestInfo, target: Target
) -> tuple[ClientWebSocketResponse[Literal[False]], CIMultiDictProxy[str]]:
    """Return the socket, and the headers of the upstream's answer."""
    answers: list[ClientResponse] = []

    # Left to itself, aiohttp would follow a redirect with the key, and drop an error's body.
    async def keep_answer(sent: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        answers.append(reply := await send(sent))
        if reply.status == 101:
            return reply
        body = b""
        with closing(reply):
            while len(body) < _ERROR_BYTES_MAX and (chunk := await reply.content.readany()):
                body += chunk
        raise Declined(reply, body)

    offered = ",".join(request.headers.getall("sec-websocket-protocol", ()))
    session = ClientSession(
        connector=shared.connector,
        connector_owner=False,
        cookie_jar=DummyCookieJar(),
        skip_auto_headers=shared.skip_auto_headers,
        auto_decompress=False,
        max_field_size=HEADER_BYTES_MAX,
        timeout=ClientTimeout(None, connect=target.timeout.connect),
        middlewares=[keep_answer],
    )
    async with session, asyncio.timeout(target.timeout_seconds):
        socket = await session.ws_connect(
            url_of(info, target),
            headers=passed_on(CIMultiDictProxy(upstream_headers(request.headers, info, target))),
            protocols=[name.strip() for name in offered.split(",") if name.strip()],
            proxy=target.upstream.proxy_url,
            max_msg_size=EVENT_BYTES_MAX,
            decode_text=False,
        )
    return socket, answers[-1].headers


def passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """Each side has a handshake of its own."""
    own = ("sec-websocket-", "content-length")
    return CIMultiDict(
        (n, v) for n, v in end_to_end(headers).items() if not n.lower().startswith(own)
    )
