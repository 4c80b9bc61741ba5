"""Admits a call, makes it wait, or refuses it. It never waits for the server to decide."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from fnmatch import fnmatchcase

from meterbook.core.budgets.budget import Pool
from meterbook.core.budgets.keys import IssuedKey, KeyTerms
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.times import SECOND_MS, Clock, now_ms
from meterbook.protocols.bounds import Bounds, read_bounds
from meterbook.protocols.protocol import Refusal
from meterbook.protocols.registry import is_free_path
from meterbook.protocols.request import Body
from meterbook.proxy import refusals
from meterbook.proxy.admission.rate_limits import Paces
from meterbook.proxy.admission.rules import Outlook, Rules
from meterbook.proxy.admission.spending import Charge, Spending
from meterbook.proxy.jobs import may_repeat
from meterbook.proxy.metering import event_before
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Caller, Target

_WAIT_SECONDS = 60
# A client can begin its next call just before the proxy has seen the last one end.
_PARALLEL_WAIT_SECONDS = 0.25
_REVISABLE_MAX = 10_000


class Ticket:
    """One call's place. `targets` are those that it may try."""

    __slots__ = (
        "_gate",
        "at_ms",
        "blocked_by",
        "bounds",
        "held",
        "info",
        "is_paced",
        "micros",
        "size",
        "targets",
    )

    def __init__(self, gate: "Gate", info: RequestInfo, body: Body, targets: list[Target]) -> None:
        self._gate, self.info, self.targets = gate, info, targets
        self.size, self.at_ms, self.micros = len(body), 0, 0
        self.bounds = read_bounds(body) if info.caller.key.org_id in gate.spendings else Bounds()
        self.held: tuple[Spending, list[Pool]] | None = None
        self.blocked_by: Pool | None = None
        self.is_paced = False

    def release(self, *_: object) -> None:
        """It may be called any number of times."""
        if self.held:
            self.held[0].hold(self.held[1], -self.micros)
        if self.is_paced:
            self._gate.paces.end(self.info.caller.key.id)
        self.held, self.is_paced = None, False
        self._gate.serve_waiting()


