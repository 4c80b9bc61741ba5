"""The operator's dated prices, and the operator's terms for the catalogue."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import func, select, update

from meterbook.core.errors import BadInput
from meterbook.core.money import EXACT, check_decimal, plain
from meterbook.core.paging import Page, Paging
from meterbook.core.rates import Priced, RateCard, Rates, with_id
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_storable
from meterbook.core.times import to_datetime
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import installation, prices

RATE_MAX = 1_000_000
MULTIPLIER_MAX = 1_000
DECIMAL_PLACES_MAX = 24


class TokenPrices(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Per million tokens. A one-hour write falls back to a write; a write and a read to input."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None


class LongContext(TokenPrices, kw_only=True):
    """The prices of all of a call's tokens, once its whole prompt is above the threshold."""

    above_input_tokens: Annotated[int, Meta(ge=1, le=10**11)]


class Price(TokenPrices, kw_only=True):
    """`web_search` is per thousand searches. A date in `effective_from` is its local beginning."""

    model: Id
    effective_from: int | str
    provider: Name | None = None
    tier: Name | None = None
    multiplier: Decimal | None = None
    web_search: Decimal | None = None
    long_context: Annotated[list[LongContext], Meta(max_length=20)] = []


class PriceList(Struct, forbid_unknown_fields=True):
    prices: Annotated[list[Price], Meta(min_length=1, max_length=5_000)]


class PricesAdded(Struct):
    added: int
    unchanged: int


class PriceItem(Price, kw_only=True):
    id: int
    created_at: datetime


class CatalogueTerms(Struct, forbid_unknown_fields=True):
    """`exchange_rate` is what one US dollar costs in the books' currency."""

    multiplier: Decimal = Decimal(1)
    exchange_rate: Decimal | None = None


_decode_price = msgspec.json.Decoder(Price).decode


def add_prices(db: Database, scope: Scope, given: Sequence[Price], now_ms: int) -> PricesAdded:
    """All or none. A price equal to the one already in its place is not added again."""
    scope.require()
    with db.write() as tx:
        # Under the log's lock, a price falls wholly before or after each page of the projector.
        lock_head(tx)
        calendar = read_installation(tx).calendar
        for index, price in enumerate(given):
            _check(f"prices[{index}]", price)
        stored = tx.rows(
            select(prices)
            .where(tx.one_of(prices.c.model, {price.model for price in given}))
            .order_by(prices.c.price_no)
        )
        latest = {row[1:5]: _decode_price(row.price_json) for row in stored}
        first_no = (tx.value(select(func.max(prices.c.price_no))) or 0) + 1
        rows: list[tuple[object, ...]] = []
        for index, price in enumerate(given):
            from_ms = calendar.parse(f"prices[{index}].effective_from", price.effective_from)
            price = msgspec.structs.replace(price, effective_from=from_ms)
            place = (price.model, price.provider or "", price.tier or "", from_ms)
            if latest.get(place) != price:
                latest[place] = price
                as_json = msgspec.json.encode(price).decode()
                rows.append((first_no + len(rows), *place, now_ms, as_json))
        tx.insert(prices, rows)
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
        fields = msgspec.structs.asdict(_decode_price(row.price_json))
        fields["effective_from"] = calendar.local(row.effective_from).isoformat()
        items.append(PriceItem(id=row.price_no, created_at=to_datetime(row.created_ms), **fields))
    return Page(items, cursor)


def catalogue_terms(db: Database, scope: Scope) -> CatalogueTerms:
    scope.require()
    with db.read() as tx:
        stored = read_installation(tx)
    return CatalogueTerms(stored.catalogue_multiplier, stored.catalogue_exchange_rate)


def set_catalogue_terms(db: Database, scope: Scope, terms: CatalogueTerms) -> CatalogueTerms:
    scope.require()
    check_decimal("multiplier", terms.multiplier, MULTIPLIER_MAX, DECIMAL_PLACES_MAX)
    rate = terms.exchange_rate
    with db.write() as tx:
        if rate is not None:
            check_decimal("exchange_rate", rate, RATE_MAX, DECIMAL_PLACES_MAX)
            if not rate or read_installation(tx).currency == "USD":
                raise BadInput("exchange_rate: must be above 0, and is for books not in USD")
        tx.execute(
            update(installation).values(
                catalogue_multiplier=str(plain(terms.multiplier)),
                catalogue_exchange_rate=None if rate is None else str(plain(rate)),
            )
        )
    return catalogue_terms(db, scope)


@lru_cache(maxsize=10_000)
def operator_card(price_no: int, price_json: str) -> Priced:
    price = _decode_price(price_json)
    longer = sorted(price.long_context, key=lambda band: band.above_input_tokens)
    return with_id(
        RateCard(
            f"operator's price {price_no}",
            (_band(price, 0), *(_band(band, band.above_input_tokens) for band in longer)),
            plain(_or(price.multiplier, Decimal(1))),
            plain(_or(price.web_search, Decimal(0)).scaleb(3, EXACT)),
        )
    )


def _band(given: TokenPrices, above_input_tokens: int) -> Rates:
    write = _or(given.cache_write, given.input)
    return Rates(
        above_input_tokens,
        input=plain(given.input),
        cache_read=plain(_or(given.cache_read, given.input)),
        cache_write=plain(write),
        cache_write_1h=plain(_or(given.cache_write_1h, write)),
        output=plain(given.output),
    )


def _or(rate: Decimal | None, fallback: Decimal) -> Decimal:
    return fallback if rate is None else rate


def _check(path: str, price: TokenPrices) -> None:
    for field in price.__struct_fields__:
        value = getattr(price, field)
        check_storable(f"{path}.{field}", value)
        if isinstance(value, Decimal):
            at_most = MULTIPLIER_MAX if field == "multiplier" else RATE_MAX
            check_decimal(f"{path}.{field}", value, at_most, DECIMAL_PLACES_MAX)
    if isinstance(price, Price):
        if len({band.above_input_tokens for band in price.long_context}) < len(price.long_context):
            raise BadInput(f"{path}.long_context: two bands have the same above_input_tokens")
        for index, band in enumerate(price.long_context):
            _check(f"{path}.long_context[{index}]", band)
