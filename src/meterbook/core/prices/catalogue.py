"""The price catalogue, genai-prices, behind our own rate cards.

Its own `calc_price` takes about 200 µs a call. We resolve a card once and do the arithmetic
ourselves; a test holds the two equal across the catalogue.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache, lru_cache, partial
from importlib.metadata import version

from genai_prices.data_snapshot import get_snapshot
from genai_prices.data_units import unit_data
from genai_prices.types import (
    ModelInfo,
    ModelPrice,
    PriceVariant,
    Provider,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)
from genai_prices.units import UnitDef, UnitRegistry

from meterbook.core.doubts import doubt
from meterbook.core.money import EXACT, plain
from meterbook.core.prices.matching import Match, find_model, hosts_of
from meterbook.core.prices.price_rules import MORE_UNITS, Context, rules_for, with_rules
from meterbook.core.prices.rates import Band, Priced, Rate, RateCard, with_id
from meterbook.core.times import DAY_MS, MINUTE_MS, to_datetime
from meterbook.core.units import INPUT, OUTPUT, Registry

# The catalogue files a tier's rates under one of these names.
_TIER_NAMES = ("service_tier", "processing", "speed")
# The catalogue records no change of a price before this year.
_FIRST_YEAR = 2025
_RATIO_PLACES = Decimal("1e-24")


class Catalogue:
    def __init__(self, name: str, providers: list[Provider], units: Mapping[str, UnitDef]) -> None:
        self.name, self.providers, self.units = name, providers, units
        traits = MORE_UNITS | {name: dict(unit.dimensions) for name, unit in units.items()}
        self.registry: Registry = {name: frozenset(each.items()) for name, each in traits.items()}
        self._by_price_key = {unit.price_key: unit for unit in units.values()}
        self.find = lru_cache(maxsize=10_000)(self._find)
        self._hosts = lru_cache(maxsize=10_000)(partial(hosts_of, providers))
        self._card = lru_cache(maxsize=20_000)(self._make_card)

    def card(
        self,
        provider: str,
        model: str,
        tier: str,
        context: Context,
        at_ms: int,
        times: Decimal,
        is_chosen: bool = False,
    ) -> Priced | None:
        """The rates as of a time, or None if there is no price. `times` is the multiplier.

        `is_chosen` says that the operator has named this model, so that its host is no matter.
        """
        if (found := self.find(provider, model)) is None:
            return None
        prices = found.model.prices if isinstance(found.model.prices, list) else []
        by_hour = any(isinstance(price.constraint, TimeOfDateConstraint) for price in prices)
        at_ms -= at_ms % (MINUTE_MS if by_hour else DAY_MS)
        return self._card(provider, model, tier, context, at_ms, times, is_chosen)

    def _find(self, provider: str, model: str) -> Match | None:
        return find_model(self.providers, provider, model)

    def _make_card(
        self,
        provider: str,
        name: str,
        tier: str,
        context: Context,
        at_ms: int,
        times: Decimal,
        is_chosen: bool,
    ) -> Priced | None:
        found, at, facts = self.find(provider, name), to_datetime(at_ms), dict(context)
        assert found is not None
        if "vertex" in provider.lower():
            facts.setdefault("vertex", "global")
        if word := tier.lower().removeprefix("on_demand_"):
            facts["tier"] = word
        rules = rules_for(found.provider.id, found.model.id, facts, at.date())
        at = min([at, *(datetime.combine(r.priced_as_of, time(12), UTC) for r in rules)])
        model = _without_peak_rates(found.model, at, any(rule.is_off_peak(at) for rule in rules))
        # A reseller's entry falls back on the maker's standard rates, but not on its tiers.
        if not any(own is found.model for own in found.provider.models):
            model = replace(model, price_variants=None)

        bands, in_catalogue = self._bands(model, facts, at)
        if not bands[0].rates:
            return None
        rules = [rule for rule in rules if not rule.when.keys() & in_catalogue]
        known = in_catalogue.union(*(rule.when for rule in rules))
        doubts = [doubt("no_rates_for", f"{n}={v}") for n, v in facts.items() if n not in known]
        if any(rule.holidays and rule.holidays[-1][1].year < at.year for rule in rules):
            off_peak = _without_peak_rates(model, at, is_off_peak=True)
            if model.get_prices(at) != off_peak.get_prices(at):
                doubts.append(doubt("no_rates_for", f"holidays={at.year}"))
        doubts += [doubt("no_rates_for", f"year={at.year}")] * (at.year < _FIRST_YEAR)
        doubts += [doubt("loose_match", model.id)] * found.is_loose
        if not is_chosen and self._is_disputed(provider, name, found.model, at):
            doubts.append(doubt("unknown_provider", found.provider.id))
        is_standard = bands == self._bands(model, {}, at)[0]
        rates = "standard rates" if is_standard else f"{tier} rates".lstrip()
        label = f"{self.name}, {found.provider.id}/{model.id}, {rates}"
        return with_id(
            with_rules(RateCard(label, bands, times, doubts=tuple(doubts)), rules, facts)
        )

    def _is_disputed(self, provider: str, name: str, model: ModelInfo, at: datetime) -> bool:
        """Whether the call's provider is unknown, and the price depends on it.

        A call that names no provider is taken to be the maker's, if most hosts have that price.
        """
        own, *others = (
            [rates.get(unit) for unit in (INPUT, OUTPUT)]
            for each in (model, *self._hosts(provider, name))
            for rates in [self._rates(each.get_prices(at), None)]
        )
        differing = [each != own for each in others if any(each)]
        return any(differing) and (bool(provider) or 2 * sum(differing) >= len(differing))

    def _bands(
        self, model: ModelInfo, facts: Mapping[str, str], at: datetime
    ) -> tuple[tuple[Band, ...], set[str]]:
        """The rates, and the names of the facts for which the catalogue has rates of its own."""
        context = {**facts, **dict.fromkeys(_TIER_NAMES, facts.get("tier", ""))}
        variants = [v for v in model.price_variants or () if v.when.items() <= context.items()]
        used = {"tier" if name in _TIER_NAMES else name for v in variants for name in v.when}
        first = _first_dated_later(variants, at)
        prices = [model.get_prices(at, context)]
        if first:
            prices += [model.get_prices(first, context), model.get_prices(first)]
        tiered = [p for each in prices for p in vars(each).values() if isinstance(p, TieredPrices)]
        bands = []
        for above in (None, *sorted({step.start for each in tiered for step in each.tiers})):
            rates, *later = (self._rates(each, above) for each in prices)
            bands.append(Band(above or 0, _in_ratio(rates, *later) if later else rates))
        return tuple(bands), used

    def _rates(self, price: ModelPrice, above: int | None) -> dict[str, Rate]:
        rates = {}
        for key, unit in self._by_price_key.items():
            given = vars(price).get(key)
            if isinstance(given, TieredPrices):
                reached = [s.price for s in given.tiers if above is not None and s.start <= above]
                given = reached[-1] if reached else given.base
            if given is not None:
                rates[unit.usage_key] = Rate(plain(given), unit.per)
        return rates


@cache
def bundled_catalogue() -> Catalogue:
    name = f"genai-prices {version('genai-prices')}"
    return Catalogue(name, get_snapshot().providers, UnitRegistry(unit_data).units)


def _first_dated_later(variants: list[PriceVariant], at: datetime) -> datetime | None:
    """When a tier's rates begin, if the catalogue dates all of them after the call."""
    starts = [getattr(variant.constraint, "start_date", date.min) for variant in variants]
    return (
        datetime.combine(min(starts), time(12), UTC) if starts and min(starts) > at.date() else None
    )


def _in_ratio(
    standard: dict[str, Rate], later_tier: dict[str, Rate], later_standard: dict[str, Rate]
) -> dict[str, Rate]:
    """A tier's rates before the catalogue dates them: the same ratio to the standard rates."""
    rates = dict(standard)
    for unit, rate in standard.items():
        if unit in later_standard and later_standard[unit].price:
            scaled = EXACT.multiply(rate.price, later_tier[unit].price)
            price = EXACT.quantize(EXACT.divide(scaled, later_standard[unit].price), _RATIO_PLACES)
            rates[unit] = Rate(plain(price), rate.per)
    return rates


def _without_peak_rates(model: ModelInfo, at: datetime, is_off_peak: bool) -> ModelInfo:
    """Time-of-day rates carry no date, and belong to the latest dated price alone."""
    if not isinstance(model.prices, list):
        return model
    limits = [price.constraint for price in model.prices]
    is_earlier = any(
        isinstance(c, StartDateConstraint) and c.start_date > at.date() for c in limits
    )
    if is_earlier or is_off_peak:
        dated = [p for p in model.prices if not isinstance(p.constraint, TimeOfDateConstraint)]
        return replace(model, prices=dated)
    return model
