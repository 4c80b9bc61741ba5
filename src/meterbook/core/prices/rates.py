"""Rates, and the one piece of arithmetic that turns usage into an amount."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from math import lcm
from typing import NamedTuple

from msgspec import Struct, structs

from meterbook.core import units
from meterbook.core.digests import digest64
from meterbook.core.doubts import doubt
from meterbook.core.events.usage import Usage
from meterbook.core.money import EXACT, MICROS_PER_UNIT
from meterbook.core.units import Quantity, Registry

# For each count that plain usage has, the rates that can price it, best first.
_PLAIN = (
    (units.INPUT,),
    (units.CACHE_READ, units.INPUT),
    (units.CACHE_WRITE, units.INPUT),
    (units.CACHE_WRITE_1H, units.CACHE_WRITE, units.INPUT),
    (units.OUTPUT,),
    (units.REASONING, units.OUTPUT),
    (units.REQUESTS,),
)


class Rate(NamedTuple):
    """`price` is in the books' currency, for `per` of a unit."""

    price: Decimal
    per: int = units.MILLION

    @property
    def micros_each(self) -> Fraction:
        return Fraction(self.price) * MICROS_PER_UNIT / self.per


class Band(Struct, frozen=True):
    """Once the whole prompt is above a band's threshold, all of the call has that band's rates."""

    above_input_tokens: int
    rates: dict[str, Rate]


class RateCard(Struct, frozen=True, omit_defaults=True, dict=True):
    """All that is needed to price any revision of an execution. Stored, and never changed."""

    version: str
    bands: tuple[Band, ...]
    multiplier: Decimal
    # What has scaled the rates, such as a region. They already include these.
    factors: dict[str, Decimal] = {}
    # The least that is charged of a unit, if any of it is used.
    minimums: dict[str, int] = {}
    # Why these may not be the rates that the provider charges.
    doubts: tuple[str, ...] = ()

    @cached_property
    def plain_fractions(self) -> list[tuple[list[int], int]]:
        """For each band, the micros of each of `_PLAIN` after the multiplier, as numerators over
        one denominator. It is empty if the card has no rate for tokens."""
        found = []
        for band in self.bands if any(map(units.is_tokens, self.bands[0].rates)) else ():
            best = (
                next((band.rates[n] for n in names if n in band.rates), None) for names in _PLAIN
            )
            exact = [r.micros_each * Fraction(self.multiplier) if r else Fraction() for r in best]
            common = lcm(*(each.denominator for each in exact))
            found.append(([int(each * common) for each in exact], common))
        return found

    def times(self, markup: str) -> "RateCard":
        """The rates that an account is charged."""
        if markup and markup not in self._marked_up:
            multiplier = EXACT.multiply(self.multiplier, Decimal(markup))
            self._marked_up[markup] = structs.replace(self, multiplier=multiplier)
        return self._marked_up[markup] if markup else self

    @cached_property
    def _marked_up(self) -> dict[str, "RateCard"]:
        return {}

    def prices_as(self, other: "RateCard") -> bool:
        return structs.replace(self, version=other.version) == other


class Priced(NamedTuple):
    card_id: int
    card: RateCard


class Term(NamedTuple):
    name: str
    quantity: Quantity
    rate: Rate

    @property
    def micros(self) -> Fraction:
        return Fraction(self.quantity) * self.rate.micros_each


class Sum(NamedTuple):
    """The working behind an amount."""

    band: Band
    terms: list[Term]
    exact_micros: Fraction
    doubts: tuple[str, ...]


class Cost(Struct, frozen=True, gc=False):
    micros: int
    doubts: tuple[str, ...]


def with_id(card: RateCard) -> Priced:
    return Priced(digest64(card) or 1, card)


def cost_of(card: RateCard, usage: Usage, registry: Callable[[], Registry]) -> Cost | None:
    """The exact amount, rounded half to even. None if tokens were used and nothing has a rate."""
    if card.plain_fractions and not (usage.units or usage.web_searches or usage.summed_calls):
        return Cost(_plain_micros(card, usage), card.doubts)
    working = work_out(card, usage, registry())
    if usage.total_tokens and not (working.terms or card.plain_fractions):
        return None
    return Cost(round(working.exact_micros), working.doubts)


def work_out(card: RateCard, usage: Usage, registry: Registry) -> Sum:
    band, quantities = card.bands[band_no(card, usage)], quantities_of(usage)
    parts = units.split(_at_least(quantities, card.minimums), band.rates, registry)
    unrated = [name for name in parts.unrated if name != units.REQUESTS]
    terms = [Term(n, parts.rated[n], rate) for n, rate in band.rates.items() if n in parts.rated]
    doubts = [*card.doubts, *(doubt("unit_without_rate", name) for name in unrated)]
    if parts.is_cut or any(n in units.BUCKETS[:4] and q > quantities[n] for n, q in usage.units):
        doubts.append(doubt("malformed_units"))
    is_band_unknown = usage.summed_calls and not usage.prompt_tokens_each
    if is_band_unknown and any(usage.prompt_tokens > b.above_input_tokens for b in card.bands[1:]):
        doubts.append(doubt("unknown_band"))
    total = sum((term.micros for term in terms), Fraction())
    return Sum(band, terms, total * Fraction(card.multiplier), tuple(doubts))


def quantities_of(usage: Usage) -> dict[str, Quantity]:
    """All of an execution's usage, under the catalogue's names."""
    given = dict(usage.units)

    def larger(name: str, counted: int) -> Quantity:
        return max(counted, given.get(name, 0))

    return given | {
        units.INPUT: usage.prompt_tokens,
        units.OUTPUT: usage.output_tokens,
        units.CACHE_READ: usage.cache_read_tokens,
        units.CACHE_WRITE: usage.cache_write_tokens,
        units.CACHE_WRITE_1H: larger(units.CACHE_WRITE_1H, usage.cache_write_1h_tokens),
        units.REASONING: larger(units.REASONING, min(usage.reasoning_tokens, usage.output_tokens)),
        units.WEB_SEARCHES: larger(units.WEB_SEARCHES, usage.web_searches),
        units.REQUESTS: usage.summed_calls or 1,
    }


def _at_least(quantities: dict[str, Quantity], minimums: Mapping[str, int]) -> dict[str, Quantity]:
    return {n: max(q, minimums.get(n, 0)) if q else q for n, q in quantities.items()}


def band_no(card: RateCard, usage: Usage) -> int:
    if not (number := len(card.bands) - 1):
        return 0
    prompt_tokens = usage.prompt_tokens_each if usage.summed_calls else usage.prompt_tokens
    while number and prompt_tokens <= card.bands[number].above_input_tokens:
        number -= 1
    return number


def _plain_micros(card: RateCard, usage: Usage) -> int:
    """What `work_out` gives for a call that has only tokens, as most do, but many times faster."""
    rates, denominator = card.plain_fractions[band_no(card, usage)]
    return half_even(sum(plain_weights(rates, usage)) + rates[6], denominator)


def half_even(numerator: int, denominator: int) -> int:
    whole, rest = divmod(numerator, denominator)
    return whole + (2 * rest + whole % 2 > denominator)


def plain_weights(rates: Sequence[int], usage: Usage) -> list[int]:
    """What input, cache reads, cache writes and output come to, at a band's `plain_fractions`."""
    fresh, read, write, output, reasoning, write_1h = usage[:6]
    reasoning = reasoning if reasoning < output else output
    return [
        fresh * rates[0],
        read * rates[1],
        (write - write_1h) * rates[2] + write_1h * rates[3],
        (output - reasoning) * rates[4] + reasoning * rates[5],
    ]
