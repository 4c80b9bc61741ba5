"""Exact arithmetic. Amounts are integer micros; rates and reported amounts are Decimals."""

from decimal import ROUND_HALF_EVEN, Context, Decimal

from meterbook.core.errors import BadInput

MICROS_PER_UNIT = 1_000_000
AMOUNT_MICROS_MAX = 10**15
# Wide enough that no product of a bounded count and a bounded rate is rounded.
EXACT = Context(prec=200)

_MICRO = Decimal("0.000001")


def to_micros(amount: Decimal) -> int:
    """Round a whole-currency amount once, half to even."""
    return int(amount.quantize(_MICRO, ROUND_HALF_EVEN, EXACT).scaleb(6, EXACT))


def from_micros(amount_micros: int) -> Decimal:
    return Decimal(amount_micros).scaleb(-6, EXACT)


def check_decimal(field: str, value: Decimal, at_most: int, places: int | None = None) -> None:
    if not value.is_finite() or not 0 <= value <= at_most:
        raise BadInput(f"{field}: must be a decimal from 0 to {at_most:,}")
    if places is not None and value != value.quantize(Decimal(1).scaleb(-places), context=EXACT):
        raise BadInput(f"{field}: has more than {places} decimal places")


def plain(value: Decimal) -> Decimal:
    """The same number with no exponent and no trailing zeros."""
    return Decimal(format(value.normalize(EXACT) or Decimal(0), "f"))


def in_words(micros: int, currency: str) -> str:
    """For a sentence: with cents, and with more places only if the amount has them."""
    whole, _, fraction = f"{from_micros(micros):,f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2} {currency}"
