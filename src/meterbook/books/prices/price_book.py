"""The rates that one page of work can need, and the cards that it must store."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from sqlalchemy import or_, select

from meterbook.books.prices.markups import markups_of, teams_of_markups
from meterbook.books.rate_cards import load_cards, store_cards
from meterbook.core.dimensions import Dimensions
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.prices.finder import STEPS_MAX, OwnPrice, RateFinder, Terms
from meterbook.core.prices.markups import Markups, sale_of
from meterbook.core.prices.model_names import GLOB_SIGNS, without_date
from meterbook.core.prices.price_rules import Context
from meterbook.core.prices.rates import Priced, RateCard
from meterbook.ingest.collector.raw import events_of
from meterbook.storage.installation import Installation
from meterbook.storage.schema import prices
from meterbook.storage.transaction import Transaction

if TYPE_CHECKING:
    from meterbook.core.prices.catalogue import Catalogue


class PriceBook:
    def __init__(
        self,
        tx: Transaction,
        installation: Installation,
        models: Collection[str],
        card_ids: Collection[int],
        unsaved: Collection[OwnPrice] = (),
    ) -> None:
        """`models` are all the names that calls give, the requested ones included."""

        def catalogue() -> "Catalogue":
            from meterbook.books.prices.catalogue_store import catalogue_of

            return catalogue_of(tx, installation)

        self.currency, self.exchange_rate = installation.currency, installation.dollar_rate
        self.catalogue_markup = installation.catalogue_multiplier
        self.markups = cache(partial(_markups_in, tx))
        self._tx = tx
        self.cards = load_cards(tx, card_ids)
        self._found: dict[int, RateCard] = {}
        self._finder = RateFinder(
            [*_own_prices(tx, {*models, *(own.price.same_as or "" for own in unsaved)}), *unsaved],
            terms_of(installation),
            catalogue,
        )
        self.registry = self._finder.registry

    def find(self, org_id: str, call: Dimensions, context: Context, at_ms: int) -> Priced | None:
        if priced := self._finder.find(org_id, call, context, at_ms):
            self._found[priced.card_id] = self.cards[priced.card_id] = priced.card
        return priced

    def card(self, card_id: int) -> RateCard:
        return self.cards[card_id]

    def named_markup(
        self, org_id: str, call: Dimensions, tags: Mapping[str, str] | None, at_ms: int
    ) -> str | None:
        markups = self.markups(org_id)
        return markups.find(sale_of(call, tags, at_ms)) if markups else None

    def event_of(self, execution: Execution) -> UsageEvent | None:
        """The revision that it stands at, if that is kept."""
        return events_of(self._tx, [execution]).get(execution.fact_id)

    def store_cards(self, tx: Transaction) -> None:
        store_cards(tx, self._found)


def terms_of(books: Installation) -> Terms:
    return Terms(books.dollar_rate, books.catalogue_multiplier, books.provider_multipliers)


def _markups_in(tx: Transaction, org_id: str) -> Markups | None:
    stored = markups_of(tx, org_id)
    return Markups(stored, teams_of_markups(tx, org_id, stored)) if stored else None


def _own_prices(tx: Transaction, models: Collection[str]) -> Iterator[OwnPrice]:
    """Those of these models, all that have a glob, and those of the models that they lead to."""
    loaded: set[str] = set()
    globs = [prices.c.model.contains(sign) for sign in GLOB_SIGNS]
    for _ in range(STEPS_MAX + 1):
        if not (wanted := {*models, *map(without_date, models)} - loaded):
            break
        loaded |= wanted
        stored = select(prices.c.price_no, prices.c.price_json)
        stored = stored.where(or_(tx.one_of(prices.c.model, wanted), *globs))
        found, globs = [OwnPrice(*row) for row in tx.rows(stored)], []
        yield from found
        models = {own.price.same_as for own in found if own.price.same_as}
