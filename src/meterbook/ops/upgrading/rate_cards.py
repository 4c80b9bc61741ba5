"""Gives the rate cards of the first release the present form. They keep their ids."""

from contextlib import suppress
from decimal import Decimal

import msgspec
from msgspec import Struct
from sqlalchemy import select

from meterbook.core import units
from meterbook.core.money import EXACT, plain
from meterbook.core.prices.rates import Band, Rate, RateCard
from meterbook.storage.schema import rate_cards
from meterbook.storage.transaction import Transaction


class _FirstBand(Struct):
    above_input_tokens: int
    input: Decimal
    cache_read: Decimal
    cache_write: Decimal
    cache_write_1h: Decimal
    output: Decimal
    reasoning: Decimal | None = None


class _FirstCard(Struct):
    version: str
    bands: list[_FirstBand]
    multiplier: Decimal
    web_search_micros: Decimal = Decimal(0)
    request_micros: Decimal = Decimal(0)


def convert_cards(tx: Transaction) -> None:
    converted = []
    for card_id, as_json in tx.each(select(rate_cards)):
        with suppress(msgspec.DecodeError):  # it has the present form already
            old = msgspec.json.decode(as_json, type=_FirstCard)
            card = RateCard(old.version, tuple(_band(b, old) for b in old.bands), old.multiplier)
            converted.append((card_id, msgspec.json.encode(card).decode()))
    tx.replace(rate_cards, converted)


def _band(old: _FirstBand, card: _FirstCard) -> Band:
    """That form spelled out the rates that a price left to fall back. They are left out again."""
    rates = {units.INPUT: Rate(old.input), units.OUTPUT: Rate(old.output)}
    for unit, price, fallback in (
        (units.CACHE_READ, old.cache_read, old.input),
        (units.CACHE_WRITE, old.cache_write, old.input),
        (units.CACHE_WRITE_1H, old.cache_write_1h, old.cache_write),
        (units.REASONING, old.reasoning, None),
    ):
        if price is not None and price != fallback:
            rates[unit] = Rate(price)
    fees = {units.WEB_SEARCHES: card.web_search_micros, units.REQUESTS: card.request_micros}
    rates |= {
        n: Rate(plain(micros.scaleb(-3, EXACT)), 1_000) for n, micros in fees.items() if micros
    }
    return Band(old.above_input_tokens, rates)
