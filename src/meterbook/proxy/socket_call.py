"""One WebSocket: relays its messages both ways, and reports each of its replies as a request."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal

from aiohttp import ClientSession, ClientWebSocketResponse, WSCloseCode, WSMsgType, web
from aiohttp.http_websocket import WSMessageNoDecodeText
from msgspec.structs import replace

from meterbook.core.errors import BadInput
from meterbook.protocols.body import check_json
from meterbook.protocols.protocol import Refusal
from meterbook.protocols.reader import Reader
from meterbook.protocols.request import RequestFields
from meterbook.protocols.splitting import EVENT_BYTES_MAX
from meterbook.proxy import refusals, upstream
from meterbook.proxy.admission.gate import Gate, Ticket, forbidden_model
from meterbook.proxy.attempt import Attempt, new_request_id
from meterbook.proxy.callers import Caller
from meterbook.proxy.failover import left_after
from meterbook.proxy.handshake import Declined, connect, passed_on
from meterbook.proxy.memory import Share
from meterbook.proxy.metering import Meter
from meterbook.proxy.request import Received
from meterbook.proxy.routing import Target
from meterbook.proxy.tap import Tap

Socket = web.WebSocketResponse[Literal[False]] | ClientWebSocketResponse[Literal[False]]

# A client that asks for more replies than this without getting them is disconnected.
_OPEN_REPLIES_MAX = 1_000
_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
# These codes describe how a socket ended, and may not be sent.
_UNSENDABLE_CODES = (None, 0, 1005, 1006, 1015)


class SocketCall:
    def __init__(
        self,
        meter: Meter,
        gate: Gate,
        request: web.BaseRequest,
        received: Received,
        share: Share,
        drain_seconds: float,
        identify: Callable[[], Caller | Refusal],
    ) -> None:
        assert received.info.route.session is not None
        self._meter, self._request, self._share = meter, request, share
        self._info = received.info
        self._drain_seconds, self._identify = drain_seconds, identify
        self._session = received.info.route.session(received.info.fields.model)
        self._open: dict[Reader, Attempt] = {}
        self._gate, self._tickets = gate, dict[Reader, Ticket]()
        # For replies that have not begun: those asked for, or else one that the provider may begin.
        self._ready: deque[Ticket] = deque()
        self._has_client_left = False
        # The handshake's headers tell the quota as it stood then, so they are reported once.
        self._headers: Mapping[str, str] = {}

    async def run(self, session: ClientSession, targets: list[Target]) -> web.StreamResponse:
        """Failover ends with the handshake, since an open socket has state at its upstream."""
        request, request_id = self._request, new_request_id()
        answer: web.StreamResponse = refusals.response_for(refusals.BAD_HANDSHAKE, "openai")
        if not web.WebSocketResponse().can_prepare(request):
            return answer
        number = 0
        while targets:
            (target, *later), number = targets, number + 1
            self._target, attempt = target, Attempt(self._info, target, request_id, number)
            try:
                far, headers = await connect(session, request, self._info, target)
            except Declined as declined:
                answer, attempt.tap = declined.response, Tap(Reader(self._info.fields))
                attempt.tap.reader.read(declined.body)
                attempt.http_status, attempt.headers = answer.status, answer.headers
                self._meter.record(attempt, "error")
                target.note_answer(answer.status, answer.headers)
            except upstream.UPSTREAM_FAILURES as error:
                upstream.log_failure(target, error)
                refusal = refusals.upstream_failed(target.upstream.name, error)
                answer = refusals.response_for(refusal, target.upstream.protocol)
                attempt.http_status = refusal.status
                self._meter.record(attempt, "error", refusal.code)
            else:
                near = web.WebSocketResponse[Literal[False]](
                    protocols=[far.protocol] if far.protocol else (),
                    compress=False,
                    max_msg_size=EVENT_BYTES_MAX,
                    decode_text=False,
                )
                near.headers.extend(passed_on(headers))
                self._headers = headers
                await self._relay(near, far)
                return near
            targets = left_after(target, later, answer.status)
        return answer

    async def _relay(self, near: web.WebSocketResponse[Literal[False]], far: Socket) -> None:
        tasks: list[asyncio.Task[None]] = []
        try:
            await near.prepare(self._request)
            sending = asyncio.create_task(self._send(near, far))
            receiving = asyncio.create_task(self._receive(near, far))
            tasks += [sending, receiving]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not receiving.done():
                self._has_client_left = True
                if self._open and self._drain_seconds:
                    await asyncio.wait([receiving], timeout=self._drain_seconds)
        except ConnectionError:
            pass
        except asyncio.CancelledError:  # the proxy is stopping
            self._has_client_left = True
            raise
        finally:
            for task in tasks:
                task.cancel()
            status, code = (
                ("canceled", "") if self._has_client_left else ("error", "incomplete_stream")
            )
            for attempt in self._open.values():
                self._meter.record(attempt, status, code)
            for ticket in (*self._tickets.values(), *self._ready):
                ticket.release()
            self._share.release()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(
                _close(far, near.close_code), _close(near, WSCloseCode.INTERNAL_ERROR)
            )

    async def _send(self, near: Socket, far: Socket) -> None:
        while (message := await near.receive()).type in _DATA:
            is_flooded = len(self._open) + len(self._ready) >= _OPEN_REPLIES_MAX
            if is_flooded or self._identify() != self._info.caller:
                await _close(near, WSCloseCode.POLICY_VIOLATION, "Meterbook proxy: not allowed")
                return
            if refusal := await self._judge(message.data):
                info = replace(self._info, fields=self._session.request)
                refused = Attempt(
                    info, self._target, new_request_id(), 1, http_status=refusal.status
                )
                self._meter.record(refused, "rejected", refusal.code)
                await self._refuse(near, refusal)
                return
            with suppress(ConnectionError):  # `_receive` sees the same end
                await far.send_frame(message.data, message.type)

    async def _receive(self, near: Socket, far: Socket) -> None:
        while (message := await self._next_from(far)).type in _DATA:
            if reader := self._session.read_received(message.data):
                is_new = reader not in self._open and not (reader.job and reader.job.ending)
                refusal = self._admit_begun(reader) if is_new else None
                self._note(reader)
                if refusal:
                    await self._refuse(near, refusal)
                    self._has_client_left = True
            elif (
                self._ready and not self._ready[0].is_spare and self._session.declines(message.data)
            ):
                self._ready.popleft().release()
            if self._has_client_left and not self._open:
                return
            await self._share.wait_to_hold(len(message.data))
            with suppress(ConnectionError):  # `_send` sees the same end
                await near.send_frame(message.data, message.type)
            self._share.release()
        if message.type is WSMsgType.CLOSE:
            for attempt in self._open.values():
                self._meter.record(attempt, "error", "incomplete_stream")
            self._open.clear()
            await _close(near, message.data, message.extra or "")

    async def _judge(self, message: bytes) -> Refusal | None:
        """Text and binary frames are judged alike, since a provider may read either."""
        terms = self._info.caller.terms
        if self._info.is_on_orgs_key or (terms and terms.models):
            try:
                check_json(message)
            except BadInput as error:
                return refusals.ambiguous(str(error))
        sent = self._session.read_sent(message)
        if terms and (refusal := forbidden_model(terms, sent.models)):
            return refusal
        if self._gate.applies_to(self._info.caller):
            if sent.asks:
                self._release_spare()
            if sent.asks or (sent.may_prompt and not self._ready):
                ticket = self._ticket_for(self._session.request, message if sent.asks else b"")
                ticket.is_spare = not sent.asks
                try:
                    refusal = await self._gate.admit(ticket)
                finally:
                    if sent.reader:
                        self._tickets[sent.reader] = ticket
                    else:
                        self._ready.append(ticket)
                if refusal:
                    return refusal
        if sent.reader:
            self._attempt_of(sent.reader)
        return None

    def _admit_begun(self, reader: Reader) -> Refusal | None:
        """The provider has begun a reply, which takes a ticket that is ready. It cannot wait."""
        if not self._gate.applies_to(self._info.caller):
            return None
        if self._ready:
            ticket = self._tickets[reader] = self._ready.popleft()
            refusal = self._gate.pace(ticket) if ticket.is_spare else None
        else:
            ticket = self._tickets[reader] = self._ticket_for(reader.request, b"")
            refusal = self._gate.decide(ticket)
        return None if refusal and refusal.status == refusals.NOT_YET else refusal

    def _ticket_for(self, fields: RequestFields, message: bytes) -> Ticket:
        assert self._info.route.worst
        info, bounds = replace(self._info, fields=fields), self._info.route.worst(message)
        return Ticket(self._gate, info, bounds, [self._target])

    def _release_spare(self) -> None:
        if self._ready and self._ready[0].is_spare:
            self._ready.popleft().release()

    async def _refuse(self, near: Socket, refusal: Refusal) -> None:
        """A reply that is refused closes the socket, with the reason."""
        shown = refusals.for_client(refusal, self._info.labels.client)
        with suppress(ConnectionError):
            await near.send_frame(refusals.socket_message_for(shown), WSMsgType.TEXT)
        await _close(near, WSCloseCode.POLICY_VIOLATION, f"Meterbook proxy: {refusal.code}")

    async def _next_from(self, far: Socket) -> WSMessageNoDecodeText:
        """The upstream may be silent for as long as it likes, unless it owes a reply."""
        while True:
            was_owing = bool(self._open)
            try:
                return await far.receive(self._target.timeout_seconds)
            except TimeoutError:
                if was_owing:
                    raise

    def _attempt_of(self, reader: Reader) -> Attempt:
        if reader not in self._open:
            request_id, tap = new_request_id(), Tap(reader)
            attempt = self._open[reader] = Attempt(
                self._info, self._target, request_id, 1, headers=self._headers, tap=tap
            )
            self._headers = {}
            if (ticket := self._tickets.get(reader)) and ticket.reserved:
                attempt.hold_micros = ticket.hold_micros
            self._meter.begin(attempt)
        return self._open[reader]

    def _note(self, reader: Reader) -> None:
        attempt = self._attempt_of(reader)
        if attempt.tap and reader.has_output:
            attempt.tap.first_output_at = attempt.tap.first_output_at or time.monotonic()
        if reader.job and (ending := reader.job.ending):
            del self._open[reader]
            # A warm-up only prepares the socket. It is a request only if something was billed.
            is_billed = reader.usage and not reader.usage.is_empty
            if is_billed or ending != "success" or not reader.request.is_warm_up:
                self._meter.record(attempt, "canceled" if self._has_client_left else ending)
            self._meter.under_way.end(attempt)
            if ticket := self._tickets.pop(reader, None):
                ticket.release()
            # What the provider may begin next is judged anew, by what has now been spent.
            self._release_spare()


async def _close(socket: Socket, code: int | None, reason: str = "") -> None:
    with suppress(ConnectionError, RuntimeError):
        sendable = WSCloseCode.OK if code in _UNSENDABLE_CODES else code or WSCloseCode.OK
        await socket.close(code=sendable, message=reason.encode())
