"""Rounds parts to cents so that they still add up to their rounded total. Pure."""

from collections.abc import Sequence

_MICROS_PER_CENT = 10_000


def to_cents(micros: int) -> int:
    """Rounds half to even."""
    return round(micros, -4) // _MICROS_PER_CENT


def apportion(cents: int, parts_micros: Sequence[int]) -> list[int]:
    """Round each part down, and give the cents that are left over to the largest remainders."""
    shares = [micros // _MICROS_PER_CENT for micros in parts_micros]
    by_remainder = sorted(range(len(shares)), key=lambda n: -(parts_micros[n] % _MICROS_PER_CENT))
    for place in by_remainder[: cents - sum(shares)]:
        shares[place] += 1
    return shares
