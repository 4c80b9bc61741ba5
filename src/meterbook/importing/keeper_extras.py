"""Takes over Keeper's names and prices, but never in place of one that is set here."""

from sqlalchemy import select

from meterbook.access.scope import SERVICE
from meterbook.billing.prices import add_prices
from meterbook.db.database import Database
from meterbook.db.schema import prices
from meterbook.directory.names import Changes, change_directory, names_for
from meterbook.installation import read_installation
from meterbook.sources.cpa.keeper import Keeper
from meterbook.sources.records import Note


def take_extras(db: Database, keeper: Keeper, org_id: str, now_ms: int, note: Note) -> None:
    with db.read() as tx:
        currency, priced = read_installation(tx).currency, set(tx.values(select(prices.c.model)))
        unnamed = [c for c in keeper.names() if not names_for(tx, org_id, [c.kind], [(c.id,)])]
    new_prices = [price for price in keeper.prices(note) if price.model not in priced]
    if new_prices and currency != "USD":
        note(f"Keeper's prices are in USD, so they are not imported into books in {currency}.")
    elif new_prices:
        add_prices(db, SERVICE, new_prices, now_ms)
        note(f"Prices taken from Keeper: {len(new_prices):,}.")
    if unnamed:
        change_directory(db, SERVICE, Changes(unnamed, org_id), now_ms)
        note(f"Names taken from Keeper: {len(unnamed):,}.")
