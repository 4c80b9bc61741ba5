"""Takes each request: finds its upstream and its caller, reads it, and hands it to a Call."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from meterbook.core.errors import Unavailable
from meterbook.protocols.bounds import Bounds
from meterbook.protocols.protocol import Refusal
from meterbook.proxy import refusals, upstream
from meterbook.proxy.admission.following import Follower
from meterbook.proxy.admission.gate import Ticket
from meterbook.proxy.attempt import Attempt, new_request_id
from meterbook.proxy.call import Call
from meterbook.proxy.callers import Caller, offers_issued_key
from meterbook.proxy.failover import upstreams_for, with_keys
from meterbook.proxy.headers import called_url
from meterbook.proxy.memory import BodyMemory, Share
from meterbook.proxy.metering import Meter
from meterbook.proxy.objects.fetching import Fetcher
from meterbook.proxy.objects.guard import Guard
from meterbook.proxy.objects.listing import list_own
from meterbook.proxy.objects.owners import Owners
from meterbook.proxy.request import LARGE_BODY_BYTES, Received, RequestInfo, receive
from meterbook.proxy.routing import Routing, Target
from meterbook.proxy.socket_call import SocketCall
from meterbook.proxy.stalls import StallWatch
from meterbook.proxy.tap import Tap

_NEW_KEY_SECONDS = 5
# Under a blocking budget, so that hanging up is no way round the limit.
_DRAIN_SECONDS = 60
# Bedrock's and Vertex's, which choose the rates as a field of the body does elsewhere.
_TIER_HEADERS = ("x-amzn-bedrock-service-tier", "x-vertex-ai-llm-shared-request-type")


class Relay:
    def __init__(self, routing: Routing, meter: Meter, follower: Follower, owners: Owners) -> None:
        self.routing, self._meter = routing, meter
        self._follower, self._gate = follower, follower.gate
        self._memory, self.stalls = BodyMemory(routing.bodies_max_bytes), StallWatch()
        self._session = upstream.new_session()
        self.fetcher = Fetcher(self._session, owners.store, meter, lambda: self.routing)
        self._guard = Guard(owners, self.fetcher)
        # The tasks of the calls under way, and by connection what to do if its client leaves.
        self.calls: set[asyncio.Task[Any]] = set()
        self._on_leaving: dict[web.RequestHandler, Callable[[], object]] = {}

    async def close(self) -> None:
        for task in self.calls:
            task.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)
        await self._session.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (task := asyncio.current_task()) is None or request.transport is None:
            return web.Response(status=499)
        self.calls.add(task)
        self._on_leaving[request.protocol] = task.cancel
        try:
            return await self._handle(request)
        finally:
            self.calls.discard(task)
            self._on_leaving.pop(request.protocol, None)

    def client_left(self, connection: web.RequestHandler) -> None:
        if act := self._on_leaving.pop(connection, None):
            act()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        routing = self.routing
        name = request.raw_path.partition("?")[0][1:].partition("/")[0]
        target = routing.targets.get(name) if request.raw_path.startswith("/") else None
        if target is None:
            return refusals.response_for(refusals.unknown_upstream(list(routing.targets)), None)
        self.stalls.watch(request, target.timeout_seconds)
        protocol, caller = target.upstream.protocol, self._identify(request)
        if (
            isinstance(caller, Refusal)
            and offers_issued_key(request)
            and not self._follower.problem
        ):
            # It may have been made or edited a moment ago.
            await self._follower.catch_up(_NEW_KEY_SECONDS)
            caller = self._identify(request)
        if isinstance(caller, Refusal):
            self._meter.tallies[name].refusals += 1
            return refusals.response_for(caller, protocol)
        target = routing.target_for(caller, name)

        self._memory.bytes_max = routing.bodies_max_bytes
        share, request_id, ticket = Share(self._memory), new_request_id(), None
        try:
            received = await receive(request, caller, target, share, routing.body_tags)
            info, refusal = received.info, received.refusal
            targets, batch_bounds, key_mark = upstreams_for(routing, info, target), None, ""
            if (info.address.about or info.fields.files) and not refusal:
                found = await self._guard.check(info, targets)
                if isinstance(found, Refusal):
                    refusal = found
                else:
                    targets, batch_bounds, key_mark = [found.target], *found[1:]
            elif info.may_cost and not refusal and any(t.has_several_keys for t in targets):
                key_mark = await self._guard.key_behind(info, targets, received.body)
            if not refusal and self._gate.applies_to(caller):
                bounds = batch_bounds or await self._bounds_of(request, received)
                is_unnamed_socket = info.route.session and not info.fields.model
                ticket = Ticket(self._gate, info, [] if is_unnamed_socket else bounds, targets)
                refusal, targets = await self._gate.admit(ticket), ticket.targets
                if not info.route.session:
                    info.admitted_ms = ticket.at_ms
            if info.route.lists and info.is_guarded and not refusal:
                share.release()
                return await self._list(request, info, target, ticket)
        except BaseException:
            share.release()
            if ticket:
                ticket.release()
            raise
        if refusal:
            share.release()
            refused = Attempt(received.info, target, request_id, 1, http_status=refusal.status)
            self._meter.record(refused, "rejected", refusal.code)
            return await _refuse(
                request, refusals.for_client(refusal, info.labels.client), protocol
            )

        targets, drain_seconds = with_keys(targets, info, key_mark), routing.drain_seconds
        if drain_seconds is None:
            is_socket_kept = info.route.session and caller.key.org_id in self._gate.spendings
            drain_seconds = _DRAIN_SECONDS if is_socket_kept or (ticket and ticket.reserved) else 0
        if info.is_on_orgs_key and (info.route.makes == "batch" or info.fields.is_background):
            drain_seconds = max(drain_seconds, _DRAIN_SECONDS)  # the work's id is in the reply
        if info.route.session:
            if ticket:
                ticket.release()  # each of the socket's replies is admitted by itself
            identify = partial(self._identify, request)
            socket = SocketCall(
                self._meter, self._gate, request, received, share, drain_seconds, identify
            )
            self._on_leaving.pop(request.protocol, None)  # the socket sees that by itself
            return await socket.run(self._session, targets)
        call = Call(
            self._session, self._meter, request, request_id, received, share, drain_seconds, ticket
        )
        del received  # the call frees the body once the upstream has answered
        if drain_seconds:
            self._on_leaving[request.protocol] = call.client_left
        try:
            return await call.run(targets)
        finally:
            if ticket:
                ticket.release()

    def _identify(self, request: web.BaseRequest) -> Caller | Refusal:
        return self.routing.callers.identify(request, self._gate.access)

    async def _bounds_of(self, request: web.BaseRequest, received: Received) -> list[Bounds] | None:
        caller, worst, body = received.info.caller, received.info.route.worst, received.body
        is_wanted = self._gate.rules or self._gate.awaited or (caller.terms and caller.terms.models)
        if not (worst and is_wanted):
            return None
        bounds = (
            await asyncio.to_thread(worst, body) if len(body) > LARGE_BODY_BYTES else worst(body)
        )
        for name in _TIER_HEADERS:
            if bounds and (tier := request.headers.get(name)):
                bounds = [replace(each, tier=tier[:64]) for each in bounds]
        return bounds

    async def _list(
        self, request: web.BaseRequest, info: RequestInfo, target: Target, ticket: Ticket | None
    ) -> web.Response:
        own_among = partial(self._guard.own_among, info, target)
        try:
            listed = await list_own(self._session, request, info, target, own_among)
        except Unavailable:
            listed = refusals.OWNERS_UNKNOWN
        except upstream.UPSTREAM_FAILURES as error:
            upstream.log_failure(target, error)
            listed = refusals.upstream_failed(target.upstream.name, error)
        if ticket:
            ticket.release()
        if isinstance(listed, Refusal):
            return refusals.response_for(listed, target.upstream.protocol)
        if isinstance(listed, web.Response):
            return listed
        # A batch in the list may name files, which its owner can then fetch.
        attempt = Attempt(info, target, new_request_id(), 1, http_status=200)
        attempt.tap = Tap(info.route.reader())
        attempt.tap.reader.read(listed)
        self._meter.record(attempt, "success")
        relink = info.route.relink
        body = relink(called_url(request), listed) if relink else listed
        return web.Response(body=body, content_type="application/json")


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
