"""Moves one reply from the upstream, through its tap, to the client."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import ClientResponse

from meterbook.proxy.attempt import Attempt
from meterbook.proxy.client import Client
from meterbook.proxy.memory import Share
from meterbook.proxy.tap import Tap
from meterbook.proxy.upstream import UPSTREAM_FAILURES, failing_if_closed, is_framed, unread_bytes


async def forward(
    reply: ClientResponse,
    first: bytes,
    attempt: Attempt,
    share: Share,
    client: Client,
    on_news: Callable[[Attempt], Awaitable[None]],
    on_end: Callable[[], None],
) -> None:
    """Pass on each chunk as it arrives. `first` is what has already been read of the body.

    `on_end` is called before the last bytes leave, as a client that has them may hang up at once.
    `on_news` is awaited before the client can learn of a new object, or of a batch's results.
    """
    assert attempt.tap
    tap, may_have_news = attempt.tap, attempt.info.route.makes or attempt.info.route.is_repeat

    async def wait_to_send(piece: bytes) -> None:
        await share.wait_to_hold(tap.held_bytes + len(piece) * tap.rewrites)
        if may_have_news and attempt.has_news:
            await on_news(attempt)

    if _is_all_here(reply, tap):
        body = b"".join([*tap.feed(first + reply.content.read_nowait()), tap.finish(True)])
        if may_have_news and attempt.has_news:
            await on_news(attempt)
        on_end()
        client.answer_whole(reply, tap.rewrites, body)
        return
    await client.begin_stream(reply, tap.rewrites)
    with failing_if_closed(reply):
        try:
            chunk = first or await reply.content.readany()
            while not reply.content.at_eof():
                for piece in tap.feed(chunk):
                    await wait_to_send(piece)
                    await client.send(piece)
                chunk = await reply.content.readany()
        except UPSTREAM_FAILURES:
            for piece in (*tap.feed(unread_bytes(reply)), tap.held_back()):
                await client.send(piece)
            raise
    last = b""
    for piece in tap.feed(chunk):
        await wait_to_send(piece)
        await client.send(last)
        last = piece
    last += tap.finish(is_framed(reply))
    if attempt.has_news:
        await on_news(attempt)
    on_end()
    await client.send(last)


async def read_aside(
    reply: ClientResponse, tap: Tap, share: Share, seconds: float, request_bytes: int = 0
) -> None:
    """Read the rest of a reply that no client will get, for the sake of its usage or its error.

    `request_bytes` is what the call still holds of its request.
    """
    was_answered = tap.reader.is_answered
    with suppress(*UPSTREAM_FAILURES):
        async with asyncio.timeout(seconds):
            async for chunk in reply.content.iter_any():
                for _ in tap.feed(chunk):
                    await share.wait_to_hold(request_bytes + tap.held_bytes)
                if was_answered and not (tap.reader.is_answered or tap.reader.is_final):
                    return  # the answer goes on after all, and nobody wants the rest
        tap.finish(is_framed(reply))


def _is_all_here(reply: ClientResponse, tap: Tap) -> bool:
    """Whether the whole reply came with its headers, and so can leave in one write."""
    return (
        reply.content.is_eof()
        and reply.content.exception() is None
        and is_framed(reply)
        and reply.method != "HEAD"
        # Such a reply is passed on decompressed, and could then be of any size.
        and not (tap.rewrites and "content-encoding" in reply.headers)
    )
