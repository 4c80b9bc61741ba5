"""Finds out how an upstream's reply ended, where aiohttp does not say."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import ClientPayloadError, ClientResponse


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
