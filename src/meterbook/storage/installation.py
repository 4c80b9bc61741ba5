"""What is true of the whole installation. It is stored, so that every node agrees."""

from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import select

from meterbook.core.calendar import Calendar, calendar_for
from meterbook.storage.schema import installation
from meterbook.storage.transaction import Transaction

_SELECT = select(installation)


class Installation(NamedTuple):
    currency: str
    calendar: Calendar
    trusts_unknown_keys: bool
    catalogue_multiplier: Decimal
    catalogue_exchange_rate: Decimal | None
    is_demo: bool

    @property
    def dollar_rate(self) -> Decimal | None:
        """What one dollar is in the books' currency. None until the operator has said."""
        return Decimal(1) if self.currency == "USD" else self.catalogue_exchange_rate


def read_installation(tx: Transaction) -> Installation:
    row = tx.row(_SELECT)
    rate = row.catalogue_exchange_rate
    return Installation(
        row.currency,
        calendar_for(row.timezone),
        row.unknown_keys == "trust",
        Decimal(row.catalogue_multiplier),
        None if rate is None else Decimal(rate),
        row.demo_began_ms is not None,
    )