class Gate:
    def __init__(self, on_waiting: Callable[[], None], paces: Paces, clock: Clock = now_ms) -> None:
        self.keys: Mapping[str, IssuedKey] = {}
        self.rules: Rules | None = None
        self.spendings: dict[str, Spending] = {}
        self._on_waiting, self._clock = on_waiting, clock
        self.paces: Paces = paces
        self._waiting: dict[Ticket, asyncio.Future[Refusal | None]] = {}
        # What was charged for the first report of a call whose client left.
        self._revisable: dict[str, int] = {}
        self._outlooks: dict[Hashable, Outlook] = {}
        self._outlooks_basis: tuple[Rules, int] | None = None

    def applies_to(self, caller: Caller) -> bool:
        return caller.terms is not None or caller.key.org_id in self.spendings

    async def admit(self, ticket: Ticket) -> Refusal | None:
        """The ticket must be released afterwards, however this ends."""
        if (verdict := self.decide(ticket)) is None or verdict.status != refusals.NOT_YET:
            return verdict
        self._waiting[ticket] = decided = asyncio.Future[Refusal | None]()
        self._on_waiting()
        try:
            await asyncio.wait(
                [decided], timeout=_WAIT_SECONDS if ticket.blocked_by else _PARALLEL_WAIT_SECONDS
            )
        finally:
            self._waiting.pop(ticket, None)
        if decided.done():
            return decided.result()
        # A call may have ended on another worker, which wakes nobody here.
        verdict = self.decide(ticket)
        return (
            verdict._replace(status=429)
            if verdict and verdict.status == refusals.NOT_YET
            else verdict
        )

    def serve_waiting(self) -> None:
        """In the order of their arrival."""
        for ticket, decided in list(self._waiting.items()) if self._waiting else ():
            pool, spending = ticket.blocked_by, self.spendings.get(ticket.info.caller.key.org_id)
            if (
                pool
                and spending
                and _is_still_in_the_way(spending, pool, self.rules, ticket, self._clock())
            ):
                continue
            if (verdict := self.decide(ticket)) is None or verdict.status != refusals.NOT_YET:
                del self._waiting[ticket]
                decided.set_result(verdict)

    def waited_for(self, org_id: str) -> set[str]:
        own = (ticket for ticket in self._waiting if ticket.info.caller.key.org_id == org_id)
        return {ticket.blocked_by.id for ticket in own if ticket.blocked_by}

    def decide(self, ticket: Ticket) -> Refusal | None:
        """If the answer is None, the call's worst case has been reserved."""
        caller, terms = ticket.info.caller, ticket.info.caller.terms
        ticket.at_ms, ticket.blocked_by = self._clock(), None
        if caller.is_issued and caller.digest not in self.keys:
            return refusals.UNKNOWN_KEY
        if terms and (refusal := _forbidden(terms, ticket)):
            return refusal
        pools, refusal = self._pools_of(ticket)
        if refusal:
            return refusal
        spending = self.spendings.get(caller.key.org_id)
        full = next((p for p in pools if spending and not spending.has_room(p, ticket.at_ms)), None)
        if terms and (terms.rpm or terms.tpm or terms.max_parallel):
            if refusal := self.paces.begin(caller.key.id, terms, time.monotonic(), bool(full)):
                return refusal
            ticket.is_paced = not full
        if full:
            ticket.blocked_by = full
            return refusals.all_reserved(full)
        if pools and spending:
            spending.hold(pools, ticket.micros)
            ticket.held = spending, pools
        return None

    def note(self, event: UsageEvent) -> None:
        """Count one of the proxy's own events, which has been numbered."""
        if self.paces.is_limited(key_id := event.virtual_key_id or ""):
            self.paces.use(key_id, usage_of(event).total_tokens, time.monotonic())
        self.charge(event)

    def charge(self, event: UsageEvent) -> None:
        if not (self.rules and (spending := self.spendings.get(event.org_id))):
            return
        call = self.rules.dimensions_of(event)
        if not (pools := self.rules.pools(event, call)):
            return
        micros = self.rules.cost_micros(event, call)
        earlier = self._revisable.pop(event.event_id, 0) if event.revision else 0
        if event.request_status == "canceled" and not event.revision:
            self._revisable[event.event_id] = micros
            if len(self._revisable) > _REVISABLE_MAX:
                del self._revisable[next(iter(self._revisable))]
        if micros != earlier:
            charge = Charge(
                event.source_seq or 0, self._clock(), pools, micros - earlier, not may_repeat(event)
            )
            spending.charge(event.source_id or "", charge)

    def _pools_of(self, ticket: Ticket) -> tuple[list[Pool], Refusal | None]:
        """Those of every target that the call may try. This also sets its worst case."""
        info, rules, pools, usable = ticket.info, self.rules, dict[str, Pool](), []
        spending = self.spendings.get(info.caller.key.org_id)
        if not (rules and spending) or _costs_nothing(info):
            return [], None
        for target in ticket.targets:
            outlook = self._outlook(rules, ticket, target)
            own = outlook.pools
            worst = outlook.worst_micros(ticket.size, ticket.bounds) if own else 0
            if worst == 0:
                usable.append(target)
            elif refusal := _for_money(spending, own, worst, info, rules.policy.currency):
                if not usable:
                    return [], refusal
            else:
                usable.append(target)
                pools |= {pool.id: pool for pool in own}
                ticket.micros = max(ticket.micros, worst or 0)
        ticket.targets = usable
        return list(pools.values()), None

    def _outlook(self, rules: Rules, ticket: Ticket, target: Target) -> Outlook:
        """Calls that are alike share one for up to a second. Periods begin on whole seconds."""
        if (basis := (rules, ticket.at_ms // SECOND_MS)) != self._outlooks_basis:
            self._outlooks_basis, self._outlooks = basis, {}
        info, tags = ticket.info, tuple((ticket.info.labels.tags or {}).items())
        asked = (info.fields.model, info.fields.price_context, *ticket.bounds[2:])
        alike = (info.caller.digest, target.upstream.name, info.path, info.labels[:3], tags, asked)
        if (found := self._outlooks.get(alike)) is None:
            event = event_before(info, target, ticket.at_ms)
            found = self._outlooks[alike] = rules.outlook(event, ticket.bounds)
        return found


def _is_still_in_the_way(
    spending: Spending, pool: Pool, rules: Rules | None, ticket: Ticket, at_ms: int
) -> bool:
    """A quick check, since every waiting call is looked at whenever another ends."""
    is_current = (
        rules and rules.limit_of(ticket.info.caller.key.org_id, pool.id) == pool.limit_micros
    )
    is_open = at_ms < pool.end_ms and spending.spent_micros(pool) < pool.limit_micros
    return bool(is_current) and is_open and not spending.has_room(pool, at_ms)


def _costs_nothing(info: RequestInfo) -> bool:
    return not info.is_metered or info.route.is_repeat or is_free_path(info.path)


def _forbidden(terms: KeyTerms, ticket: Ticket) -> Refusal | None:
    info, name = ticket.info, ticket.targets[0].upstream.name
    if terms.upstreams and name not in terms.upstreams:
        return refusals.not_allowed(f"the upstream {name}", terms.upstreams)
    model = info.fields.model
    if not terms.models or _costs_nothing(info) or (info.route.session and not model):
        return None
    if model and any(fnmatchcase(model, pattern) for pattern in terms.models):
        return None
    return refusals.not_allowed(
        f"the model {model}" if model else "a call that names no model", terms.models
    )


def _for_money(
    spending: Spending, pools: list[Pool], worst: int | None, info: RequestInfo, currency: str
) -> Refusal | None:
    for pool in pools:
        if (spent := spending.spent_micros(pool)) >= pool.limit_micros:
            return refusals.budget_spent(pool, spent, currency)
    # A batch names no model, and a socket may name it only in its messages.
    needs_price = info.fields.model or (info.route.generates and not info.route.session)
    for pool in pools if worst is None and needs_price else ():
        if pool.budget.unpriced != "allow":
            return refusals.unpriced(pool, info.fields.model)
    return None
