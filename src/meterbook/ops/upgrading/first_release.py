"""Converts what only the first release stored: its rate cards, and its archived raw events."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import select, update

from meterbook.core import units
from meterbook.core.errors import Unavailable
from meterbook.core.money import EXACT, plain
from meterbook.core.prices.rates import Band, Rate, RateCard
from meterbook.ops.archive.archiving import write_file
from meterbook.storage.database import Database
from meterbook.storage.migrations.raw_events_0003 import spelled_out
from meterbook.storage.parquet import read_rows
from meterbook.storage.schema import rate_cards, raw_archives
from meterbook.storage.transaction import Transaction
from meterbook.storage.upgrade_progress import report_step, showing_progress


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


def convert_raw_files(db: Database) -> None:
    if not _readable(db):
        return
    # If the disk is full, or the database is a replica, the rest wait for the next opening.
    with suppress(Unavailable), showing_progress(), db.upgrade_lock(on_wait=lambda: None):
        for done, old in enumerate(files := _readable(db)):
            report_step("Converting the archived raw events", done / len(files))
            stored = read_rows(db.archive.folder / old.file_name)
            new = write_file(db.archive, [(*row[:2], spelled_out(row[2])) for row in stored])
            with db.write(background=True) as tx:
                this = update(raw_archives).where(raw_archives.c.file_name == old.file_name)
                tx.execute(this.values(**new._asdict(), is_unconverted=0))
            if new.file_name != old.file_name:
                db.archive.remove(old.file_name)


def _readable(db: Database) -> list[Any]:
    with db.read() as tx:
        files = tx.rows(select(raw_archives).where(raw_archives.c.is_unconverted != 0))
    return list(filter(db.archive.is_readable, files))
