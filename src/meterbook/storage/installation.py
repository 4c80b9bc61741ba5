"""What is true of the whole installation. It is stored, so that every node agrees."""

import secrets
from decimal import Decimal
from typing import NamedTuple

import msgspec
from sqlalchemy import select, update

from meterbook.core.calendar import Calendar, calendar_for
from meterbook.storage.schema import installation, log_head, projector_tasks
from meterbook.storage.transaction import Row, Transaction

_SELECT = select(installation)
_decode_multipliers = msgspec.json.Decoder(dict[str, Decimal]).decode


class Installation(NamedTuple):
    currency: str
    calendar: Calendar
    trusts_unknown_keys: bool
    catalogue_multiplier: Decimal
    catalogue_exchange_rate: Decimal | None
    demo_began_ms: int | None
    # The operator's multiplier on the catalogue's prices, by the catalogue's id of a provider.
    provider_multipliers: dict[str, Decimal]
    # Names the stored catalogue. It is empty while only the bundled one is in use.
    catalogue_sha256: str
    books_id: str
    # Where the server keeps its Parquet files.
    segment_folder: str
    has_deleted_events: bool

    @property
    def is_demo(self) -> bool:
        return self.demo_began_ms is not None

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
        demo_began_ms=row.demo_began_ms,
        provider_multipliers=_decode_multipliers(row.provider_multipliers_json or "{}"),
        catalogue_sha256=row.catalogue_sha256,
        books_id=row.books_id,
        segment_folder=row.segment_folder,
        has_deleted_events=row.deleted_events > 0,
    )


def has_begun(tx: Transaction) -> bool:
    return tx.row(_SELECT) is not None


def begin_books(tx: Transaction, currency: str, timezone: str) -> None:
    """If another process has been first, its currency and zone stand."""
    terms = {"unknown_keys": "trust", "catalogue_multiplier": "1", "currency": currency}
    tx.insert_once(installation, id=1, books_id=secrets.token_hex(16), timezone=timezone, **terms)
    tx.insert_once(log_head, id=1)
    tx.insert_once(projector_tasks, task_name="default")


def change_installation(tx: Transaction, **columns: object) -> None:
    tx.execute(update(installation).values(columns))


def add_to_count(tx: Transaction, column: str, count: int = 1) -> None:
    tx.execute(update(installation).values({column: installation.c[column] + count}))


def terms_for_proxies(tx: Transaction) -> Row:
    """These differ whenever something here has changed that a proxy goes by."""
    own = (column for column in installation.c if column.name not in ("probes", "deleted_events"))
    return tuple(tx.row(select(*own)))


def note_new_policy(tx: Transaction) -> None:
    """Have the proxies fetch their keys and budgets again. Such changes then go one at a time."""
    add_to_count(tx, "policy_no")
