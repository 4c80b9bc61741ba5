"""The rates that priced each execution. They are stored once, and never changed."""

from collections.abc import Collection, Mapping

import msgspec
from sqlalchemy import select

from meterbook.core.prices.rates import RateCard
from meterbook.storage.schema import rate_cards
from meterbook.storage.transaction import Transaction


def load_cards(tx: Transaction, card_ids: Collection[int]) -> dict[int, RateCard]:
    keys = set(card_ids) - {0}
    if not keys:
        return {}
    rows = tx.rows(select(rate_cards).where(tx.one_of(rate_cards.c.card_id, keys)))
    return {row.card_id: msgspec.json.decode(row.card_json, type=RateCard) for row in rows}


def store_cards(tx: Transaction, cards: Mapping[int, RateCard]) -> None:
    rows = [(card_id, msgspec.json.encode(card).decode()) for card_id, card in cards.items()]
    tx.insert_new(rate_cards, rows)
