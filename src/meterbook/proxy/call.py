"""One call: tries each upstream in turn, and reports every attempt, however it ends."""

import asyncio
from functools import partial

from aiohttp import ClientResponse, ClientSession, web

from meterbook.proxy import upstream
from meterbook.proxy.admission.gate import Ticket
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.client import Client
from meterbook.proxy.failover import left_after
from meterbook.proxy.forwarding import forward, read_aside
from meterbook.proxy.headers import called_url
from meterbook.proxy.memory import Share
from meterbook.proxy.metering import Meter
from meterbook.proxy.objects.jobs import runs_on
from meterbook.proxy.refusals import upstream_failed
from meterbook.proxy.request import Received
from meterbook.proxy.routing import Target
from meterbook.proxy.tap import Tap

# How long a spare is kept waiting while a failed attempt's reply is read.
_ERROR_BODY_SECONDS = 1
# How long a complete answer is read on for its usage, after its client has left.
_PAID_BODY_SECONDS = 30


class Call:
    def __init__(
        self,
        session: ClientSession,
        meter: Meter,
        request: web.BaseRequest,
        request_id: str,
        received: Received,
        share: Share,
        drain_seconds: float,
        ticket: Ticket | None,
    ) -> None:
        self._session, self._meter, self._share = session, meter, share
        self._request, self._request_id = request, request_id
        self._info, self._body, self._ticket = received.info, received.body, ticket
        self._body_bytes, self._drain_seconds = received.held_bytes, drain_seconds
        self._client = Client(request, request_id, self.client_left)
        # The attempt that has not had its last report yet.
        self._attempt: Attempt | None = None
        self._task: asyncio.Task[object] | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def client_left(self) -> None:
        """Report what is known so far, and close the upstream when the time to drain it is over."""
        if self._client.has_left or self._task is None:
            return
        self._client.has_left = True
        self._deadline = asyncio.get_running_loop().call_later(
            self._drain_seconds, self._task.cancel
        )
        if self._ticket:
            self._ticket.leave()
        # An SDK may hang up at the answer's end, before the stream ends. That cancels nothing.
        if (attempt := self._attempt) and not attempt.is_answered:
            if attempt.tap:
                attempt.tap.read_so_far()
            self._meter.record(attempt, "canceled", is_last=False)

    async def run(self, targets: list[Target]) -> web.StreamResponse:
        self._task, client = asyncio.current_task(), self._client
        try:
            number = 0
            while targets:
                (target, *later), number = targets, number + 1
                attempt = self._attempt = Attempt(self._info, target, self._request_id, number)
                if self._ticket and self._ticket.reserved:
                    attempt.hold_micros = self._ticket.hold_micros
                self._meter.begin(attempt)
                try:
                    targets = await self._try(attempt, later)
                except upstream.UPSTREAM_FAILURES as error:
                    targets = left_after(target, later)
                    self._fail(attempt, error, has_spare=bool(targets))
                if client.response is not None or client.has_left:
                    break
            return web.Response(status=499) if client.response is None else client.response
        finally:
            if self._deadline:
                self._deadline.cancel()
            if last := self._attempt:  # the client left, or the proxy is stopping
                if last.tap and not client.has_left:
                    last.tap.read_so_far()
                self._end(last, None if last.has_final_usage else "canceled")
            self._body = b""
            self._share.release()
            # The client refers back to this call. Without that, both are freed at once.
            client.on_leaving = self._task = None

    async def _try(self, attempt: Attempt, later: list[Target]) -> list[Target]:
        """Return the targets that are still to be tried."""
        info, target = attempt.info, attempt.target
        ask_for_usage = info.fields.ask_for_usage if target.upstream.include_usage else None
        body = ask_for_usage(self._body) if ask_for_usage else self._body
        async with await upstream.send(
            self._session, info, self._request.headers, body, target
        ) as reply:
            del body
            attempt.note_head(reply.status, reply.headers)
            reader, relink = info.route.reader(info.fields), info.route.relink
            reader.begin(reply.status, reply.headers)
            tap = attempt.tap = Tap(
                reader,
                reply.headers.get("content-type", ""),
                reply.headers.get("content-encoding", ""),
                hide_usage=ask_for_usage is not None and reply.status == 200,
                edit=relink and partial(relink, called_url(self._request)),
            )
            tap.counts_output = attempt.hold_micros is not None
            if later and (left := left_after(target, later, reply.status)):
                await read_aside(reply, tap, self._share, _ERROR_BODY_SECONDS, self._body_bytes)
                self._end(attempt)
                return left
            # While a spare remains, nothing is sent until the reply shows that it has a body.
            first = await reply.content.readany() if later and left_after(target, later) else b""
            await self._relay(attempt, reply, tap, first)
        return []

    async def _relay(self, attempt: Attempt, reply: ClientResponse, tap: Tap, first: bytes) -> None:
        self._body = b""
        self._share.release()
        try:
            await forward(
                reply,
                first,
                attempt,
                self._share,
                self._client,
                self._meter.note_news,
                lambda: self._end(attempt),
            )
        except asyncio.CancelledError:
            # An answer that is complete has been charged for, and so has a plain reply before its
            # first byte. Reading on costs nothing, and keeps the call from going unmeasured.
            if tap.is_worth_reading_on and not (self._client.is_connected or self._drain_seconds):
                if self._ticket:
                    self._ticket.leave()
                was_answered = tap.reader.is_answered
                await read_aside(reply, tap, self._share, _PAID_BODY_SECONDS)
                self._end(attempt, None if was_answered and attempt.has_final_usage else "canceled")
            raise

    def _fail(self, attempt: Attempt, error: Exception, has_spare: bool) -> None:
        failed, client = attempt.target.upstream, self._client
        refusal = upstream_failed(failed.name, error)
        upstream.log_failure(attempt.target, error)
        if attempt.tap:
            attempt.tap.read_so_far()
        attempt.is_refused = attempt.is_refused or isinstance(error, upstream.UNSENT)
        if client.response is None:
            attempt.http_status = refusal.status
        self._end(attempt, "error", refusal.code)
        if client.response is not None:
            client.cut_stream()
        elif not has_spare:
            client.refuse(refusal, failed.protocol)

    def _end(self, attempt: Attempt, status: str | None = None, error_code: str = "") -> None:
        """Report an attempt for the last time. With no status given, its reply decides."""
        if self._attempt is not attempt:
            return
        self._attempt, tap = None, attempt.tap
        if not attempt.revision:
            self._meter.record(attempt, *((status, error_code) if status else attempt.ending()))
            return
        # It was reported when its client left. A revision is due only if more is known since.
        has_more = tap and tap.reader.usage and (tap.reader.is_final or self._drain_seconds)
        if has_more or attempt.hold_micros or (tap and runs_on(tap.reader)):
            self._meter.record(attempt, "canceled")
        self._meter.under_way.end(attempt)
