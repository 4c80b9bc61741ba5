"""The rates that one page of work can need: the operator's prices first, then the catalogue."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

import msgspec
from sqlalchemy import select

from meterbook.books.prices.operator_prices import operator_card
from meterbook.core.dimensions import Dimensions
from meterbook.core.money import EXACT, plain
from meterbook.core.rates import Priced, RateCard
from meterbook.storage.installation import Installation
from meterbook.storage.schema import prices, rate_cards
from meterbook.storage.transaction import Transaction

_decode_card = msgspec.json.Decoder(RateCard).decode


class PriceBook:
    def __init__(
        self,
        tx: Transaction,
        installation: Installation,
        models: Collection[str],
        card_ids: Collection[int],
    ) -> None:
        # The catalogue takes 12 MB, which a process that prices nothing can save.
        from meterbook.books.prices.catalogue import catalogue_card

        self._catalogue_card = catalogue_card
        self.currency = installation.currency
        self.exchange_rate = installation.dollar_rate
        self._catalogue_multiplier = _catalogue_multiplier(installation)
        self._stored = load_cards(tx, card_ids)
        self._found: dict[int, RateCard] = {}
        self._by_model: dict[str, list[Any]] = {}
        wanted = tx.one_of(prices.c.model, models)
        best_first = sorted(
            tx.rows(select(prices).where(wanted)),
            key=lambda row: (bool(row.provider) + bool(row.tier), row.effective_from, row.price_no),
            reverse=True,
        )
        for row in best_first:
            self._by_model.setdefault(row.model, []).append(
                (row.provider, row.tier, row.effective_from, row.price_no, row.price_json)
            )

    def find(self, call: Dimensions, event_ms: int) -> Priced | None:
        priced = self._operators(call, event_ms)
        if priced is None and self._catalogue_multiplier is not None and call.model:
            priced = self._catalogue_card(
                call.provider, call.model, call.tier, event_ms, self._catalogue_multiplier
            )
        if priced is not None:
            self._found[priced.card_id] = priced.card
        return priced

    def card(self, card_id: int) -> RateCard:
        return self._found.get(card_id) or self._stored[card_id]

    def store_cards(self, tx: Transaction) -> None:
        rows = [(id_, msgspec.json.encode(card).decode()) for id_, card in self._found.items()]
        tx.insert_new(rate_cards, rows)

    def _operators(self, call: Dimensions, event_ms: int) -> Priced | None:
        for provider, tier, from_ms, price_no, as_json in self._by_model.get(call.model, ()):
            if from_ms <= event_ms and provider in ("", call.provider) and tier in ("", call.tier):
                return operator_card(price_no, as_json)
        return None


def load_cards(tx: Transaction, card_ids: Collection[int]) -> dict[int, RateCard]:
    keys = set(card_ids) - {0}
    if not keys:
        return {}
    rows = tx.rows(select(rate_cards).where(tx.one_of(rate_cards.c.card_id, keys)))
    return {row.card_id: _decode_card(row.card_json) for row in rows}


def _catalogue_multiplier(installation: Installation) -> Decimal | None:
    """None when the catalogue's dollars have no rate into the books' currency."""
    rate = installation.dollar_rate
    return None if rate is None else plain(EXACT.multiply(rate, installation.catalogue_multiplier))
