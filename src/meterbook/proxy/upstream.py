"""Sends a request to an upstream, and finds out how its reply ended."""

import asyncio
import logging
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from aiohttp import (
    ClientConnectorError,
    ClientError,
    ClientHttpProxyError,
    ClientPayloadError,
    ClientResponse,
    ClientSession,
    ConnectionTimeoutError,
    DummyCookieJar,
    TCPConnector,
)
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDictProxy
from yarl import URL

from meterbook.core.text import describe
from meterbook.protocols.body import Body
from meterbook.protocols.registry import AUTH_PARAMETERS
from meterbook.proxy.aws_signing import NotSigned
from meterbook.proxy.headers import HEADER_BYTES_MAX, upstream_headers
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target

UPSTREAM_FAILURES = (ClientError, HttpProcessingError, TimeoutError, OSError, zlib.error)
# After any other failure the upstream may have read the call, and may bill for it.
UNSENT = (ClientConnectorError, ClientHttpProxyError, ConnectionTimeoutError, NotSigned)
_PIECE_BYTES = 2**16

_log = logging.getLogger(__name__)


def new_session() -> ClientSession:
    return ClientSession(
        connector=TCPConnector(limit=0),
        # One caller's cookies must never go out with another's call.
        cookie_jar=DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_line_size=HEADER_BYTES_MAX,
        max_field_size=HEADER_BYTES_MAX,
    )


async def send(
    session: ClientSession,
    info: RequestInfo,
    given: CIMultiDictProxy[str],
    body: Body,
    target: Target,
) -> ClientResponse:
    """Send the request, and return the reply as soon as its headers have come."""
    headers, url = upstream_headers(given, info, target), url_of(info, target)
    if target.signer and target.signs_for(info.caller):
        await asyncio.to_thread(target.signer.sign, info.method, str(url), headers, body)

    async def send_as(data: Body | AsyncIterator[Body] | None) -> ClientResponse:
        return await session.request(
            info.method,
            url,
            headers=headers,
            data=data,
            timeout=target.timeout,
            proxy=target.upstream.proxy_url,
            allow_redirects=False,
        )

    if len(body) <= _PIECE_BYTES:
        return await send_as(body or None)

    # Sent at once, a large body would be copied whole into the socket's buffer. And aiohttp starts
    # its timeout only when all is sent, so an upstream that never reads would hold it for ever.
    async def pieces(whole: Body) -> AsyncIterator[Body]:
        for start in range(0, len(whole), _PIECE_BYTES):
            if is_unanswered and not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + target.timeout_seconds)
            yield whole[start : start + _PIECE_BYTES]

    headers["Content-Length"], is_unanswered = str(len(body)), True
    try:
        async with asyncio.timeout(None) as deadline:
            return await send_as(pieces(body))
    finally:
        is_unanswered = False


def url_of(info: RequestInfo, target: Target) -> URL:
    """The path and query go on as they came, except that a virtual key is taken out."""
    path, _, query = (rest := info.rest).partition("?")
    if info.caller.is_virtual and query:
        pairs = query.split("&")
        kept = [pair for pair in pairs if unquote(pair.partition("=")[0]) not in AUTH_PARAMETERS]
        rest = f"{path}?{'&'.join(kept)}" if kept else path
    return URL(target.base_url + rest, encoded=True)


def log_failure(target: Target, error: Exception) -> None:
    # The text of any other failure can quote the address with its query, or the reply.
    is_plain = isinstance(error, ClientConnectorError | NotSigned)
    cause = describe(error) if is_plain else type(error).__name__
    _log.warning("an upstream failed", extra={"upstream": target.upstream.name, "cause": cause})


def is_framed(reply: ClientResponse) -> bool:
    """Whether HTTP marks the reply's end. If not, a cut looks just like the end."""
    return "content-length" in reply.headers or "transfer-encoding" in reply.headers


def unread_bytes(reply: ClientResponse) -> bytes:
    """The bytes that arrived before a failure. aiohttp's public reads raise it and hide them."""
    return reply.content._read_nowait(-1) if reply.content.exception() else b""


@contextmanager
def failing_if_closed(reply: ClientResponse) -> Iterator[None]:
    """Make reads of the reply fail once its connection has closed.

    When a chunk's framing is broken, aiohttp closes the connection but leaves its reader waiting.
    """

    def fail(_: object) -> None:
        if not (reply.content.is_eof() or reply.content.exception()):
            reply.content.set_exception(ClientPayloadError("the connection was closed"))

    protocol = reply.connection and reply.connection.protocol
    closed = None if protocol is None else protocol.closed
    if closed:
        # asyncio logs a lost connection unless something looks at the error. One callback for each
        # connection does so, however many replies the connection carries.
        closed.remove_done_callback(_seen)
        closed.add_done_callback(_seen)
        closed.add_done_callback(fail)
    elif protocol is not None:
        fail(None)
    try:
        yield
    finally:
        if closed:
            closed.remove_done_callback(fail)


def _seen(closed: asyncio.Future[None]) -> None:
    if not closed.cancelled():
        closed.exception()
