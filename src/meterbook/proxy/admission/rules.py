"""A policy, made ready to say which pools an event counts under and what it can cost. Pure."""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property, partial
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from meterbook.core import units
from meterbook.core.budgets.budget import Matcher, Pool, pool_of
from meterbook.core.budgets.policy import NOBODY, Policy
from meterbook.core.calendar import calendar_for
from meterbook.core.dimensions import Dimensions, dimensions_of
from meterbook.core.doubts import SENDERS_DOUBT
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.core.prices.amounts import amount_of, cost_of_call, markup_on
from meterbook.core.prices.finder import RateFinder
from meterbook.core.prices.markups import Markups, sale_of
from meterbook.core.prices.price_rules import Context
from meterbook.core.prices.rates import Band, RateCard
from meterbook.core.tags import SESSION
from meterbook.protocols.bounds import Bounds
from meterbook.proxy.attempt import Attempt

if TYPE_CHECKING:
    from meterbook.core.prices.catalogue import Catalogue


class Dearest(NamedTuple):
    """The highest rates of a band, in millionths of a micro."""

    above_tokens: int
    per_prompt_token: int
    per_second: int
    per_output_token: int
    per_reply: int


def worst_micros(bands: list[Dearest], bounds: Bounds, model: str) -> int:
    output, worst = bounds.output_at_most(model), 0
    prompt = bounds.prompt_tokens + bounds.added_tokens
    for above_tokens, per_prompt_token, per_second, per_output_token, per_reply in bands:
        if above_tokens <= bounds.longest_prompt + bounds.added_tokens:
            sent = prompt * per_prompt_token + bounds.audio_seconds * per_second
            worst = max(worst, sent + output * per_output_token + bounds.replies * per_reply)
    return min(-(-worst // units.MILLION), AMOUNT_MICROS_MAX)


class Rules:
    def __init__(self, policy: Policy, catalogue: Callable[[], "Catalogue"]) -> None:
        self.policy, self._catalogue = policy, catalogue
        self._matchers = {
            org_id: Matcher(org.budgets, org.all_teams, calendar_for(org.timezone))
            for org_id, org in policy.orgs.items()
        }
        self._markups = {org: Markups(of.by_id, of.teams) for org, of in policy.markups.items()}
        self._dearest: dict[tuple[int, str], list[Dearest]] = {}

    @cached_property
    def finder(self) -> RateFinder:
        return RateFinder(self.policy.prices, self.policy.terms, self._catalogue)

    def limit_of(self, org_id: str, pool_id: str) -> int | None:
        _, budget_id, value = pool_id.split("/", 2)
        budget = self.policy.orgs[org_id].budgets.get(budget_id)
        return pool_of(budget_id, budget, value, (0, 0)).limit_micros if budget else None

    def dimensions_of(self, event: UsageEvent) -> Dimensions:
        account = self.policy.people.get(event.org_id, NOBODY).owner_of(
            event.virtual_key_id or "", event.account_id or "", int(event.event_time)
        )
        seat, upstream = event.seat_id or "", event.credential_id or ""
        return dimensions_of(event, account=account, seat=seat, upstream=upstream, outcome="")

    def pools(self, event: UsageEvent, call: Dimensions) -> list[Pool]:
        if (matcher := self._matchers.get(event.org_id)) is None:
            return []
        values = tuple([_value(event, call, name) for name in matcher.names])
        return matcher.pools(values, int(event.occurred_at or event.event_time))

    def amount_micros(self, event: UsageEvent, call: Dimensions) -> int:
        """What the books will make of it."""
        usage, policy, finder = usage_of(event), self.policy, self.finder
        if event.request_status == "rejected" or usage.quality == "unmeasured":
            return 0
        context = _context(event.price_context)
        find = partial(finder.find, event.org_id, call, context, int(event.event_time))
        rate = policy.terms.dollar_rate
        cost = cost_of_call(event, usage, policy.currency, rate, find, finder.registry)
        markup = self._markup(event, call, cost.rates.card if cost.rates else None)
        return amount_of(cost, markup, usage, finder.registry)

    def rates(self, event: UsageEvent, call: Dimensions, bounds: Bounds) -> list[Dearest]:
        """Those that a call may have, from what is known before it goes out. None if unpriced."""
        region = {"region": bounds.region} if bounds.region else {}
        context, bands = _context({**(event.price_context or {}), **region}), []
        if bounds.model:
            call = call._replace(model=bounds.model, alias=bounds.model)
        markups, requested = self._markups.get(event.org_id), call.model or call.alias
        models = markups.models_for(requested) if markups else {requested}
        # The provider may serve the standard tier in place of the one that is asked for.
        for tier in {bounds.tier} if bounds.tier == "batch" else {call.tier, bounds.tier}:
            tiered = call._replace(tier=tier)
            if priced := self.finder.find(event.org_id, tiered, context, int(event.event_time)):
                for model in models:
                    markup = self._markup(event, call._replace(model=model), priced.card)
                    if (key := (priced.card_id, markup)) not in self._dearest:
                        self._dearest[key] = _dearest_of(priced.card.times(markup))
                    bands += self._dearest[key]
        return bands

    def _markup(self, event: UsageEvent, call: Dimensions, card: RateCard | None) -> str:
        markups, at_ms = self._markups.get(event.org_id), int(event.occurred_at or event.event_time)
        named = markups.find(sale_of(call, event.tags, at_ms)) if markups else None
        return markup_on(card, named, self.policy.terms.multiplier)


def _dearest_of(card: RateCard) -> list[Dearest]:
    def of_band(band: Band) -> Iterator[Fraction]:
        rates = {name: rate.micros_each for name, rate in band.rates.items()}
        tokens = {name: each for name, each in rates.items() if units.is_tokens(name)}
        others = {name: each for name, each in rates.items() if name not in tokens}
        outputs = [each for name, each in tokens.items() if name.startswith("output")]
        inputs = [each for name, each in tokens.items() if not name.startswith("output")]
        characters = [each for name, each in others.items() if name.endswith("characters")]
        seconds = [each for name, each in others.items() if name.endswith("seconds")]
        yield from (max(of, default=Fraction()) for of in (inputs + characters, seconds, outputs))
        # A search is charged only if the request has such a tool, and then there is no bound.
        once = (each for name, each in others.items() if not (tokens and name.endswith("searches")))
        yield sum(once, Fraction())

    scale = Fraction(card.multiplier) * units.MILLION
    return [
        Dearest(b.above_input_tokens, *(ceil(each * scale) for each in of_band(b)))
        for b in card.bands
    ]


def _context(given: Mapping[str, str] | None) -> Context:
    return (
        tuple(sorted(pair for pair in given.items() if pair[0] != SENDERS_DOUBT)) if given else ()
    )


def _value(event: UsageEvent, call: Dimensions, name: str) -> str:
    if name == SESSION:
        return event.session_id or ""
    value: str = getattr(call, name, None) or (event.tags or {}).get(name.partition(".")[2], "")
    return value


class Part(Struct, gc=False):
    """What a call can use of one model, at what rates, and the most that this can cost."""

    model: str
    bounds: Bounds
    bands: list[Dearest]
    micros: int = 0

    def __post_init__(self) -> None:
        self.micros = worst_micros(self.bands, self.bounds, self.model)


def reservation_micros(parts: list[Part]) -> int:
    return min(sum([part.micros for part in parts]), AMOUNT_MICROS_MAX)


def hold_micros(parts: list[Part], attempt: Attempt) -> int:
    """What may be billed beyond the usage that was reported, by all that was seen of the reply."""
    if attempt.is_refused:
        return 0
    if (tap := attempt.tap) is None:
        return reservation_micros(parts)
    reader = tap.reader
    usage = None if reader.usage is None or reader.usage.is_empty else reader.usage
    if reader.is_final if usage else reader.error_code and not reader.has_output:
        return 0
    narrowed, shown = [], tap.most_output_tokens()
    for model, bounds, bands, _ in map(astuple, parts):
        output = bounds.output_at_most(model)
        output = output if shown is None else min(output, shown)
        if usage and not bounds.model:
            longest = bounds.longest_prompt + bounds.added_tokens
            bounds = replace(bounds, prompt_tokens=0, added_tokens=0, audio_seconds=0)
            bounds = replace(bounds, longest_prompt=longest)
            output = max(0, output - usage.output_tokens)
        narrowed.append(Part(model, replace(bounds, output_tokens=output, unlimited=0), bands))
    return reservation_micros(narrowed)
