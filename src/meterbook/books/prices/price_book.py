"""The rates that one page of work can need: the operator's prices first, then the catalogue."""

from collections.abc import Collection
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from sqlalchemy import select

from meterbook.books.prices.model_names import without_date
from meterbook.books.prices.operator_prices import Price, decode_price, operator_card
from meterbook.books.prices.price_rules import Context
from meterbook.books.prices.stored_cards import load_cards
from meterbook.core.dimensions import Dimensions
from meterbook.core.money import EXACT, plain
from meterbook.core.rates import Priced, RateCard
from meterbook.core.units import Registry
from meterbook.storage.installation import Installation
from meterbook.storage.schema import prices, rate_cards
from meterbook.storage.transaction import Transaction

if TYPE_CHECKING:
    from meterbook.books.prices.catalogue import Catalogue

# How many times one price may lead to another by `same_as`.
_STEPS_MAX = 4
_ONE = Decimal(1)


class _OwnPrice(NamedTuple):
    price_no: int
    as_json: str
    price: Price


class PriceBook:
    def __init__(
        self,
        tx: Transaction,
        installation: Installation,
        models: Collection[str],
        card_ids: Collection[int],
    ) -> None:
        """`models` are all the names that calls give, the requested ones included."""
        self._tx, self._installation = tx, installation
        self.currency, self.exchange_rate = installation.currency, installation.dollar_rate
        self._cards = load_cards(tx, card_ids)
        self._found: dict[int, RateCard] = {}
        self._own = _load_own_prices(tx, models)
        self._multipliers: dict[tuple[str, Decimal], Decimal] = {}

    def find(self, call: Dimensions, context: Context, event_ms: int) -> Priced | None:
        priced = self._for_model(call.model, call, context, event_ms)
        if priced is None and call.alias != call.model:
            priced = self._for_model(call.alias, call, context, event_ms)
        if priced is not None:
            self._found[priced.card_id] = self._cards[priced.card_id] = priced.card
        return priced

    def card(self, card_id: int) -> RateCard:
        return self._cards[card_id]

    def registry(self) -> Registry:
        return self._catalogue.registry

    def store_cards(self, tx: Transaction) -> None:
        rows = [(id_, msgspec.json.encode(card).decode()) for id_, card in self._found.items()]
        tx.insert_new(rate_cards, rows)

    @cached_property
    def _catalogue(self) -> "Catalogue":
        # The catalogue takes 12 MB, which a process that never needs it can save.
        from meterbook.books.prices.catalogue_store import catalogue_of

        return catalogue_of(self._tx, self._installation)

    def _for_model(
        self, model: str, call: Dimensions, context: Context, at_ms: int
    ) -> Priced | None:
        times = _ONE
        for step in range(_STEPS_MAX + 1):
            own = self._own_price(model, call, at_ms)
            own = own or self._own_price(without_date(model), call, at_ms)
            if own is None:
                priced = self._from_catalogue(
                    call.provider, model, call.tier, context, at_ms, times
                )
                # The model that a name stands for need not be one that this provider lists.
                if priced is None and step:
                    return self._from_catalogue("", model, call.tier, context, at_ms, times)
                return priced
            if own.price.same_as is None:
                return operator_card(own.price_no, own.as_json, context, times)
            model, multiplier = own.price.same_as, own.price.multiplier
            times = times if multiplier is None else EXACT.multiply(times, multiplier)
        return None

    def _own_price(self, model: str, call: Dimensions, at_ms: int) -> _OwnPrice | None:
        for own in self._own.get(model, ()):
            price = own.price
            if (
                int(price.effective_from) <= at_ms
                and (price.provider or call.provider) == call.provider
                and (price.tier or call.tier) == call.tier
            ):
                return own
        return None

    def _from_catalogue(
        self, provider: str, model: str, tier: str, context: Context, at_ms: int, times: Decimal
    ) -> Priced | None:
        if not (model and self.exchange_rate and (found := self._catalogue.find(provider, model))):
            return None
        key = (found.provider.id, times)
        if key not in self._multipliers:
            of_provider = self._installation.provider_multipliers.get(found.provider.id, _ONE)
            for factor in (
                self.exchange_rate,
                self._installation.catalogue_multiplier,
                of_provider,
            ):
                times = EXACT.multiply(times, factor)
            self._multipliers[key] = plain(times)
        return self._catalogue.card(provider, model, tier, context, at_ms, self._multipliers[key])


def _load_own_prices(tx: Transaction, models: Collection[str]) -> dict[str, list[_OwnPrice]]:
    """Each model's prices, the best first. The models that they lead to are loaded as well."""
    by_model: dict[str, list[_OwnPrice]] = {}
    for _ in range(_STEPS_MAX + 1):
        if not (wanted := {*models, *map(without_date, models)} - by_model.keys()):
            break
        rows = sorted(
            tx.rows(select(prices).where(tx.one_of(prices.c.model, wanted))),
            key=lambda row: (bool(row.provider) + bool(row.tier), row.effective_from, row.price_no),
            reverse=True,
        )
        found = [_OwnPrice(r.price_no, r.price_json, decode_price(r.price_json)) for r in rows]
        for own in found:
            by_model.setdefault(own.price.model, []).append(own)
        models = {own.price.same_as for own in found if own.price.same_as}
    return by_model
