"""Reads the operator's prices from a TOML file of `[[prices]]` tables."""

import tomllib
from datetime import date
from decimal import Decimal
from pathlib import Path

import msgspec

from meterbook.books.prices.operator_prices import PriceList
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.prices.own_price import Price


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
