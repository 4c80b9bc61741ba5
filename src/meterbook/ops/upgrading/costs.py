"""Finds the cost of what the released formats stored, which had only an amount.

The catalogue's markup was a factor of a card's multiplier. It is told from the other factors by
the terms that the catalogue has had. Where those do not tell, the cost is the settled amount.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
from msgspec import structs
from sqlalchemy import select

from meterbook.books.prices.price_book import PriceBook, terms_of
from meterbook.core.digests import digest64
from meterbook.core.events.usage import Usage
from meterbook.core.money import EXACT, plain
from meterbook.core.prices.finder import Terms
from meterbook.core.prices.own_price import decode_price, is_operators
from meterbook.core.prices.rates import RateCard, cost_of
from meterbook.storage.execution_rows import units_in
from meterbook.storage.installation import read_installation
from meterbook.storage.interning import digest_of
from meterbook.storage.ledger import Entry
from meterbook.storage.schema import attribute_sets, audit, prices, rate_cards
from meterbook.storage.transaction import Transaction

_ONE = Decimal(1)


def take_markups_out_of_cards(tx: Transaction) -> None:
    """A card that had a markup gets a twin without it, and its executions keep the markup."""
    history, twins = list(_terms_ever(tx)), dict[int, tuple[int, str]]()
    own = map(decode_price, tx.values(select(prices.c.price_json)))
    of_aliases = {price.multiplier for price in own if price.same_as and price.multiplier}
    for card_id, as_json in tx.rows(select(rate_cards)):
        card = msgspec.json.decode(as_json, type=RateCard)
        if not is_operators(card) and (found := _factors(card, history, of_aliases)):
            twins[card_id] = digest64((card_id, "at cost")) or 1, str(found[1])
            twin = msgspec.json.encode(structs.replace(card, multiplier=found[0]))
            tx.insert(rate_cards, [(twins[card_id][0], twin.decode())])
    changed = []
    for row in tx.rows(select(attribute_sets)):
        values = row._asdict()
        if row.priced_by == "rates" and row.card_id in twins:
            values["card_id"], values["markup"] = twins[row.card_id]
        number, _, *others = values.values()
        changed.append((number, digest_of(tuple(others)) + row.digest[32:], *others))
    tx.replace(attribute_sets, changed)


def _terms_ever(tx: Transaction) -> Iterator[Terms]:
    """The latest first."""
    books = read_installation(tx)
    found, providers = [Terms(_ONE, _ONE, {})] * (books.currency == "USD"), dict[str, Decimal]()
    changes = select(audit.c.details_json).where(audit.c.action == "price.terms")
    for change in map(msgspec.json.decode, tx.values(changes.order_by(audit.c.audit_no))):
        if as_json := change.get("provider_multipliers_json"):
            providers = msgspec.json.decode(as_json, type=dict[str, Decimal])
        rate = change.get("catalogue_exchange_rate") or int(books.currency == "USD")
        found.append(Terms(Decimal(rate), Decimal(change["catalogue_multiplier"]), providers))
    return reversed([*found, terms_of(books)])


def _factors(
    card: RateCard, history: Sequence[Terms], of_aliases: Collection[Decimal]
) -> tuple[Decimal, Decimal] | None:
    """The card's multiplier at cost, and its markup, if it has one that can be told."""
    of_cost = set()
    for times in (_ONE, *sorted(of_aliases)):
        for terms in history:
            own = (m for n, m in terms.provider_multipliers.items() if f", {n}/" in card.version)
            at_cost = EXACT.multiply(terms.dollar_rate or 0, EXACT.multiply(times, next(own, _ONE)))
            if EXACT.multiply(at_cost, terms.multiplier) == card.multiplier:
                return None if terms.multiplier == 1 else (plain(at_cost), terms.multiplier)
            of_cost.add(at_cost)
    # The first release kept no history. In dollars, nothing but a markup could be in a multiplier.
    return (_ONE, plain(card.multiplier)) if of_cost == {_ONE} else None


class Costs:
    def __init__(self, tx: Transaction) -> None:
        own = attribute_sets.c
        marked_up = tx.rows(
            select(own.attribute_no, own.card_id, own.markup).where(own.markup != "")
        )
        self._by_attribute = {row[0]: (row[1], row[2]) for row in marked_up}
        self._prices = PriceBook(tx, read_installation(tx), [], {row[1] for row in marked_up})
        self.has_markups = bool(marked_up)

    def markup_of(self, fact: Any) -> str:
        return str(self._by_attribute.get(fact.attribute_no, (0, ""))[1])

    def markup_micros(self, fact: Any) -> int:
        """Of its settled amount."""
        if fact.attribute_no not in self._by_attribute:
            return 0
        card = self._prices.card(self._by_attribute[fact.attribute_no][0])
        cost = cost_of(card, usage_of(fact), self._prices.registry)
        return int(fact.settled_micros - cost.micros) if cost else 0

    def of_entries(self, fact: Any, account: str, entries: Sequence[Entry]) -> list[Entry]:
        """A refund is all markup. Any other entry has its share, and the last one the rest."""
        times = Fraction(self.markup_of(fact) or 1) or 1
        spend, costs, refunded, marked = Counter[str](), Counter[str](), 0, []
        for entry in entries:
            payer, cost_micros = entry.account_id, 0
            spend[payer] += entry.spend_delta_micros
            if entry.kind == "refund":
                refunded -= entry.spend_delta_micros
            else:
                cost_micros = (
                    round((spend[payer] and spend[payer] + refunded) / times) - costs[payer]
                )
            costs[payer] += cost_micros
            marked.append(entry._replace(markup_micros=entry.spend_delta_micros - cost_micros))
        if marked:
            cost_micros = 0 if fact.exclusion else fact.settled_micros - self.markup_micros(fact)
            last = max(
                range(len(marked)),
                key=lambda n: (marked[n].account_id == account, marked[n].kind != "refund", n),
            )
            micros = marked[last].markup_micros + costs.total() - cost_micros
            marked[last] = marked[last]._replace(markup_micros=micros)
        return marked


def usage_of(fact: Any) -> Usage:
    counts = (getattr(fact, name) for name in Usage._fields[:7])
    more = units_in(fact.units_json), fact.summed_calls, fact.prompt_tokens_each
    return Usage._make((*counts, "", *more))
