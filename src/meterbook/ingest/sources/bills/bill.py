"""A bill, added up by UTC day and by whatever it calls a model."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from meterbook.core.errors import BadInput
from meterbook.core.money import EXACT
from meterbook.core.text import clean_name
from meterbook.core.times import DAY_MS

LINES_MAX = 200_000
_AMOUNT_MAX = 10**9
_PLACES = Decimal("1e-18")


class Place(NamedTuple):
    provider: str
    day_ms: int
    label: str


class Charge(NamedTuple):
    amount: Decimal = Decimal(0)
    # How many of the bill's own rows it adds up. Each may have been rounded.
    rows: int = 0


@dataclass
class Bill:
    charges: dict[Place, Charge] = field(default_factory=dict)
    # Empty if the bill does not say, and so is in the books' currency.
    currency: str = ""
    # The most decimal places that an amount has. Bills are never rounded to more than a cent.
    places: int = 2
    # How many rows were left out for each service that is not AI.
    other_services: Counter[str] = field(default_factory=Counter)

    def add(
        self,
        provider: str,
        at_ms: int,
        label: str,
        amount: Decimal | None,
        currency: str = "",
        rows: int = 1,
    ) -> None:
        """With no amount, this only notes that the bill covers the day."""
        place = Place(provider, at_ms - at_ms % DAY_MS, clean_name(label) if amount else "")
        charge = self.charges.setdefault(place, Charge())
        if len(self.charges) > LINES_MAX:
            raise BadInput(f"a bill has at most {LINES_MAX:,} days and models; split it")
        if not amount:
            return
        if not amount.is_finite() or abs(amount) > _AMOUNT_MAX:
            raise BadInput(f"an amount must be a number up to {_AMOUNT_MAX:,}")
        self.currency = self.currency or currency.upper()
        if currency and currency.upper() != self.currency:
            raise BadInput(
                f"the bill has amounts in both {self.currency} and {currency[:8].upper()}"
            )
        self.places = max(self.places, min(18, -int(amount.as_tuple().exponent)))
        exact = EXACT.add(charge.amount, EXACT.quantize(amount, _PLACES))
        self.charges[place] = Charge(exact, charge.rows + rows)


def model_in_line_item(line_item: str) -> str:
    """OpenAI writes `gpt-5-mini-2025-08-07, cached input`, perhaps after `batch api | `."""
    return line_item.rpartition("|")[2].partition(",")[0].strip()
