"""Imports Keeper's names and prices. A name or price that is already set here is kept."""

from collections.abc import Iterator

from sqlalchemy import select

from meterbook.books.owners.directory import Change, Changes, change_directory, names_for
from meterbook.books.prices.operator_prices import add_prices
from meterbook.core.digests import secret_digest
from meterbook.core.scope import SERVICE
from meterbook.core.text import redact
from meterbook.ingest.sources.cpa.keeper import Keeper
from meterbook.ingest.sources.fields import name
from meterbook.ingest.sources.records import Note
from meterbook.ops.importing.keeper_prices import prices_from
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.schema import prices

_OAUTH = 1


def take_extras(db: Database, keeper: Keeper, org_id: str, now_ms: int, note: Note) -> None:
    with db.read() as tx:
        currency, priced = read_installation(tx).currency, set(tx.values(select(prices.c.model)))
        # The feed names an upstream by its e-mail address, which gives way to Keeper's alias.
        usual = {row.get("identity"): row.get("name") for row in keeper.rows("usage_identities")}
        unnamed = []
        for change in _names_in(keeper):
            own = names_for(tx, org_id, [change.kind], [(change.id,)]).get(change.kind, {})
            if own.get(change.id) in {None, usual.get(change.id)} - {change.name}:
                unnamed.append(change)
    settings, rules = keeper.rows("model_price_settings"), keeper.rows("model_price_rules")
    keepers_prices = prices_from(settings, rules, keeper.aliases(), note)
    new_prices = [price for price in keepers_prices if price.model not in priced]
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
