"""Follows the server's keys and budgets, and keeps the last that it knew on disk."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import msgspec
from aiohttp import ClientError, ClientSession, ClientTimeout
from msgspec.structs import replace

from meterbook.core.budgets.policy import (
    NOBODY,
    ObjectNote,
    ObjectReport,
    OrgReport,
    OrgSpend,
    Policy,
    Report,
)
from meterbook.core.errors import Forbidden, MeterbookError, Unavailable
from meterbook.core.events.event import UsageEvent
from meterbook.core.text import describe
from meterbook.core.times import MINUTE_MS, SECOND_MS, Clock, now_ms
from meterbook.proxy.admission.gate import Gate
from meterbook.proxy.admission.rate_limits import RateLimits
from meterbook.proxy.admission.rules import Rules
from meterbook.proxy.admission.saved import SavedPolicy
from meterbook.proxy.admission.spending import LastAnswer, Spending
from meterbook.proxy.config import Events
from meterbook.transport.outbox.outbox import Outbox
from meterbook.transport.outbox.streams import in_order

_TIMEOUT = ClientTimeout(total=60, connect=2)
_decode_spend = msgspec.json.Decoder(dict[str, OrgSpend]).decode
_decode_notes = msgspec.json.Decoder(list[ObjectNote]).decode


class ServerLink:
    def __init__(self, session: ClientSession, events: Callable[[], Events]) -> None:
        """`events` gives the server's present address and token."""
        self._session, self._events = session, events

    async def policy(self, unless_version: str) -> bytes | None:
        return await self._ask(
            "GET", "policy" + (f"?unless={unless_version}" if unless_version else "")
        )

    async def spend(self, report: Report) -> dict[str, OrgSpend] | None:
        content = await self._ask("POST", "spend", msgspec.json.encode(report))
        return _decode_spend(content) if content else None

    async def objects(self, report: ObjectReport) -> list[ObjectNote]:
        try:
            return _decode_notes(
                await self._ask("POST", "objects", msgspec.json.encode(report)) or b""
            )
        except msgspec.DecodeError:
            raise Unavailable("the answer was not a server's; check collector_url") from None

    async def _ask(self, method: str, what: str, body: bytes | None = None) -> bytes | None:
        events = self._events()
        url = f"{events.collector_url.rstrip('/')}/v1/proxy/{what}"
        headers = {
            "Authorization": f"Bearer {events.collector_token}",
            "Content-Type": "application/json",
        }
        try:
            async with self._session.request(
                method, url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as answer:
                if answer.status in (401, 403):
                    raise Forbidden(
                        f"the server answered {answer.status}; collector_token needs the role proxy"
                    )
                if answer.status not in (200, 204):
                    raise Unavailable(f"the server answered {answer.status}")
                return await answer.read() or None
        except (ClientError, TimeoutError, ValueError) as error:
            raise Unavailable(f"the server cannot be reached: {type(error).__name__}") from None


if TYPE_CHECKING:
    from meterbook.core.prices.catalogue import Catalogue

_ROUND_SECONDS = 0.4
# While calls wait for a share, rounds come this soon after each other.
_HURRIED_SECONDS = 0.05
# A server that has no policy for this token is asked again this rarely.
_UNOFFERED_SECONDS = 30
_WHOLE_EVERY_MS = 10 * MINUTE_MS

_log = logging.getLogger(__name__)


class Server(Protocol):
    async def policy(self, unless_version: str) -> bytes | None: ...

    async def spend(self, report: Report) -> dict[str, OrgSpend] | None:
        """None if the policy has changed."""


class Follower:
    def __init__(
        self, folder: Path, outbox: Outbox, rate_limits: RateLimits, clock: Clock = now_ms
    ) -> None:
        """It must be made before the outbox starts, which could remove events that it needs."""
        self._outbox, self._clock, self._saved = outbox, clock, SavedPolicy(folder)
        self._hurried, self._rounds = asyncio.Event(), asyncio.Condition()
        self.gate = Gate(self._hurried.set, rate_limits, clock)
        self.problem: str | None = None
        # The server lets this token follow no keys and budgets.
        self.is_unoffered = False
        self._whole_ms, self._round_no = 0, 0
        # While the WAL is being read, the events that come meanwhile.
        self._meanwhile: list[UsageEvent] | None = None
        newest = self._saved.policy
        if (kept := self._saved.budgets) and kept.policy.orgs:
            self.gate.rules = rules_of(
                replace(kept.policy, catalogue=(newest or kept.policy).catalogue)
            )
            self.gate.spendings = {org_id: Spending(known) for org_id, known in kept.known.items()}
            for event in outbox.events_after(
                {s: n for k in kept.known.values() for s, n in k.marks.items()}
            ):
                self.gate.charge(event)
            outbox.keep_since(0)
        self.gate.access, self.gate.awaited = self._saved.access, self._awaited()

    def emit(self, event: UsageEvent) -> None:
        self._outbox.put(event)
        self.gate.note(event)
        if self._meanwhile is not None:
            self._meanwhile.append(event)

    async def run(self, server: Server) -> None:
        while True:
            self._hurried.clear()
            seconds = await self.step(server)
            async with self._rounds:
                self._round_no += 1
                self._rounds.notify_all()
            await asyncio.sleep(_HURRIED_SECONDS)
            if not any(map(self.gate.needs, self.gate.spendings)) or self.problem:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurried.wait(), seconds)

    async def catch_up(self, seconds: float, rounds: int = 2) -> None:
        """Wait for an answer that is newer than this moment. A round may be under way already."""
        wanted = self._round_no + rounds
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._rounds:
                while self._round_no < wanted:
                    self._hurried.set()
                    await self._rounds.wait()

    def hurry(self) -> None:
        self._hurried.set()

    async def step(self, server: Server) -> float:
        """Return how long to wait for the next."""
        is_unreadable = False
        try:
            await self._fetch_policy(server)
            access, policy = self._saved.access, self._saved.policy
            if is_unreadable := bool(access and (not policy or policy.version != access.version)):
                raise Unavailable("the server's budgets cannot be read; see the log")
            if policy and (policy.orgs or self.gate.rules):
                await self._fetch_spend(server, policy)
        except Exception as error:
            cause = str(error) if isinstance(error, MeterbookError) else describe(error)
            if self.gate.access and not self.problem:
                _log.warning("keys and budgets cannot be renewed", extra={"cause": cause})
            self.problem = cause
            # A server that has answered is there, and so may be hearing other proxies.
            is_unheard = is_unreadable or isinstance(error, Forbidden)
            for spending in self.gate.spendings.values() if is_unheard else ():
                spending.give_up_allowances()
            self.is_unoffered = isinstance(error, Forbidden) and not self.gate.access
            return _UNOFFERED_SECONDS if self.is_unoffered else 2 * _ROUND_SECONDS
        if self.problem:
            self._outbox.uploader.send_soon(even_after_failure=True)
        self.problem, self.is_unoffered = None, False
        return _ROUND_SECONDS

    async def wait_until_booked(self, seconds: float) -> bool:
        """Whether the books came to have all that this proxy has spent under a budget."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while any(each.has_unbooked for each in self.gate.spendings.values()):
                    if self.problem:
                        return False
                    await self.catch_up(seconds, rounds=1)
                return True
        return False

    async def leave(self, server: Server) -> None:
        """Give the shares back, so that other proxies need not wait for them."""
        if self.gate.rules:
            orgs = {org_id: OrgReport([], None, 0, {}) for org_id in self.gate.spendings}
            with suppress(MeterbookError):
                await server.spend(
                    Report(self._saved.proxy_id, "", self._clock(), orgs, is_leaving=True)
                )

    async def _fetch_policy(self, server: Server) -> None:
        """Its keys hold at once, and its budgets once their spend is known."""
        if content := await server.policy(self.gate.access.version if self.gate.access else ""):
            await asyncio.to_thread(self._saved.save_policy, content)
            awaited = await asyncio.to_thread(self._awaited)
            self.gate.access, self.gate.awaited = self._saved.access, awaited

    def _awaited(self) -> Rules | None:
        """The newest policy, with only the budgets that are not in force as they stand."""
        if (policy := self._saved.policy) is None:
            return None
        in_force, new = self.gate.rules.policy.orgs if self.gate.rules else {}, {}
        for org_id, org in policy.orgs.items():
            old = in_force[org_id].budgets if org_id in in_force else {}
            if budgets := {
                name: each for name, each in org.budgets.items() if old.get(name) != each
            }:
                new[org_id] = replace(org, budgets=budgets)
        return Rules(replace(policy, orgs=new), partial(_catalogue, "")) if new else None

    async def _fetch_spend(self, server: Server, policy: Policy) -> None:
        gate, now = self.gate, self._clock()
        rules, is_changed = gate.rules, False
        if rules is None or rules.policy.version != policy.version:
            is_changed = rules is None or _basis(rules.policy) != _basis(policy)
            rules = await asyncio.to_thread(rules_of, policy)
        spendings = {
            org_id: gate.spendings.get(org_id) or Spending(LastAnswer()) for org_id in policy.orgs
        }
        streams = await asyncio.to_thread(self._outbox.streams) if is_changed else {}
        report = Report(self._saved.proxy_id, policy.version, now, {})
        for org_id, spending in spendings.items():
            own = (self._outbox.stream_of(org_id), *streams.get(org_id, ()))
            report.orgs[org_id] = of_org = spending.report(own, gate.needs(org_id), now)
            if is_changed or abs(now - self._whole_ms) > _WHOLE_EVERY_MS:
                of_org.since = None
        if (answers := await server.spend(report)) is None:
            self._hurried.set()
            return
        unbooked = await self._unbooked(answers) if is_changed else []
        gate.rules, gate.spendings, gate.awaited = rules if policy.orgs else None, spendings, None
        for org_id, spending in spendings.items():
            spending.apply(report.orgs[org_id], answers[org_id], partial(rules.limit_of, org_id))
        if is_changed:
            gate.recount(unbooked)
        if all(answer.is_whole for answer in answers.values()):
            self._whole_ms = now
        gate.serve_waiting()
        await self._save(policy)

    async def _unbooked(self, answers: Mapping[str, OrgSpend]) -> list[UsageEvent]:
        """The events that these figures do not include, to be counted under other budgets."""
        marks = {stream: n for answer in answers.values() for stream, n in answer.marks.items()}
        self._meanwhile = []
        try:
            found = await asyncio.to_thread(self._outbox.events_after, marks)
            return in_order([*found, *self._meanwhile])
        finally:
            self._meanwhile = None

    async def _save(self, policy: Policy) -> None:
        """This is done before the next report, so a restart never uses room that was given back."""
        spendings, now = self.gate.spendings, self._clock()
        oldest_ms = min((each.oldest_charge_ms(now) for each in spendings.values()), default=now)
        if oldest_ms < now:
            self._outbox.uploader.send_soon()
        content = msgspec.json.encode({org_id: each.known for org_id, each in spendings.items()})
        if await asyncio.to_thread(self._saved.save_budgets, policy, content):
            self._outbox.keep_since(oldest_ms - SECOND_MS if spendings else None)


def rules_of(policy: Policy) -> Rules:
    """The catalogue is loaded now, so that no call has to wait for it."""
    catalogue = _catalogue(policy.catalogue)
    rules = Rules(policy, lambda: catalogue)
    rules.finder.registry()
    return rules


def _basis(policy: Policy) -> object:
    """What decides under which pools an event counts."""
    return policy.orgs, [policy.people.get(org_id, NOBODY).controls for org_id in policy.orgs]


@lru_cache(maxsize=1)
def _catalogue(content: str) -> "Catalogue":
    from meterbook.core.prices.catalogue import bundled_catalogue
    from meterbook.core.prices.catalogue_file import with_bundled

    return with_bundled(content, "the stored catalogue") if content else bundled_catalogue()
