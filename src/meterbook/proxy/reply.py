"""What aiohttp does not tell of a reply that ends badly."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import ClientPayloadError, ClientResponse


def is_framed(reply: ClientResponse) -> bool:
    return "content-length" in reply.headers or "transfer-encoding" in reply.headers


def unread_bytes(reply: ClientResponse) -> bytes:
    """What arrived before a failure. Every public read raises the failure first."""
    return reply.content._read_nowait(-1) if reply.content.exception() else b""


@contextmanager
def failing_if_closed(reply: ClientResponse) -> Iterator[None]:
    """On broken chunk framing aiohttp closes the connection, but leaves its reader waiting."""

    def fail(_: object) -> None:
        if not (reply.content.is_eof() or reply.content.exception()):
            reply.content.set_exception(ClientPayloadError("the connection was closed"))

    protocol = reply.connection and reply.connection.protocol
    closed = None if protocol is None else protocol.closed
    if closed:
        # Once for each connection: unless its loss is looked at, asyncio logs it.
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
