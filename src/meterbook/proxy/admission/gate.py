"""Admits a call, makes it wait, or refuses it. It never waits for the server to decide."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from meterbook.core.budgets.budget import Pool
from meterbook.core.budgets.keys import KeyTerms
from meterbook.core.budgets.policy import Access
from meterbook.core.dimensions import Dimensions
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.times import SECOND_MS, Clock, now_ms
from meterbook.protocols.bounds import Bounds
from meterbook.protocols.protocol import Refusal
from meterbook.proxy import refusals
from meterbook.proxy.admission.rate_limits import RateLimits
from meterbook.proxy.admission.rules import Dearest, Part, Rules, hold_micros, reservation_micros
from meterbook.proxy.admission.spending import Charge, Reservation, Spending
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.callers import Caller
from meterbook.proxy.metering import event_before
from meterbook.proxy.objects.jobs import is_result, may_repeat
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target

_WAIT_SECONDS = 60
_NEW_BUDGET_WAIT_SECONDS = 5
# A client can begin its next call just before the proxy has seen the last one end.
_PARALLEL_WAIT_SECONDS = 0.25
_REVISABLE_MAX = 10_000


class _Outlook(Struct, frozen=True):
    """What is known of a call before it goes out, and the rates found for it so far."""

    event: UsageEvent
    call: Dimensions
    pools: list[Pool]
    rates: dict[tuple[str, str, str], list[Dearest]]


class _Counted(NamedTuple):
    """How the last report of a call was counted, for one that may be reported again."""

    revision: int
    tokens: int
    micros: int
    charge: Charge | None


class Ticket:
    """One call's place. `targets` are those that it may try."""

    __slots__ = (
        "_gate",
        "at_ms",
        "blocked_by",
        "bounds",
        "info",
        "is_paced",
        "is_spare",
        "needs",
        "parts",
        "reserved",
        "targets",
    )

    def __init__(
        self, gate: "Gate", info: RequestInfo, bounds: list[Bounds] | None, targets: list[Target]
    ) -> None:
        """`bounds` is None for a call that cannot be bounded."""
        self._gate, self.info, self.bounds, self.targets = gate, info, bounds, targets
        self.at_ms, self.needs, self.is_paced = 0, 1, False
        # It is for a reply that a provider may begin by itself, and is no call until then.
        self.is_spare = False
        # By upstream, the worst case of each attempt that a budget covers.
        self.parts: dict[str, list[Part]] = {}
        self.reserved: tuple[Spending, Reservation] | None = None
        self.blocked_by: Pool | None = None

    def hold_micros(self, attempt: Attempt) -> int:
        return hold_micros(self.parts.get(attempt.target.upstream.name, []), attempt)

    def leave(self) -> None:
        """The client has left, so the call takes no place under `max_parallel`."""
        if self.is_paced:
            self._gate.rate_limits.end(self.info.caller.key.id)
        self.is_paced = False
        self._gate.serve_waiting()

    def release(self, *_: object) -> None:
        """It may be called any number of times."""
        if self.reserved:
            self.reserved[0].release(self.reserved[1])
        self.reserved = None
        self.leave()


