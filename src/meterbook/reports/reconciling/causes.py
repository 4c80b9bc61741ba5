"""Names the likely cause of each difference between a bill and the books. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

from meterbook.reports.reconciling.booked import Booked

Cause = Literal[
    "match",
    "rounding",
    "discount",
    "surcharge",
    "fee",
    "unpriced",
    "approximate",
    "unmeasured",
    "not_metered",
    "not_billed",
    "billed_apart",
]
# These need no explaining.
EXPLAINED = ("match", "rounding")

# How far a row may be from a steady ratio, as a share of its amount, beside the bill's rounding.
_STEADY = Fraction(1, 500)


@dataclass
class Pair:
    """One day of one model, in the bill and in the books."""

    day_ms: int
    model: str
    is_fee: bool = False
    billed_micros: int = 0
    rounding_micros: int = 0
    booked: Booked = field(default_factory=Booked)
    # Calls in a tier that the provider's bills can leave out. They are not yet in `booked`.
    apart: Booked = field(default_factory=Booked)

    @property
    def difference(self) -> int:
        return self.billed_micros - self.booked.micros

    @property
    def slack(self) -> int:
        """The books round too, by up to half a micro for each execution."""
        return self.rounding_micros + (self.booked.executions + 1) // 2

    def fits(self, ratio: Fraction) -> bool:
        expected = self.booked.micros * ratio
        return abs(self.billed_micros - expected) <= self.slack + expected * _STEADY


def place_tiers(pairs: Sequence[Pair]) -> None:
    """Move a pair's calls from `apart` to `booked` only if the bill then agrees."""
    for pair in pairs:
        whole = replace(pair, booked=pair.booked.plus(pair.apart))
        if not pair.apart.micros or abs(whole.difference) <= whole.slack:
            pair.booked, pair.apart = whole.booked, Booked()


def steady_ratio(pairs: Sequence[Pair]) -> Fraction | None:
    """The ratio of billed to booked that most rows share, if it is not 1."""
    both = [p for p in pairs if min(p.billed_micros, p.booked.micros) > 0 and not p.booked.unpriced]
    telling = [pair for pair in both if pair.booked.micros > 10 * pair.slack]
    if not telling:
        return None
    ratios = sorted(Fraction(pair.billed_micros, pair.booked.micros) for pair in telling)
    sharing = [pair for pair in telling if pair.fits(ratios[len(ratios) // 2])]
    if len(sharing) < 2 or 2 * len(sharing) <= len(telling):
        return None
    ratio = Fraction(sum(p.billed_micros for p in sharing), sum(p.booked.micros for p in sharing))
    return ratio if abs(ratio - 1) > _STEADY else None


def causes_of(pairs: Sequence[Pair], ratio: Fraction | None) -> list[Cause]:
    gaps, slacks = Counter[int](), Counter[int]()
    for pair in pairs:
        gaps[pair.day_ms] += pair.difference
        slacks[pair.day_ms] += pair.slack
    # The books have a search's fee in its call's amount, and a bill has it on a line of its own.
    even = {p.day_ms for p in pairs if p.is_fee and abs(gaps[p.day_ms]) <= slacks[p.day_ms]}
    return [_cause(pair, ratio, pair.day_ms in even) for pair in pairs]


def _cause(pair: Pair, ratio: Fraction | None, are_fees_booked: bool) -> Cause:
    booked, is_short = pair.booked, pair.difference > 0
    if abs(pair.difference) <= pair.slack:
        return "rounding" if pair.difference else "match"
    if are_fees_booked and (pair.is_fee or not is_short):
        return "match"
    if pair.is_fee:
        return "fee"
    if is_short and booked.unpriced:
        return "unpriced"
    if ratio and pair.fits(ratio):
        return "discount" if ratio < 1 else "surcharge"
    if booked.approximate:
        return "approximate"
    if is_short or (ratio and pair.billed_micros > booked.micros * ratio):
        return "unmeasured" if booked.unmeasured or booked.partial else "not_metered"
    return "not_billed"
