"""Sums as a caller sees them. What a role may not see is left out, never shown as zero."""

from collections.abc import Callable, Iterable
from operator import attrgetter, itemgetter
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from meterbook.core.dimensions import OUTCOMES
from meterbook.core.measures import MEASURES, MONEY_MEASURES, Sums
from meterbook.core.scope import Scope
from meterbook.storage.log.scan import Basis

Figure = int | UnsetType
# A share from 0 to 1; null where there is nothing to divide by.
Rate = float | None

TOKEN_BUCKETS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
TOKENS = (*TOKEN_BUCKETS, "reasoning_tokens", "total_tokens")
_MONEY = ("amount_micros", *MONEY_MEASURES)
_REQUESTS = ("requests", *OUTCOMES)
_DETAIL = (
    "executions",
    "measured",
    "partial",
    "unmeasured",
    "inconsistent",
    "unpriced",
    "approximate",
)


class Measures(Struct):
    amount_micros: int
    charge_micros: int
    late_settlement_micros: int
    correction_micros: int
    refund_micros: int
    # What the providers charge, and the amount less that.
    cost_micros: Figure = UNSET
    margin_micros: Figure = UNSET
    requests: Figure = UNSET
    success: Figure = UNSET
    failed: Figure = UNSET
    canceled: Figure = UNSET
    rejected: Figure = UNSET
    executions: Figure = UNSET
    measured: Figure = UNSET
    partial: Figure = UNSET
    unmeasured: Figure = UNSET
    inconsistent: Figure = UNSET
    unpriced: Figure = UNSET
    approximate: Figure = UNSET
    pending: Figure = UNSET
    input_tokens: Figure = UNSET
    cache_read_tokens: Figure = UNSET
    cache_write_tokens: Figure = UNSET
    output_tokens: Figure = UNSET
    reasoning_tokens: Figure = UNSET
    total_tokens: Figure = UNSET
    # The part of the amount that is no money. It is given only where it is asked for.
    subscription_micros: Figure = UNSET
    # The same of the margin, in books that have had a markup.
    subscription_margin_micros: Figure = UNSET


def shown(scope: Scope, basis: Basis) -> dict[str, str]:
    """Each figure that the caller is given, and the sum that it comes from."""
    figures = {name: name for name in _MONEY}
    if scope.sees_cost:
        figures |= {"cost_micros": "cost_micros", "margin_micros": "markup_micros"}
    if basis == "booked":
        return figures
    if scope.role == "user":
        figures |= {name: f"user_{name}" for name in (*_REQUESTS, "pending")}
    else:
        figures |= {name: name for name in (*_REQUESTS, *_DETAIL)}
    return figures | {name: name for name in TOKENS if scope.sees_tokens}


def measures_of(figures: dict[str, str]) -> Callable[[Sums], tuple[Any, ...]]:
    """Make a function that gives the fields of `Measures` in order, with only these figures."""
    names, read = list(figures), attrgetter(*figures.values())
    spread = itemgetter(*(names.index(n) if n in names else -1 for n in Measures.__struct_fields__))
    return lambda sums: spread((*read(sums), UNSET))


def total_of(parts: Iterable[Sums]) -> Sums:
    columns = zip(*(structs.astuple(part)[: len(MEASURES)] for part in parts), strict=True)
    return Sums(*map(sum, columns))


def ratio(part: int, whole: int) -> Rate:
    return part / whole if whole > 0 else None


def cache_hit_rate(sums: Sums) -> Rate:
    """The share of all prompt tokens that were read from the cache."""
    return ratio(sums.cache_read_tokens, sums.total_tokens - sums.output_tokens)
