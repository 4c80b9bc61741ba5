"""What can be billed, and how quantities that overlap are split so that each is priced once.

The units and their overlaps are the price catalogue's. A unit is described by a set of traits,
such as being input, or audio. It is a part of every unit that has only some of its traits.
"""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

Quantity = int | Decimal
Units = tuple[tuple[str, Quantity], ...]
Traits = frozenset[tuple[str, str]]

MILLION = 1_000_000
INPUT, OUTPUT = "input_tokens", "output_tokens"
CACHE_READ, CACHE_WRITE = "cache_read_tokens", "cache_write_tokens"
CACHE_WRITE_1H, REASONING = "cache_write_1h_tokens", "output_reasoning_tokens"
WEB_SEARCHES, REQUESTS = "web_searches", "requests"
# An event has fields of its own for these. Unlike in an event, the input includes the cache.
BUCKETS = (INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H, REASONING)

UNIT_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_UNITS_MAX = 64
_QUANTITY_MAX = 10**12
_PLACES = Decimal("1e-12")
_TOKENS = ("family", "tokens")

# Each unit's traits, by its name.
Registry = Mapping[str, Traits]


class Split(NamedTuple):
    # How much is charged at each rate.
    rated: dict[str, Quantity]
    # The units that are not tokens, and of which some quantity has no rate.
    unrated: list[str]
    # Whether the parts of some unit added up to more than the unit, and had to be cut.
    is_cut: bool


def split(quantities: Mapping[str, Quantity], rates: Collection[str], registry: Registry) -> Split:
    """Give each quantity to the most specific of the units that have a rate."""
    # A name that the registry lacks is the operator's own, and overlaps nothing.
    traits = {n: registry.get(n) or frozenset([("name", n)]) for n in (*quantities, *rates)}

    def rates_for(name: str) -> list[str]:
        """Its most specific rates, the best last. There are two for audio that is also cached."""
        above = [rate for rate in rates if traits[rate] <= traits[name]]
        nearest = [a for a in above if not any(traits[a] < traits[b] for b in above)]
        return sorted(nearest, key=lambda rate: (len(traits[rate]), rate in BUCKETS, rate))

    def whole(name: str) -> Quantity:
        """A unit that was not reported is taken to be the sum of its parts that were."""
        if name in quantities:
            return quantities[name]
        parts = [part for part in quantities if traits[name] < traits[part]]
        return sum(quantities[p] for p in parts if not any(traits[o] < traits[p] for o in parts))

    # A token unit with just one rate above it is priced as a part of that one.
    apart = [n for n in quantities if _TOKENS not in traits[n] or len(rates_for(n)) > 1]
    left = {name: whole(name) for name in {*rates, *apart, INPUT, OUTPUT} & traits.keys()}
    result = Split({}, [], is_cut=False)
    for name in sorted(left, key=lambda name: (-len(traits[name]), name not in BUCKETS, name)):
        containers = [other for other in left if traits[other] <= traits[name]]
        wanted, own = left[name], min(left[other] for other in containers)
        for other in containers:
            left[other] -= own
        if own < wanted:
            result = result._replace(is_cut=True)
        if own and (found := rates_for(name)):
            result.rated[found[-1]] = result.rated.get(found[-1], 0) + own
        elif own and _TOKENS not in traits[name]:
            result.unrated.append(name)
    return result


def is_tokens(name: str) -> bool:
    return name.endswith("_tokens")


def read_units(given: object) -> Units | None:
    """In order of name, and without the zeros. None if any is malformed."""
    if not isinstance(given, dict) or len(given) > _UNITS_MAX:
        return None
    found = []
    for name, value in sorted(given.items()):
        quantity = 0 if value is None else _quantity(value)
        is_whole = isinstance(quantity, int)
        if quantity is None or not UNIT_NAME.fullmatch(name) or (is_tokens(name) and not is_whole):
            return None
        if quantity:
            found.append((name, quantity))
    return tuple(found)


def _quantity(value: object) -> Quantity | None:
    if type(value) is int:
        return value if 0 <= value <= _QUANTITY_MAX else None
    # Our own JSON writes a Decimal as text. A float's shortest spelling is what its sender wrote.
    try:
        number = Decimal(str(value)[:64]) if isinstance(value, str | float | Decimal) else None
        if number is None or not 0 <= number <= _QUANTITY_MAX:
            return None
    except InvalidOperation:
        return None
    number = number.quantize(_PLACES)
    return int(number) if number == int(number) else Decimal(format(number.normalize(), "f"))
