"""What is true of the whole installation. It is stored, so that every node agrees."""

from decimal import Decimal
from typing import NamedTuple

import msgspec
from sqlalchemy import select, update

from meterbook.core.calendar import Calendar, calendar_for
from meterbook.storage.schema import installation
from meterbook.storage.transaction import Transaction

_SELECT = select(installation)
_decode_multipliers = msgspec.json.Decoder(dict[str, Decimal]).decode


class Installation(NamedTuple):
    currency: str
    calendar: Calendar
    trusts_unknown_keys: bool
    catalogue_multiplier: Decimal
    catalogue_exchange_rate: Decimal | None
    is_demo: bool
    # The operator's multiplier on the catalogue's prices, by the catalogue's id of a provider.
    provider_multipliers: dict[str, Decimal]
    # Names the stored catalogue. It is empty while only the bundled one is in use.
    catalogue_sha256: str

    @property
    def dollar_rate(self) -> Decimal | None:
        """What one dollar is in the books' currency. None until the operator has said."""
        return Decimal(1) if self.currency == "USD" else self.catalogue_exchange_rate


def read_installation(tx: Transaction) -> Installation:
    row = tx.row(_SELECT)
    rate = row.catalogue_exchange_rate
    return Installation(
        currency=row.currency,
        calendar=calendar_for(row.timezone),
        trusts_unknown_keys=row.unknown_keys == "trust",
        catalogue_multiplier=Decimal(row.catalogue_multiplier),
        catalogue_exchange_rate=None if rate is None else Decimal(rate),
        is_demo=row.demo_began_ms is not None,
        provider_multipliers=_decode_multipliers(row.provider_multipliers_json or "{}"),
        catalogue_sha256=row.catalogue_sha256,
    )


def note_new_policy(tx: Transaction) -> None:
    """Have the proxies fetch their keys and budgets again. Such changes then go one at a time."""
    tx.execute(update(installation).values(policy_no=installation.c.policy_no + 1))
