"""Rounds and splits by largest remainder, so that parts still add up to their whole. Pure."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

Key = tuple[str, ...]
_MICROS_PER_CENT = 10_000


def to_cents(micros: int) -> int:
    """Rounds half to even."""
    return round(micros, -4) // _MICROS_PER_CENT


def apportion(cents: int, parts_micros: Sequence[int]) -> list[int]:
    """Round each part down, and give the cents that are left over to the largest remainders."""
    return _rounded(cents, parts_micros, _MICROS_PER_CENT)


def in_proportion(whole: int, weights: Sequence[int]) -> list[int]:
    return _rounded(whole, [whole * weight for weight in weights], sum(weights))


def _rounded(whole: int, numerators: Sequence[int], divisor: int) -> list[int]:
    shares = [each // divisor for each in numerators]
    by_remainder = sorted(range(len(shares)), key=lambda n: -(numerators[n] % divisor))
    for place in by_remainder[: whole - sum(shares)]:
        shares[place] += 1
    return shares


def by_levels(
    whole: int,
    parts: Mapping[Key, int],
    split: Callable[[int, Sequence[int]], list[int]],
    level: int = 0,
) -> dict[Key, int]:
    """Split among the keys' first values, then each share among the second values, and so on.

    So a party's share does not depend on what it is then broken down by.
    """
    if len(parts) <= 1:
        return dict.fromkeys(parts, whole)
    groups = [dict(own) for _, own in groupby(sorted(parts.items()), lambda part: part[0][level])]
    found: dict[Key, int] = {}
    for own, share in zip(groups, split(whole, [sum(g.values()) for g in groups]), strict=True):
        found |= by_levels(share, own, split, level + 1)
    return found
