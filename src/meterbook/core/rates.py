"""Rates, and the one piece of arithmetic that turns usage into an amount."""

from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from math import lcm
from operator import mul
from typing import NamedTuple

from msgspec import Struct

from meterbook.core.digests import digest64
from meterbook.core.events.usage import Usage
from meterbook.core.money import EXACT

_ZERO = Decimal(0)
# In the order of `_counts` and `_micros`.
_TERMS = (
    "input",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "output",
    "reasoning",
    "web_search",
    "request",
)


class Rates(Struct, frozen=True, omit_defaults=True):
    """Per million tokens, which is also micros per token."""

    above_input_tokens: int
    input: Decimal
    cache_read: Decimal
    cache_write: Decimal
    cache_write_1h: Decimal
    output: Decimal
    reasoning: Decimal | None = None


class RateCard(Struct, frozen=True, omit_defaults=True, dict=True):
    """All that is needed to price any revision of an execution. Stored, and never changed."""

    version: str
    bands: tuple[Rates, ...]
    multiplier: Decimal
    web_search_micros: Decimal = _ZERO
    request_micros: Decimal = _ZERO

    @cached_property
    def fractions(self) -> list[tuple[list[int], int]]:
        """For each band, its micros times the multiplier, over one denominator."""
        found = []
        for band in self.bands:
            exact = [Fraction(each) * Fraction(self.multiplier) for each in _micros(self, band)]
            common = lcm(*(each.denominator for each in exact))
            found.append(([int(each * common) for each in exact], common))
        return found


class Priced(NamedTuple):
    card_id: int
    card: RateCard


class Term(NamedTuple):
    name: str
    quantity: int
    micros_each: Decimal


def with_id(card: RateCard) -> Priced:
    return Priced(digest64(card) or 1, card)


def band_for(card: RateCard, usage: Usage) -> Rates:
    """Once the whole prompt is above a band's threshold, every token has that band's rate."""
    for band in card.bands[:0:-1]:
        if usage.prompt_tokens > band.above_input_tokens:
            return band
    return card.bands[0]


def terms_of(card: RateCard, usage: Usage) -> list[Term]:
    rates = band_for(card, usage)
    terms = zip(_TERMS, _counts(card, rates, usage), _micros(card, rates), strict=True)
    return [term for term in map(Term._make, terms) if term.quantity]


def exact_micros(card: RateCard, usage: Usage) -> Decimal:
    """Before rounding, to explain an amount."""
    total = _ZERO
    for _, count, micros_each in terms_of(card, usage):
        total = EXACT.fma(micros_each, count, total)
    return EXACT.multiply(total, card.multiplier)


def amount_micros(card: RateCard, usage: Usage) -> int:
    """The exact amount, rounded half to even. Integers do this several times faster."""
    rates = band_for(card, usage)
    numerators, denominator = card.fractions[card.bands.index(rates)]
    total: int = sum(map(mul, _counts(card, rates, usage), numerators))
    micros, rest = divmod(total, denominator)
    return micros + (2 * rest + micros % 2 > denominator)


def _counts(card: RateCard, rates: Rates, usage: Usage) -> tuple[int, ...]:
    fresh, read, write, output, reasoning, write_1h, searches, _ = usage
    apart = 0 if rates.reasoning is None else min(reasoning, output)
    requests = 1 if card.request_micros else 0
    return fresh, read, write - write_1h, write_1h, output - apart, apart, searches, requests


def _micros(card: RateCard, rates: Rates) -> tuple[Decimal, ...]:
    prompt = (rates.input, rates.cache_read, rates.cache_write, rates.cache_write_1h)
    return (
        *prompt,
        rates.output,
        rates.reasoning or _ZERO,
        card.web_search_micros,
        card.request_micros,
    )
