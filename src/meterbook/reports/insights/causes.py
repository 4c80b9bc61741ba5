"""Splits a change in spend into its causes, so that they add up to it exactly. Pure.

A period's spend is its calls, times each model's share of them, times what one such call costs.
These are changed from the earlier period's to the later one's, one after another, and each step's
difference is that cause's part. A model that is in only one period keeps its cost of a call.
"""

from collections.abc import Mapping
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.measures import Sums


class Causes(Struct):
    calls_micros: int
    mix_micros: int
    size_micros: int
    cache_micros: int
    prices_micros: int
    refunds_micros: int


class _MeanCall(NamedTuple):
    """A model's mean call. A rate is None where there was nothing to charge it on."""

    prompt: Fraction
    output: Fraction
    # What it spends on other units, and on whatever has no tokens.
    other_micros: Fraction
    saved_share: Fraction | None
    prompt_rate: Fraction | None
    output_rate: Fraction | None
    reported_rate: Fraction | None


def causes_of(before: Mapping[str, Sums], after: Mapping[str, Sums]) -> Causes:
    """Both are by model."""
    refunded = [sum(sums.refund_micros for sums in each.values()) for each in (before, after)]
    before, after = (
        {m: gross for m, s in each.items() if _calls(gross := replace(s, refund_micros=0))}
        for each in (before, after)
    )
    # Their tokens include some that have no amount, so only their cost of a call can be compared.
    mixed = {model for each in (before, after) for model, sums in each.items() if sums.unpriced}
    counts = [{model: _calls(sums) for model, sums in each.items()} for each in (before, after)]
    old, new = (
        {m: _flat_call(s) if m in mixed else _mean_call(s) for m, s in each.items()}
        for each in (before, after)
    )
    old, new = new | old, old | new
    totals = [sum(each.values()) for each in counts]
    spent = [sum(sums.amount_micros for sums in each.values()) for each in (before, after)]

    def spend_with(changed: int) -> int:
        """With the later period's calls, and the first few figures of its mean calls."""
        costs = (
            count * _cost(new[model], old[model], changed) for model, count in counts[1].items()
        )
        return round(sum(costs, Fraction()))

    with_calls = round(Fraction(spent[0] * totals[1], totals[0])) if totals[0] else spent[1]
    steps = [spent[0], with_calls, spend_with(0), spend_with(3), spend_with(4), spent[1]]
    parts = [later - earlier for earlier, later in pairwise(steps)]
    # Each amount is rounded to a micro. What that can explain is no cause, and joins the largest.
    largest = max(range(len(parts)), key=lambda n: abs(parts[n]))
    for n, micros in enumerate(parts):
        if n != largest and abs(micros) <= totals[1]:
            parts[n], parts[largest] = 0, parts[largest] + micros
    return Causes(*[*parts, refunded[1] - refunded[0]])


def _calls(sums: Sums) -> int:
    """Those that have an amount. A model that only makes passes of others' has no requests."""
    with_amount = sums.requests - sums.rejected - sums.unmeasured - sums.unpriced
    if with_amount > 0 or not sums.amount_micros:
        return max(0, with_amount)
    return max(1, sums.executions - sums.requests + sums.rejected)


def _flat_call(s: Sums) -> _MeanCall:
    return _MeanCall(Fraction(), Fraction(), Fraction(s.amount_micros, _calls(s)), *[None] * 4)


def _mean_call(s: Sums) -> _MeanCall:
    def per(micros: int, count: int) -> Fraction | None:
        return Fraction(micros, count) if count else None

    calls, prompt = _calls(s), s.total_tokens - s.output_tokens
    paid = s.input_micros + s.cache_read_micros + s.cache_write_micros
    reported = s.amount_micros - paid - s.output_micros - s.unit_micros
    other = s.unit_micros + (0 if s.total_tokens else reported)
    return _MeanCall(
        Fraction(prompt, calls),
        Fraction(s.output_tokens, calls),
        Fraction(other, calls),
        per(s.saved_micros, paid + s.saved_micros),
        per(paid + s.saved_micros, prompt),
        per(s.output_micros, s.output_tokens),
        per(reported, s.total_tokens),
    )


def _cost(new: _MeanCall, old: _MeanCall, changed: int) -> Fraction:
    pairs = [
        (a, b) if n < changed else (b, a) for n, (a, b) in enumerate(zip(new, old, strict=True))
    ]
    prompt, output, other, saved, prompt_rate, output_rate, reported_rate = (
        (fallback or Fraction()) if wanted is None else wanted for wanted, fallback in pairs
    )
    tokens = prompt * prompt_rate * (1 - saved) + output * output_rate
    return tokens + (prompt + output) * reported_rate + other
