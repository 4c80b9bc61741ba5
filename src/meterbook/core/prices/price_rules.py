"""Reads `price_rules.toml`, which explains each field, and applies its rules to rates."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from meterbook.core.money import EXACT, plain
from meterbook.core.prices.rates import Band, Rate, RateCard
from meterbook.core.units import is_tokens

# What decides a call's rates beside its model, as pairs of a name and a value, in order.
Context = tuple[tuple[str, str], ...]


class Rule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    source: str
    provider: str | None = None
    models: str = ""
    when: dict[str, list[str]] = {}
    since: date = date.min
    on_own_prices: bool = False

    token_factor: Decimal = Decimal(1)
    factor: Decimal = Decimal(1)
    rates: dict[str, tuple[Decimal, str]] = {}
    prices: dict[str, Decimal] = {}
    input_fee: Decimal = Decimal(0)
    minimums: dict[str, int] = {}
    priced_as_of: date = date.max
    off_peak_days: list[int] = []
    holidays: list[tuple[date, date]] = []
    zone: str = "UTC"

    def is_off_peak(self, at: datetime) -> bool:
        day = at.astimezone(ZoneInfo(self.zone)).date()
        return day.weekday() in self.off_peak_days or any(a <= day <= b for a, b in self.holidays)


class _File(Struct, forbid_unknown_fields=True):
    provider_names: dict[str, str]
    units: dict[str, dict[str, str]]
    rules: list[Rule]


_FILE = msgspec.convert(
    tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")), _File
)
PROVIDER_NAMES, MORE_UNITS, RULES = _FILE.provider_names, _FILE.units, _FILE.rules


def rules_for(provider_id: str, model: str, context: Mapping[str, str], day: date) -> list[Rule]:
    return [
        rule
        for rule in RULES
        if rule.provider in (None, provider_id)
        and rule.since <= day
        and all(context.get(name) in values for name, values in rule.when.items())
        and re.search(rule.models, model)
    ]


def with_rules(card: RateCard, rules: Sequence[Rule], context: Mapping[str, str]) -> RateCard:
    bands, factors, minimums = card.bands, dict(card.factors), dict(card.minimums)
    for rule in rules:
        bands = tuple(Band(b.above_input_tokens, _changed(b.rates, rule)) for b in bands)
        minimums |= rule.minimums
        if (factor := rule.factor * rule.token_factor) != 1:
            factors[", ".join(f"{name}={context[name]}" for name in rule.when)] = factor
    return msgspec.structs.replace(card, bands=bands, factors=factors, minimums=minimums)


def _changed(old: Mapping[str, Rate], rule: Rule) -> dict[str, Rate]:
    rates = dict(old)
    for unit, price in rule.prices.items():
        rates.setdefault(unit, Rate(price))
    for unit, (times, other) in rule.rates.items():
        if other in rates:
            rates.setdefault(unit, _times(rates[other], times))
    for unit, rate in rates.items() if rule.input_fee else ():
        if is_tokens(unit) and not unit.startswith("output"):
            rates[unit] = Rate(plain(EXACT.add(rate.price, rule.input_fee)), rate.per)
    return {
        unit: _times(rate, rule.factor * (rule.token_factor if is_tokens(unit) else 1))
        for unit, rate in rates.items()
    }


def _times(rate: Rate, factor: Decimal) -> Rate:
    return Rate(plain(EXACT.multiply(rate.price, factor)), rate.per)
