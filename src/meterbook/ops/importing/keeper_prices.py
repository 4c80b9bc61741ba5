"""Converts Keeper's prices and price rules to ours."""

from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation

from msgspec.structs import replace

from meterbook.core.errors import BadInput
from meterbook.core.events.event import YEAR_2000_MS
from meterbook.core.prices.own_price import Price
from meterbook.ingest.sources.fields import name
from meterbook.ingest.sources.records import Note

_TIER_RULES = ("service_tier", "response_service_tier")

Row = Mapping[str, object]


def prices_from(
    settings: Iterable[Row], rules: Iterable[Row], aliases: Iterable[tuple[str, str]], note: Note
) -> list[Price]:
    """Keeper's prices have no dates, so they apply from the beginning."""
    found = {row["id"]: _price(row) for row in settings}
    prices = list(found.values())
    for rule in rules:
        if price := found.get(rule.get("model_price_setting_id")):
            if rule.get("key") in _TIER_RULES:
                prices += _with_tier_rule(price, rule, prices)
            else:
                note(f"The price rule on {rule.get('key')} for {price.model} is not imported.")
    by_model: dict[str, list[Price]] = {}
    for price in {(each.model, each.tier): each for each in prices}.values():
        by_model.setdefault(price.model, []).append(price)
    for model, alias in aliases:
        if model not in by_model and alias in by_model:
            by_model[model] = [replace(price, model=model) for price in by_model[alias]]
    return [price for of_model in by_model.values() for price in of_model]


def _price(row: Row) -> Price:
    return Price(
        model=name(str(row.get("model", ""))) or "unknown",
        effective_from=YEAR_2000_MS,
        input=_decimal(row, "prompt_price_per1_m") or Decimal(0),
        output=_decimal(row, "completion_price_per1_m") or Decimal(0),
        cache_read=_decimal(row, "cache_read_price_per1_m", "cache_price_per1_m"),
        cache_write=_decimal(row, "cache_creation_price_per1_m"),
        multiplier=_decimal(row, "price_multiplier"),
    )


def _with_tier_rule(price: Price, rule: Row, so_far: list[Price]) -> list[Price]:
    """If several rules match one tier, their multipliers are multiplied together."""
    tier, factor = name(str(rule.get("value", ""))), _decimal(rule, "multiplier")
    if tier is None or factor is None:
        return []
    base = next((p for p in reversed(so_far) if (p.model, p.tier) == (price.model, tier)), price)
    before = 1 if base.multiplier is None else base.multiplier
    return [replace(base, tier=tier, multiplier=before * factor)]


def _decimal(row: Row, *columns: str) -> Decimal | None:
    """Keeper stores floats. What was typed is the shortest decimal that gives the same float."""
    column = next((column for column in columns if column in row), None)
    try:
        return None if column is None else Decimal(str(row[column]))
    except InvalidOperation:
        raise BadInput(f"{column}: a price of Keeper's is not a number") from None
