"""Keeps providers' bills, apart from the books."""

from datetime import date
from decimal import Decimal

from msgspec import Struct
from sqlalchemy import delete, func, select, tuple_

from meterbook.books.prices.providers import Providers
from meterbook.core.errors import BadInput, NotFound
from meterbook.core.money import EXACT, MICROS_PER_UNIT
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.text import check_name
from meterbook.core.times import to_datetime
from meterbook.ingest.sources.bills.bill import Bill
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import bill_lines

_lines = bill_lines.c


class BillItem(Struct):
    """The days of one provider's bill under one name."""

    provider: str
    name: str
    first_day: date
    last_day: date
    days: int
    billed_micros: int


class StoredBill(BillItem):
    """`replaced_micros` is what an earlier bill had for these days, or null if none had them."""

    replaced_micros: int | None


def store_bill(
    db: Database, scope: Scope, org_id: str | None, name: str, bill: Bill
) -> Page[StoredBill]:
    """Each of its days replaces the same day of the same provider and name."""
    org_id, name = scope.administered(org_id), check_name("name", name)
    with db.read() as tx:
        books, providers = read_installation(tx), Providers(tx)
    rate = {"": 1, "USD": books.dollar_rate, books.currency: 1}.get(bill.currency)
    if rate is None:
        raise BadInput(
            f"the bill is in {bill.currency[:8]}, which cannot be converted to {books.currency}"
        )
    half_a_step = Decimal(5).scaleb(-bill.places - 1)
    lines: dict[tuple[str, int, str], list[int]] = {}
    for (provider, day_ms, label), charge in bill.charges.items():
        line = lines.setdefault(
            (providers.named(check_name("provider", provider)), day_ms, label), [0, 0]
        )
        line[0] += round(EXACT.multiply(charge.amount, rate * MICROS_PER_UNIT))
        line[1] += round(charge.rows * half_a_step * rate * MICROS_PER_UNIT) + bool(charge.rows)
    days = {(org_id, provider, name, day_ms) for provider, day_ms, _ in lines}
    with db.write() as tx:
        lock_head(tx)  # so that two copies of a day cannot mix
        of_days = tx.among(list(_lines)[:4], days)
        earlier = select(_lines.provider, func.sum(_lines.amount_micros)).where(of_days)
        replaced = {p: int(micros) for p, micros in tx.rows(earlier.group_by(_lines.provider))}
        tx.execute(delete(bill_lines).where(of_days))
        tx.insert(
            bill_lines, [(org_id, p, name, *rest, *line) for (p, *rest), line in lines.items()]
        )
    items = []
    for provider in sorted({key[0] for key in lines}):
        own = {key[1] for key in lines if key[0] == provider}
        micros = sum(line[0] for key, line in lines.items() if key[0] == provider)
        span = (_day(min(own)), _day(max(own)), len(own))
        items.append(StoredBill(provider, name, *span, micros, replaced.get(provider)))
    return Page(items, None)


def list_bills(db: Database, scope: Scope, org_id: str | None, paging: Paging) -> Page[BillItem]:
    by = (_lines.provider, _lines.name)
    spans = (func.min(_lines.day_ms), func.max(_lines.day_ms), func.count(_lines.day_ms.distinct()))
    listed = select(*by, *spans, func.sum(_lines.amount_micros)).group_by(*by).order_by(*by)
    listed = listed.where(_lines.org_id == scope.viewed(org_id))
    if after := paging.after(tuple[str, str]):
        listed = listed.where(tuple_(*by) > after)
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(listed.limit(paging.limit + 1)), lambda row: row[:2])
    items = [
        BillItem(provider, name, _day(first_ms), _day(last_ms), days, int(micros))
        for provider, name, first_ms, last_ms, days, micros in rows
    ]
    return Page(items, cursor)


def remove_bill(db: Database, scope: Scope, org_id: str | None, provider: str, name: str) -> None:
    own = (_lines.org_id == scope.administered(org_id), _lines.name == check_name("name", name))
    with db.write() as tx:
        of_provider = _lines.provider == Providers(tx).named(check_name("provider", provider))
        if not tx.execute(delete(bill_lines).where(*own, of_provider)):
            raise NotFound("provider: there is no bill of that provider and name")


def _day(day_ms: int) -> date:
    return to_datetime(day_ms).date()
