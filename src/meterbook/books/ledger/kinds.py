"""Splits an execution's net spend by what it paid for, so that the parts add up exactly. Pure."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from math import lcm

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from meterbook.core import units
from meterbook.core.events.usage import Usage
from meterbook.core.execution import Execution
from meterbook.core.prices.rates import RateCard, band_no, half_even, plain_weights, work_out
from meterbook.core.units import Registry

_PLACES = {units.INPUT: 0, units.CACHE_READ: 1, units.CACHE_WRITE: 2, units.CACHE_WRITE_1H: 2}
_PLACES |= {units.OUTPUT: 3, units.REASONING: 3}
_BUCKETS = 4


class Split(Struct, gc=False):
    # For input, cache reads, cache writes and output.
    tokens: list[int]
    units: Mapping[str, int]
    saved_micros: int


class _Weights(Struct, array_like=True, gc=False):
    """In any one scale: the four buckets, and then the `units` that are named."""

    weights: list[int]
    units: list[str]
    saved_micros: int


_decode = msgspec.json.Decoder(_Weights).decode


def kinds_json_of(card: RateCard, usage: Usage, registry: Registry) -> str:
    """How units overlap is the catalogue's to say, and that can change. So this is stored."""
    working, tokens, others = (
        work_out(card, usage, registry),
        [Fraction()] * _BUCKETS,
        Counter[str](),
    )
    plain, saved = working.band.rates.get(units.INPUT), Fraction()
    common = lcm(*(term.micros.denominator for term in working.terms))
    for term in working.terms:
        if (place := _PLACES.get(term.name)) is None:
            others[term.name] += int(term.micros * common)
        else:
            tokens[place] += term.micros * common
        if plain and place in (1, 2):
            saved += Fraction(term.quantity) * plain.micros_each - term.micros
    weights = [*map(int, tokens), *others.values()]
    stored = _Weights(weights, list(others), round(saved * Fraction(card.multiplier)))
    return msgspec.json.encode(stored).decode()


def split_of(execution: Execution, cards: Mapping[int, RateCard]) -> Split | None:
    """None if rates did not price it, or if it is in no total."""
    e = execution
    if e.priced_by != "rates" or e.exclusion:
        return None
    return split(cards[e.card_id].times(e.markup), e.usage, e.net_micros, e.kinds_json)


def split(card: RateCard, usage: Usage, net_micros: int, kinds_json: str = "") -> Split:
    weights, names, saved = astuple(_decode(kinds_json) if kinds_json else _weights_of(card, usage))
    parts = _shares(weights, net_micros)
    return Split(
        parts[:_BUCKETS], dict(zip(names, parts[_BUCKETS:], strict=True)) if names else {}, saved
    )


def plain_split(card: RateCard, usage: Usage) -> tuple[int, ...] | None:
    """For a call that has only tokens: its amount, the four buckets' parts, and what caching saved.

    None if the card has no rate for tokens, or has a fee for each request.
    """
    if not card.plain_fractions:
        return None
    rates, scale = card.plain_fractions[band_no(card, usage)]
    if rates[6]:
        return None
    weights = plain_weights(rates, usage)
    micros = half_even(sum(weights), scale)
    return micros, *_shares(weights, micros), _saved(rates, scale, weights, usage)


def _shares(weights: list[int], micros: int) -> list[int]:
    whole = sum(weights) or 1
    parts = [(2 * weight * micros + whole) // (2 * whole) for weight in weights]
    if rest := micros - sum(parts):
        parts[parts.index(max(parts))] += rest
    return parts


def _saved(rates: list[int], scale: int, weights: list[int], usage: Usage) -> int:
    as_input = (usage.cache_read_tokens + usage.cache_write_tokens) * rates[0]
    return (2 * (as_input - weights[1] - weights[2]) + scale) // (2 * scale)


def _weights_of(card: RateCard, usage: Usage) -> _Weights:
    number = band_no(card, usage)
    rates, scale = card.plain_fractions[number] if card.plain_fractions else ([0] * 7, 1)
    weights, searches = plain_weights(rates, usage), usage.web_searches
    saved = _saved(rates, scale, weights, usage)
    if not (searches or rates[6] or not card.plain_fractions):
        return _Weights(weights, [], saved)
    used, known = (
        {units.WEB_SEARCHES: searches, units.REQUESTS: usage.summed_calls or 1},
        card.bands[number].rates,
    )
    fees = {
        name: count * known[name].micros_each * Fraction(card.multiplier) * scale
        for name, count in used.items()
        if count and name in known
    }
    common = lcm(*(fee.denominator for fee in fees.values()))
    return _Weights(
        [int(each * common) for each in (*map(Fraction, weights), *fees.values())],
        list(fees),
        saved,
    )
