"""Rates, and the one piece of arithmetic that turns usage into an amount."""

from decimal import ROUND_HALF_EVEN, Decimal

from msgspec import Struct

from meterbook.digests import digest64
from meterbook.events.usage import Usage
from meterbook.money import EXACT

_ZERO = Decimal(0)


class Rates(Struct, frozen=True, omit_defaults=True):
    """Per million tokens, which is also micros per token."""

    above_input_tokens: int
    input: Decimal
    cache_read: Decimal
    cache_write: Decimal
    cache_write_1h: Decimal
    output: Decimal
    reasoning: Decimal | None = None


class RateCard(Struct, frozen=True, omit_defaults=True):
    """All that is needed to price any revision of an execution. Stored, and never changed."""

    version: str
    bands: tuple[Rates, ...]
    multiplier: Decimal
    web_search_micros: Decimal = _ZERO
    request_micros: Decimal = _ZERO


# A card and its stored id.
Priced = tuple[int, RateCard]
# What is charged for, how many of it, and the micros for each.
Term = tuple[str, int, Decimal]


def with_id(card: RateCard) -> Priced:
    return digest64(card) or 1, card


def band_for(card: RateCard, usage: Usage) -> Rates:
    """Once the whole prompt is above a band's threshold, every token has that band's rate."""
    for band in card.bands[:0:-1]:
        if usage.prompt_tokens > band.above_input_tokens:
            return band
    return card.bands[0]


def terms_of(card: RateCard, usage: Usage) -> list[Term]:
    rates = band_for(card, usage)
    apart = 0 if rates.reasoning is None else min(usage.reasoning_tokens, usage.output_tokens)
    terms = (
        ("input", usage.input_tokens, rates.input),
        ("cache_read", usage.cache_read_tokens, rates.cache_read),
        ("cache_write", usage.cache_write_tokens - usage.cache_write_1h_tokens, rates.cache_write),
        ("cache_write_1h", usage.cache_write_1h_tokens, rates.cache_write_1h),
        ("output", usage.output_tokens - apart, rates.output),
        ("reasoning", apart, rates.reasoning or _ZERO),
        ("web_search", usage.web_searches, card.web_search_micros),
        ("request", 1 if card.request_micros else 0, card.request_micros),
    )
    return [term for term in terms if term[1]]


def exact_micros(card: RateCard, usage: Usage) -> Decimal:
    total = _ZERO
    for _, count, micros_each in terms_of(card, usage):
        total = EXACT.fma(micros_each, count, total)
    return EXACT.multiply(total, card.multiplier)


def amount_micros(card: RateCard, usage: Usage) -> int:
    return int(exact_micros(card, usage).to_integral_value(ROUND_HALF_EVEN))
