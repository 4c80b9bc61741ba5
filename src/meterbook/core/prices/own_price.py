"""One of the operator's own prices: its fields, its checks and its rates."""

from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from meterbook.core import units
from meterbook.core.errors import BadInput
from meterbook.core.money import EXACT, check_decimal, plain
from meterbook.core.prices.model_names import without_date
from meterbook.core.prices.price_rules import Context, rules_for, with_rules
from meterbook.core.prices.rates import Band, Priced, Rate, RateCard, with_id
from meterbook.core.text import Id, Name, check_storable
from meterbook.core.units import UNIT_NAME

RATE_MAX = 1_000_000
MULTIPLIER_MAX = 1_000
_VERSION = "operator's price"
DECIMAL_PLACES_MAX = 24
_UNITS_OF_FIELDS = {
    "input": units.INPUT,
    "output": units.OUTPUT,
    "cache_read": units.CACHE_READ,
    "cache_write": units.CACHE_WRITE,
    "cache_write_1h": units.CACHE_WRITE_1H,
}


class Rates(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Per million tokens. A one-hour write falls back to a write; a write and a read to input.

    `units` has rates by unit: per million for tokens and characters, and per one for all else.
    """

    input: Decimal | None = None
    output: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None
    units: Annotated[dict[str, Decimal], Meta(max_length=100)] = {}


class LongContext(Rates, kw_only=True):
    """The prices of all of a call's tokens, once its whole prompt is above the threshold."""

    above_input_tokens: Annotated[int, Meta(ge=1, le=10**11)]


class Price(Rates, kw_only=True):
    """`web_search` is per thousand searches. A date in `effective_from` is its local beginning.

    In place of rates, `same_as` can name another model, whose price then applies.
    """

    model: Id
    effective_from: int | str
    provider: Name | None = None
    tier: Name | None = None
    org_id: Name | None = None
    multiplier: Decimal | None = None
    web_search: Decimal | None = None
    long_context: Annotated[list[LongContext], Meta(max_length=20)] = []
    same_as: Id | None = None


@lru_cache(maxsize=10_000)
def decode_price(as_json: str) -> Price:
    return msgspec.json.decode(as_json, type=Price)


@lru_cache(maxsize=10_000)
def operator_card(price_no: int, price_json: str, context: Context, times: Decimal) -> Priced:
    """`times` is the multiplier of any price that led to this one by `same_as`."""
    price, facts = decode_price(price_json), dict(context)
    longer = sorted(price.long_context, key=lambda band: band.above_input_tokens)
    bands = [_band(price, price, 0), *(_band(price, b, b.above_input_tokens) for b in longer)]
    multiplier = times if price.multiplier is None else EXACT.multiply(times, price.multiplier)
    card = RateCard(f"{_VERSION} {price_no}", tuple(bands), plain(multiplier))
    rules = [r for r in rules_for("", price.model.lower(), facts, date.max) if r.on_own_prices]
    return with_id(with_rules(card, rules, facts))


def _band(price: Price, given: Rates, above_input_tokens: int) -> Band:
    by_field = {unit: getattr(given, field) for field, unit in _UNITS_OF_FIELDS.items()}
    rates = {unit: Rate(plain(rate)) for unit, rate in by_field.items() if rate is not None}
    if price.web_search is not None:
        rates[units.WEB_SEARCHES] = Rate(plain(price.web_search), 1_000)
    for unit, rate in sorted((price.units | given.units).items()):
        is_by_million = units.is_tokens(unit) or unit.endswith("characters")
        rates[unit] = Rate(plain(rate), units.MILLION if is_by_million else 1)
    return Band(above_input_tokens, rates)


def is_operators(card: RateCard) -> bool:
    return card.version.startswith(_VERSION)


def check_price(path: str, price: Rates) -> None:
    for field in price.__struct_fields__:
        value = getattr(price, field)
        check_storable(f"{path}.{field}", value)
        if isinstance(value, Decimal):
            at_most = MULTIPLIER_MAX if field == "multiplier" else RATE_MAX
            check_decimal(f"{path}.{field}", value, at_most, DECIMAL_PLACES_MAX)
    for unit, rate in price.units.items():
        if not UNIT_NAME.fullmatch(unit):
            raise BadInput(f"{path}.units: a name is made of small letters, digits and _")
        if fields := [field for field, own in _UNITS_OF_FIELDS.items() if own == unit]:
            raise BadInput(f"{path}.units.{unit}: give it as {fields[0]}")
        check_decimal(f"{path}.units.{unit}", rate, RATE_MAX, DECIMAL_PLACES_MAX)
    if isinstance(price, Price) and price.same_as is not None:
        _check_same_as(path, price)
    elif not (isinstance(price, Price) and price.units and price.input is price.output is None):
        for field in ("input", "output"):
            if getattr(price, field) is None:
                raise BadInput(f"{path}: object missing required field `{field}`")
    if isinstance(price, Price):
        if len({band.above_input_tokens for band in price.long_context}) < len(price.long_context):
            raise BadInput(f"{path}.long_context: two bands have the same above_input_tokens")
        for index, band in enumerate(price.long_context):
            check_price(f"{path}.long_context[{index}]", band)


def _check_same_as(path: str, price: Price) -> None:
    rates = [getattr(price, field) for field in (*_UNITS_OF_FIELDS, "web_search")]
    if price.units or price.long_context or any(rate is not None for rate in rates):
        raise BadInput(f"{path}.same_as: stands in place of rates; give one or the other")
    if price.model in (price.same_as, without_date(price.same_as or "")):
        raise BadInput(f"{path}.same_as: must name another model")
