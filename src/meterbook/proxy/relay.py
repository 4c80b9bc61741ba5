"""Takes each request: finds its upstream and its caller, reads it, and hands it to a Call."""

import asyncio
from contextlib import suppress

from aiohttp import web

from meterbook.protocols.protocol import Refusal
from meterbook.proxy import refusals
from meterbook.proxy.admission.following import Follower
from meterbook.proxy.admission.gate import Ticket
from meterbook.proxy.attempt import Attempt, new_request_id
from meterbook.proxy.call import Call
from meterbook.proxy.memory import BodyMemory, Share
from meterbook.proxy.metering import Meter
from meterbook.proxy.request import receive
from meterbook.proxy.routing import Routing, offers_issued_key
from meterbook.proxy.socket_call import SocketCall
from meterbook.proxy.stalls import StallWatch
from meterbook.proxy.upstream import new_session

_NEW_KEY_SECONDS = 1
# Under a blocking budget, so that hanging up is no way round the limit.
_DRAIN_SECONDS = 60


class Relay:
    def __init__(self, routing: Routing, meter: Meter, follower: Follower) -> None:
        self.routing, self._meter = routing, meter
        self._follower, self._gate = follower, follower.gate
        self._memory, self._stalls = BodyMemory(routing.bodies_max_bytes), StallWatch()
        self._session = new_session()
        # The calls that run as tasks of their own, so that they can be drained.
        self._calls: set[asyncio.Task[web.StreamResponse]] = set()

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
            return refusals.response_for(refusals.unknown_upstream(list(routing.targets)), None)
        self._stalls.watch(request, target.timeout_seconds)
        protocol, caller = target.upstream.protocol, routing.caller(request, self._gate.keys)
        if caller is None and offers_issued_key(request) and not self._follower.problem:
            await self._follower.catch_up(_NEW_KEY_SECONDS)  # it may have been made a moment ago
            caller = routing.caller(request, self._gate.keys)
        if caller is None:
            return refusals.response_for(refusals.UNKNOWN_KEY, protocol)
        target = routing.first_target(caller, name)

        self._memory.bytes_max = routing.bodies_max_bytes
        share, request_id, ticket = Share(self._memory), new_request_id(), None
        targets = routing.attempts(caller, target)
        try:
            received = await receive(request, caller, target, share, routing.body_tags)
            if not received.refusal and self._gate.applies_to(caller):
                ticket = Ticket(self._gate, received.info, received.body, targets)
                refusal, targets = await self._gate.admit(ticket), ticket.targets
                admitted = received.info._replace(
                    admitted_ms=0 if received.info.route.session else ticket.at_ms
                )
                received = received._replace(info=admitted, refusal=refusal)
        except BaseException:
            share.release()
            if ticket:
                ticket.release()
            raise
        if refusal := received.refusal:
            share.release()
            refused = Attempt(received.info, target, request_id, 1, http_status=refusal.status)
            self._meter.record(refused, "rejected", refusal.code)
            return await _refuse(
                request, refusals.for_client(refusal, received.info.labels.client), protocol
            )

        drain_seconds = routing.drain_seconds
        if drain_seconds is None:
            drain_seconds = _DRAIN_SECONDS if ticket and ticket.held else 0
        if received.info.route.session:
            if ticket:
                ticket.release()  # each of the socket's replies is admitted by itself
            if routing.drain_seconds is None and caller.key.org_id in self._gate.spendings:
                drain_seconds = _DRAIN_SECONDS

            def is_key_valid() -> bool:
                now = (
                    self.routing.caller(request, self._gate.keys)
                    if caller.is_issued or self.routing is not routing
                    else caller
                )
                return now == caller

            socket = SocketCall(
                self._meter, self._gate, request, received, share, drain_seconds, is_key_valid
            )
            return await self._apart(asyncio.create_task(socket.run(self._session, targets)))
        call = Call(self._session, self._meter, request, request_id, received, share, drain_seconds)
        del received  # the call frees the body once the upstream has answered
        if not drain_seconds:
            try:
                return await call.run(targets)
            finally:
                if ticket:
                    ticket.release()
        task = call.start(targets)
        if ticket:
            task.add_done_callback(ticket.release)
        try:
            return await self._apart(task)
        except asyncio.CancelledError:  # aiohttp cancels the handler of a client that has left
            call.client_left()
            raise

    async def _apart(self, task: asyncio.Task[web.StreamResponse]) -> web.StreamResponse:
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return await asyncio.shield(task)


async def _refuse(request: web.BaseRequest, refusal: Refusal, protocol: str) -> web.Response:
    response = refusals.response_for(refusal, protocol)
    if refusal is refusals.BODY_STALLED:
        # aiohttp would keep the connection open, and go on waiting for the rest of the body.
        response.force_close()
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write_eof()
        if request.transport:
            request.transport.close()
    return response
