"""One call: tried at each upstream in turn, and relayed chunk by chunk."""

import asyncio
import logging
import zlib
from contextlib import suppress

from aiohttp import ClientConnectorError, ClientError, ClientResponse, ClientSession, web
from aiohttp.http import HttpProcessingError, HttpVersion11

from meterbook.core.text import describe
from meterbook.proxy.metering import Attempt, Meter
from meterbook.proxy.refusals import code_of, refusal
from meterbook.proxy.reply import failing_if_closed, is_framed, unread_bytes
from meterbook.proxy.request import (
    RequestInfo,
    end_to_end,
    upstream_headers,
    upstream_url,
    with_usage_requested,
)
from meterbook.proxy.routing import Target
from meterbook.proxy.tap import Tap

REQUEST_ID_HEADER = "X-Meterbook-Request-Id"
_UPSTREAM_FAILURES = (ClientError, HttpProcessingError, TimeoutError, OSError, zlib.error)
_ERROR_BODY_SECONDS = 1

_log = logging.getLogger(__name__)


class Call:
    def __init__(
        self,
        session: ClientSession,
        meter: Meter,
        request: web.BaseRequest,
        request_id: str,
        rest: str,
        info: RequestInfo,
        body: bytes,
        drain_seconds: float,
    ) -> None:
        self._session, self._meter, self._request = session, meter, request
        self._request_id, self._rest, self._info = request_id, rest, info
        self._drain_seconds = drain_seconds
        self._attempt: Attempt | None = None
        self._response: web.StreamResponse | None = None
        self._body = body
        self._is_gone = False
        self._task: asyncio.Task[object] | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def start(self, targets: list[Target]) -> asyncio.Task[web.StreamResponse]:
        """Run as a task of its own, which can outlive a client that leaves."""
        self._task = task = asyncio.create_task(self.run(targets))
        return task

    def client_left(self) -> None:
        """Report what is known now. The upstream is closed when the time to drain it is over."""
        if self._is_gone or self._task is None or self._task.done():
            return
        self._is_gone = True
        self._deadline = asyncio.get_running_loop().call_later(
            self._drain_seconds, self._task.cancel
        )
        attempt = self._attempt
        # An SDK may hang up on the last event, before the stream's end. That cancels nothing.
        if attempt and not _has_said_all(attempt):
            if attempt.tap:
                attempt.tap.read_so_far()
            self._meter.record(attempt, "canceled")

    async def run(self, targets: list[Target]) -> web.StreamResponse:
        self._task = asyncio.current_task()
        try:
            for number, target in enumerate(targets, 1):
                attempt = self._attempt = Attempt(self._info, target, self._request_id, number)
                has_spare = number < len(targets)
                try:
                    await self._try(attempt, has_spare)
                except _UPSTREAM_FAILURES as error:
                    self._fail(attempt, error, has_spare)
                if self._response is not None or self._is_gone:
                    break
            return web.Response(status=499) if self._response is None else self._response
        finally:
            if self._deadline:
                self._deadline.cancel()
            if last := self._attempt:  # the client left, or the proxy is stopping
                if last.tap and not self._is_gone:
                    last.tap.read_so_far()
                self._end(last, None if _has_said_all(last) else "canceled")

    async def _try(self, attempt: Attempt, has_spare: bool) -> None:
        info, target, request = attempt.info, attempt.target, self._request
        adds_usage = info.lacks_usage and target.upstream.include_usage
        async with self._session.request(
            request.method,
            upstream_url(self._rest, info.caller, target),
            headers=upstream_headers(request.headers, info.caller, target),
            data=(with_usage_requested(self._body) if adds_usage else self._body) or None,
            timeout=target.timeout,
            proxy=target.upstream.proxy_url,
            allow_redirects=False,
        ) as reply:
            attempt.http_status, attempt.headers = reply.status, reply.headers
            tap = attempt.tap = Tap(
                info.route.reader(),
                reply.headers.get("content-type", ""),
                reply.headers.get("content-encoding", ""),
                hide_usage=adds_usage and reply.status == 200,
            )
            if has_spare and (reply.status == 429 or reply.status >= 500):
                await _read_aside(reply, tap)
                self._end(attempt)
            else:
                # While a spare remains, nothing is sent until the reply shows that it has a body.
                await self._relay(
                    attempt, reply, tap, await reply.content.readany() if has_spare else b""
                )

    async def _relay(self, attempt: Attempt, reply: ClientResponse, tap: Tap, first: bytes) -> None:
        self._body = b""
        headers = end_to_end(reply.headers)
        headers[REQUEST_ID_HEADER] = self._request_id
        if tap.rewrites:
            headers.popall("content-length", None)
            headers.popall("content-encoding", None)
        if self._is_in_hand(reply, tap):
            body = b"".join([*tap.feed(first + reply.content.read_nowait()), tap.finish(True)])
            self._end(attempt)
            self._response = web.Response(
                body=body, status=reply.status, reason=reply.reason, headers=headers
            )
            return
        self._response = web.StreamResponse(
            status=reply.status, reason=reply.reason, headers=headers
        )
        if self._request.version < HttpVersion11:
            self._response.force_close()
        await self._send(None)
        with failing_if_closed(reply):
            try:
                chunk = first or await reply.content.readany()
                while not reply.content.at_eof():
                    for piece in tap.feed(chunk):
                        await self._send(piece)
                    chunk = await reply.content.readany()
            except _UPSTREAM_FAILURES:
                for piece in (*tap.feed(unread_bytes(reply)), tap.held_back()):
                    await self._send(piece)
                raise
        # Recorded before the last bytes leave: a client that has them all may hang up at once.
        last = b""
        for piece in tap.feed(chunk):
            await self._send(last)
            last = piece
        last += tap.finish(is_framed(reply))
        self._end(attempt)
        await self._send(last)

    def _is_in_hand(self, reply: ClientResponse, tap: Tap) -> bool:
        """Whether all of a reply came with its headers, and so can leave in one write."""
        return (
            reply.content.is_eof()
            and reply.content.exception() is None
            and is_framed(reply)
            and self._request.method != "HEAD"
            and not (tap.rewrites and "content-encoding" in reply.headers)  # it could swell
        )

    async def _send(self, piece: bytes | None) -> None:
        """None sends the headers."""
        assert self._response is not None
        if self._is_gone or piece == b"":
            return
        try:
            await (
                self._response.prepare(self._request)
                if piece is None
                else self._response.write(piece)
            )
        except ConnectionError:
            self.client_left()

    def _fail(self, attempt: Attempt, error: Exception, has_spare: bool) -> None:
        upstream, status = attempt.target.upstream, 504 if isinstance(error, TimeoutError) else 502
        # Any other failure's text can quote the address with its query, or the reply.
        cause = describe(error) if isinstance(error, ClientConnectorError) else type(error).__name__
        _log.warning("an upstream failed", extra={"upstream": upstream.name, "cause": cause})
        if attempt.tap:
            attempt.tap.read_so_far()
        if self._response is None:
            attempt.http_status = status
        self._end(attempt, "error", code_of(status))
        if self._response is not None:
            # Closing without the last chunk tells the client that the reply was cut.
            if self._request.transport:
                self._request.transport.close()
        elif not has_spare:
            problem = "did not answer in time" if status == 504 else "could not be reached"
            self._response = refusal(upstream.protocol, status, f"{upstream.name} {problem}")
            self._response.headers[REQUEST_ID_HEADER] = self._request_id

    def _end(self, attempt: Attempt, status: str | None = None, error_code: str = "") -> None:
        """Report an attempt for the last time. With no status, its reply decides."""
        if self._attempt is not attempt:
            return
        self._attempt, tap = None, attempt.tap
        if attempt.revision:
            if tap and tap.reader.counts and (tap.reader.is_final or self._drain_seconds):
                self._meter.record(attempt, "canceled")
            return
        if status is None and tap:
            has_failed = (attempt.http_status or 0) >= 300 or bool(tap.reader.error_code)
            is_cut = attempt.info.route.generates and not (tap.is_whole or has_failed)
            status = "error" if is_cut or has_failed else "success"
            error_code = "incomplete_stream" if is_cut else ""
        self._meter.record(attempt, status or "error", error_code)


def _has_said_all(attempt: Attempt) -> bool:
    return attempt.tap is not None and attempt.tap.reader.is_final


async def _read_aside(reply: ClientResponse, tap: Tap) -> None:
    """Read a failed attempt's reply for its code and usage, without keeping the spare waiting."""
    with suppress(*_UPSTREAM_FAILURES):
        async with asyncio.timeout(_ERROR_BODY_SECONDS):
            async for chunk in reply.content.iter_any():
                list(tap.feed(chunk))
        tap.finish()