class Gate:
    def __init__(
        self, on_waiting: Callable[[], None], rate_limits: RateLimits, clock: Clock = now_ms
    ) -> None:
        # None until the server has first been heard.
        self.access: Access | None = None
        self.rules: Rules | None = None
        # The budgets of a newer policy than `rules`, until their spend is known.
        self.awaited: Rules | None = None
        self.spendings: dict[str, Spending] = {}
        self._on_waiting, self._clock = on_waiting, clock
        self.rate_limits: RateLimits = rate_limits
        self._waiting: dict[Ticket, asyncio.Future[Refusal | None]] = {}
        self._revisable: dict[str, _Counted] = {}
        self._outlooks: dict[Hashable, _Outlook] = {}
        self._outlooks_basis: tuple[Rules, int] | None = None

    def applies_to(self, caller: Caller) -> bool:
        return caller.terms is not None or caller.key.org_id in self.spendings or bool(self.awaited)

    async def admit(self, ticket: Ticket) -> Refusal | None:
        """The ticket must be released afterwards, however this ends."""
        if (verdict := self.decide(ticket)) is None or verdict.status != refusals.NOT_YET:
            return verdict
        self._waiting[ticket] = decided = asyncio.Future[Refusal | None]()
        self._on_waiting()
        try:
            if verdict is refusals.BUDGET_UNKNOWN:
                await asyncio.wait([decided], timeout=_NEW_BUDGET_WAIT_SECONDS)
            seconds = _WAIT_SECONDS if ticket.blocked_by else _PARALLEL_WAIT_SECONDS
            await asyncio.wait([decided], timeout=seconds)
        finally:
            self._waiting.pop(ticket, None)
        if decided.done():
            return decided.result()
        # A call may have ended on another worker, which wakes nobody here.
        if (verdict := self.decide(ticket)) and verdict.status == refusals.NOT_YET:
            return verdict._replace(status=503 if verdict is refusals.BUDGET_UNKNOWN else 429)
        return verdict

    def serve_waiting(self) -> None:
        """In the order of their arrival."""
        for ticket, decided in list(self._waiting.items()) if self._waiting else ():
            if self._is_still_blocked(ticket):
                continue
            if (verdict := self.decide(ticket)) is None or verdict.status != refusals.NOT_YET:
                del self._waiting[ticket]
                decided.set_result(verdict)

    def needs(self, org_id: str) -> dict[str, int]:
        """For each pool that keeps calls waiting, the room that the first of them needs."""
        own = (t for t in reversed(self._waiting) if t.info.caller.key.org_id == org_id)
        return {ticket.blocked_by.id: ticket.needs for ticket in own if ticket.blocked_by}

    def decide(self, ticket: Ticket) -> Refusal | None:
        """If the answer is None, the call's worst case has been reserved."""
        caller, terms = ticket.info.caller, ticket.info.caller.terms
        ticket.at_ms, ticket.blocked_by = self._clock(), None
        if caller.is_issued and not (self.access and caller.digest in self.access.keys):
            return refusals.UNKNOWN_KEY
        if terms and (refusal := _forbidden(terms, ticket)):
            return refusal
        reservation = self._reservation_for(ticket)
        if isinstance(reservation, Refusal):
            return reservation
        spending, full = self.spendings.get(caller.key.org_id), None
        if reservation and spending:
            ticket.needs = reservation.micros if reservation.must_fit else 1
            for pool in reservation.pools:
                if not spending.has_room(pool, ticket.needs, ticket.at_ms):
                    full = full or pool
        if terms and not ticket.is_spare and (refusal := self.pace(ticket, only_ask=bool(full))):
            return refusal
        if full:
            ticket.blocked_by = full
            return refusals.all_reserved(full)
        if reservation and spending:
            spending.reserve(reservation)
            ticket.reserved = spending, reservation
        return None

    def pace(self, ticket: Ticket, only_ask: bool = False) -> Refusal | None:
        """Count the call under its key's rate limits."""
        caller, terms = ticket.info.caller, ticket.info.caller.terms
        if terms and (terms.rpm or terms.tpm or terms.max_parallel):
            if refusal := self.rate_limits.begin(caller.key.id, terms, time.monotonic(), only_ask):
                return refusal
            ticket.is_paced = not only_ask
        return None

    def note(self, event: UsageEvent) -> None:
        """Count one of the proxy's own events, which has been numbered."""
        self.charge(event, self.rate_limits.is_limited(event.virtual_key_id or ""))

    def recount(self, unbooked: Iterable[UsageEvent]) -> None:
        """The budgets have changed, and these are the events that their figures do not include."""
        for spending in self.spendings.values():
            spending.forget_charges()
        for event in (events := list(unbooked)):
            self._revisable.pop(event.event_id, None)
        for event in events:
            self.charge(event)

    def charge(self, event: UsageEvent, is_paced: bool = False) -> None:
        spending = self.spendings.get(event.org_id)
        if not (spending or is_paced):
            return
        earlier = self._revisable.get(event.event_id)
        if earlier and earlier.revision >= (event.revision or 0):
            return  # the books will take it for a duplicate
        tokens, micros, charge = 0, 0, None
        if is_paced and not is_result(event):
            usage = usage_of(event)
            tokens = usage.total_tokens - usage.cache_read_tokens
            added = tokens - (earlier.tokens if earlier else 0)
            self.rate_limits.use(event.virtual_key_id or "", max(0, added), time.monotonic())
        rules = self.rules
        if rules and spending and (pools := rules.pools(event, call := rules.dimensions_of(event))):
            micros = rules.amount_micros(event, call)
            # While the books have its hold, its cost would count twice.
            is_certain = bool(earlier) or not may_repeat(event)
            if earlier and earlier.charge and earlier.charge.hold_micros:
                is_certain = earlier.charge.is_unbooked
                if is_certain:
                    spending.end_hold(earlier.charge)
            added, held = micros - (earlier.micros if earlier else 0), event.hold_micros or 0
            if added or held:
                charge = Charge(
                    event.source_seq or 0, self._clock(), pools, added, held, is_certain
                )
                spending.charge(event.source_id or "", charge)
        if event.hold_micros or event.revision or event.request_status == "canceled":
            self._revisable[event.event_id] = _Counted(event.revision or 0, tokens, micros, charge)
            if len(self._revisable) > _REVISABLE_MAX:
                del self._revisable[next(iter(self._revisable))]

    def _reservation_for(self, ticket: Ticket) -> Reservation | Refusal | None:
        """For the dearest of the targets that the call may try, in the pools of them all."""
        info, rules, most = ticket.info, self.rules, 0
        pools, usable = dict[str, Pool](), list[Target]()
        if not info.may_cost:
            return None
        if self.awaited and self._has_awaited_budget(self.awaited, ticket):
            return refusals.BUDGET_UNKNOWN
        if not (rules and (spending := self.spendings.get(info.caller.key.org_id))):
            return None
        ticket.parts, must_fit = {}, info.route.makes == "batch"
        for target in ticket.targets:
            outlook = self._outlook(rules, ticket, target)
            parts = _parts_of(rules, outlook, ticket) if outlook.pools else []
            priced = [part for part in parts if part.bands]
            worst, currency = reservation_micros(priced), rules.policy.currency
            is_bounded = ticket.bounds is not None and len(priced) == len(parts)
            if outlook.pools and (worst or not is_bounded or not parts):
                refusal = _for_money(spending, outlook.pools, worst if must_fit else 0, currency)
                if refusal := refusal or (None if is_bounded else _unbounded(outlook, parts, info)):
                    if not usable:
                        return refusal
                    continue
                pools |= {pool.id: pool for pool in outlook.pools}
                ticket.parts[target.upstream.name], most = priced, max(most, worst)
            usable.append(target)
        ticket.targets = usable
        return Reservation(list(pools.values()), most, must_fit) if pools else None

    def _has_awaited_budget(self, awaited: Rules, ticket: Ticket) -> bool:
        """A key arrives together with its cap, and must not be used before that holds."""
        event = event_before(ticket.info, ticket.targets[0], ticket.at_ms)
        call = awaited.dimensions_of(event)
        in_force = {pool.id for pool in self.rules.pools(event, call)} if self.rules else ()
        return any(pool.id not in in_force for pool in awaited.pools(event, call))

    def _outlook(self, rules: Rules, ticket: Ticket, target: Target) -> _Outlook:
        """Calls that are alike share one for up to a second. Periods begin on whole seconds."""
        if (basis := (rules, ticket.at_ms // SECOND_MS)) != self._outlooks_basis:
            self._outlooks_basis, self._outlooks = basis, {}
        info, labels = ticket.info, ticket.info.labels
        tags = tuple(labels.tags.items()) if labels.tags else ()
        who = (info.caller.digest, info.caller.account_id, info.is_on_plan)
        asked = (info.address.endpoint, info.fields.model, info.fields.price_context)
        named = (labels.project, labels.session, labels.client, tags)
        alike = (who, target.upstream.name, asked, named)
        if (found := self._outlooks.get(alike)) is None:
            call = rules.dimensions_of(event := event_before(info, target, ticket.at_ms))
            found = self._outlooks[alike] = _Outlook(event, call, rules.pools(event, call), {})
        return found

    def _is_still_blocked(self, ticket: Ticket) -> bool:
        """A quick check, since every waiting call is looked at whenever another ends."""
        pool, org_id, at_ms = ticket.blocked_by, ticket.info.caller.key.org_id, self._clock()
        if not (pool and self.rules and (spending := self.spendings.get(org_id))):
            return False
        is_current = (
            at_ms < pool.end_ms and self.rules.limit_of(org_id, pool.id) == pool.limit_micros
        )
        is_open = spending.left_micros(pool) >= ticket.needs
        return is_current and is_open and not spending.has_room(pool, ticket.needs, at_ms)


def forbidden_model(terms: KeyTerms, models: Iterable[str]) -> Refusal | None:
    for model in models if terms.models else ():
        if not (model and any(fnmatchcase(model, pattern) for pattern in terms.models or ())):
            what = f"the model {model}" if model else "a call that names no model"
            return refusals.not_allowed(what, terms.models or [])
    return None


def _forbidden(terms: KeyTerms, ticket: Ticket) -> Refusal | None:
    info, name = ticket.info, ticket.targets[0].upstream.name
    if terms.upstreams and name not in terms.upstreams:
        return refusals.not_allowed(f"the upstream {name}", terms.upstreams)
    if not (terms.models and info.may_cost):
        return None
    if info.route.kind == "closed" and not (info.is_on_orgs_key or info.fields.model):
        return None
    if ticket.bounds is None:
        return forbidden_model(terms, [info.fields.model])
    return forbidden_model(terms, [each.model or info.fields.model for each in ticket.bounds])


def _parts_of(rules: Rules, outlook: _Outlook, ticket: Ticket) -> list[Part]:
    parts = []
    for each in ticket.bounds or ():
        if (bands := outlook.rates.get(asked := (each.model, each.tier, each.region))) is None:
            bands = outlook.rates[asked] = rules.rates(outlook.event, outlook.call, each)
        parts.append(Part(each.model or ticket.info.fields.model, each, bands))
    return parts


def _for_money(
    spending: Spending, pools: list[Pool], batch_micros: int, currency: str
) -> Refusal | None:
    for pool in pools:
        if (left := spending.left_micros(pool)) <= 0:
            spent, held = spending.spent_micros(pool), spending.held_micros(pool)
            return refusals.budget_spent(pool, spent, held, currency)
        if batch_micros > left:
            return refusals.batch_too_dear(pool, batch_micros, left, currency)
    return None


def _unbounded(outlook: _Outlook, parts: list[Part], info: RequestInfo) -> Refusal | None:
    # Reading with one's own credential is no work that the org has to bound.
    if info.is_reading and not info.is_on_orgs_key:
        return None
    unpriced = next((part.model for part in parts if not part.bands), None)
    for pool in outlook.pools:
        if pool.budget.unpriced != "allow":
            return refusals.unpriced(pool, unpriced)
    return None
