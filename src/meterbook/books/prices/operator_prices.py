"""Stores and lists the operator's own dated prices, and reads them from a TOML file."""

import tomllib
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import func, select

from meterbook.core.converting import check_struct
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.paging import Page, Paging
from meterbook.core.prices.own_price import Price, check_price, decode_price
from meterbook.core.scope import Scope
from meterbook.core.text import NAME_LENGTH_MAX
from meterbook.core.times import to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import prices
from meterbook.storage.transaction import Transaction


class PriceList(Struct, forbid_unknown_fields=True):
    prices: Annotated[list[Price], Meta(min_length=1, max_length=5_000)]


class PricesAdded(Struct):
    added: int
    unchanged: int


class PriceItem(Price, kw_only=True):
    id: int
    created_at: datetime


def add_prices(db: Database, scope: Scope, given: Sequence[Price], now_ms: int) -> PricesAdded:
    """All or none. A price equal to the one already in its place is not added again."""
    scope.require()
    with db.write() as tx:
        # Under the log's lock, a price falls wholly before or after each page of the projector.
        lock_head(tx)
        calendar = read_installation(tx).calendar
        for index, price in enumerate(given):
            check_price(f"prices[{index}]", price)
            check_struct(price)
        stored = tx.rows(
            select(prices)
            .where(tx.one_of(prices.c.model, {price.model for price in given}))
            .order_by(prices.c.price_no)
        )
        latest = {(row[1:5], p.org_id): p for row in stored for p in [decode_price(row.price_json)]}
        first_no = (tx.value(select(func.max(prices.c.price_no))) or 0) + 1
        rows: list[tuple[object, ...]] = []
        for index, price in enumerate(given):
            from_ms = calendar.parse(f"prices[{index}].effective_from", price.effective_from)
            price = msgspec.structs.replace(price, effective_from=from_ms)
            place = (price.model, price.provider or "", price.tier or "", from_ms)
            if latest.get((place, price.org_id)) != price:
                latest[place, price.org_id] = price
                as_json = msgspec.json.encode(price).decode()
                rows.append((first_no + len(rows), *place, now_ms, as_json))
        tx.insert(prices, rows)
        if rows:
            models = ", ".join(sorted({str(row[1]) for row in rows}))
            record_change(
                tx, scope, "", "price.add", models[:NAME_LENGTH_MAX], ids=[row[0] for row in rows]
            )
    return PricesAdded(len(rows), len(given) - len(rows))


def list_prices(db: Database, scope: Scope, model: str | None, paging: Paging) -> Page[PriceItem]:
    scope.require()
    (after,) = paging.after(tuple[int]) or (0,)
    statement = select(prices).where(prices.c.price_no > after).order_by(prices.c.price_no)
    if model is not None:
        statement = statement.where(prices.c.model == model)
    with db.read() as tx:
        found = tx.rows(statement.limit(paging.limit + 1))
        calendar = read_installation(tx).calendar
    rows, cursor = paging.take(found, lambda row: (row.price_no,))
    items = []
    for row in rows:
        fields = msgspec.structs.asdict(decode_price(row.price_json))
        fields["effective_from"] = calendar.local(row.effective_from).isoformat()
        items.append(PriceItem(id=row.price_no, created_at=to_datetime(row.created_ms), **fields))
    return Page(items, cursor)


def place_of(price: Price) -> str:
    """A later price in the same place replaces an earlier one."""
    named = {"provider": price.provider, "tier": price.tier, "from": price.effective_from}
    named["org"] = price.org_id
    return ", ".join([price.model, *(f"{name} {value}" for name, value in named.items() if value)])


def prices_by_place(tx: Transaction) -> dict[str, Price]:
    calendar, found = read_installation(tx).calendar, {}
    for price in map(
        decode_price, tx.values(select(prices.c.price_json).order_by(prices.c.price_no))
    ):
        since = calendar.local(int(price.effective_from)).isoformat()
        dated = msgspec.structs.replace(price, effective_from=since)
        found[place_of(dated)] = dated
    return found


def read_price_file(path: Path) -> list[Price]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path.name}: is not TOML in UTF-8: {error}") from None
    listed = document.get("prices")
    for price in listed if isinstance(listed, list) else ():
        if isinstance(price, dict) and isinstance(price.get("effective_from"), date):
            price["effective_from"] = price["effective_from"].isoformat()
    try:
        return msgspec.convert(document, PriceList).prices
    except msgspec.ValidationError as error:
        raise BadInput(f"{path.name}: {explain(error)}") from None
