"""Loads what a change set needs, in a fixed number of statements."""

from collections.abc import Collection

from meterbook.books.ledger.change_set import ChangeSet, RequestName, request_name
from meterbook.books.rate_cards import load_cards
from meterbook.core.execution import Execution
from meterbook.core.prices.rates import RateCard
from meterbook.core.times import HOUR_MS
from meterbook.storage import id_runs, lookup
from meterbook.storage.ledger import entries_by_fact
from meterbook.storage.log.head import Head
from meterbook.storage.transaction import Transaction

# The request that a new execution may join, and its `occurred_at`.
Arriving = tuple[RequestName, int]


def load_change_set(
    tx: Transaction,
    head: Head,
    changing: Collection[Execution],
    arriving: Collection[Arriving] = (),
    new_cards: dict[int, RateCard] | None = None,
) -> ChangeSet:
    """`changing` are stored executions.

    `new_cards` gets those that the changes find, as they are found.
    """
    cards = {} if new_cards is None else new_cards
    cards |= load_cards(tx, {e.card_id for e in changing} - cards.keys())
    outside = (e for e in changing if e.request_id and not e.request_no)
    arriving = [*arriving, *((request_name(e), e.occurred_ms) for e in outside)]
    digests = {name: name.digest for name, _ in arriving}
    openers = []
    if times := [at_ms for _, at_ms in arriving]:
        near = (min(times) - HOUR_MS, max(times) + HOUR_MS)
        openers = lookup.by_id(tx, id_runs.last_opened(tx, digests.values(), near))
    last_opened = {request_name(opener): lookup.request_of(opener) for opener in openers}
    joined = {lookup.request_of(e) for e in changing if e.request_no}
    requests = lookup.by_request(tx, joined.union(last_opened.values()))
    return ChangeSet(
        head,
        requests,
        digests,
        last_opened,
        entries_by_fact(tx, [e.fact_id for e in changing]),
        cards,
    )
