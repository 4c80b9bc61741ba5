"""Imports Keeper's names and prices. A name or price that is already set here is kept."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal, InvalidOperation

from msgspec.structs import replace

from meterbook.books.owners.directory import Change, Changes, change_directory, names_for
from meterbook.books.prices.operator_prices import add_prices, prices_by_place
from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.events.event import YEAR_2000_MS
from meterbook.core.prices.own_price import Price
from meterbook.core.scope import SERVICE
from meterbook.core.text import redact
from meterbook.ingest.sources.cpa.keeper import Keeper
from meterbook.ingest.sources.fields import name
from meterbook.ingest.sources.records import Note
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation

_OAUTH = 1
_TIER_RULES = ("service_tier", "response_service_tier")

Row = Mapping[str, object]


def take_extras(db: Database, keeper: Keeper, org_id: str, now_ms: int, note: Note) -> None:
    with db.read() as tx:
        currency = read_installation(tx).currency
        priced = {p.model for p in prices_by_place(tx).values() if p.org_id in (None, org_id)}
        # The feed names an upstream by its e-mail address, which gives way to Keeper's alias.
        usual = {row.get("identity"): row.get("name") for row in keeper.rows("usage_identities")}
        unnamed = []
        for change in _names_in(keeper):
            own = names_for(tx, org_id, [change.kind], [(change.id,)]).get(change.kind, {})
            if own.get(change.id) in {None, usual.get(change.id)} - {change.name}:
                unnamed.append(change)
    settings, rules = keeper.rows("model_price_settings"), keeper.rows("model_price_rules")
    keepers_prices = _prices_from(settings, rules, keeper.aliases(), note)
    new_prices = [replace(p, org_id=org_id) for p in keepers_prices if p.model not in priced]
    if new_prices and currency != "USD":
        note(f"Keeper's prices are in USD, so they are not imported into books in {currency}.")
    elif new_prices:
        add_prices(db, SERVICE, new_prices, now_ms)
        note(f"Prices taken from Keeper: {len(new_prices):,}.")
    if unnamed:
        change_directory(db, SERVICE, Changes(unnamed, org_id), lambda: now_ms)
        note(f"Names taken from Keeper: {len(unnamed):,}.")


def _names_in(keeper: Keeper) -> Iterator[Change]:
    for row in keeper.rows("cpa_api_keys"):
        key, alias = str(row.get("api_key") or "").strip(), str(row.get("key_alias") or "")
        if key and (label := name(redact(alias.replace(key, "")))):
            for kind in ("key", "account"):
                yield Change(kind, secret_digest(key), label, deleted=bool(row.get("is_deleted")))
    for row in keeper.rows("usage_identities"):
        # Unless an upstream signs in with OAuth, Keeper may use its API key as its name.
        own = row.get("name") if row.get("auth_type") == _OAUTH else row.get("provider")
        label = name(redact(str(row.get("alias") or own or "")))
        if label and (identity := name(str(row.get("identity") or ""))):
            yield Change("upstream", identity, label, deleted=bool(row.get("is_deleted")))


def _prices_from(
    settings: Iterable[Row], rules: Iterable[Row], aliases: Iterable[tuple[str, str]], note: Note
) -> list[Price]:
    """Keeper's prices have no dates, so they apply from the beginning."""
    found = {row["id"]: _price(row) for row in settings}
    converted = list(found.values())
    for rule in rules:
        if price := found.get(rule.get("model_price_setting_id")):
            if rule.get("key") in _TIER_RULES:
                converted += _with_tier_rule(price, rule, converted)
            else:
                note(f"The price rule on {rule.get('key')} for {price.model} is not imported.")
    by_model: dict[str, list[Price]] = {}
    for price in {(each.model, each.tier): each for each in converted}.values():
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
