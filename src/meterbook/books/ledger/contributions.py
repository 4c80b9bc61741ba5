"""What the stored requests contribute to the statistics today, worked out from their executions."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from meterbook.books.ledger.delta import Delta
from meterbook.books.ledger.kinds import split_of
from meterbook.books.rate_cards import load_cards
from meterbook.core.execution import Execution
from meterbook.core.prices.rates import RateCard
from meterbook.storage import lookup
from meterbook.storage.ledger import Entry, entries_by_fact
from meterbook.storage.transaction import Transaction


class Contribution(NamedTuple):
    members: list[Execution]
    delta: Delta


def contributions(
    tx: Transaction, org_id: str, start_ms: int, end_ms: int, with_kinds: bool = True
) -> Iterator[Contribution]:
    """One for each request in a range of time, in bounded memory."""
    stored = _with_entries(tx, lookup.pages_in(tx, org_id, start_ms, end_ms))
    cards: dict[int, RateCard] = {}
    for _, of_request in groupby(stored, key=lambda pair: pair[0].request_no):
        request = Contribution([], Delta())
        for execution, entries in of_request:
            request.members.append(execution)
            if execution.card_id and execution.card_id not in cards:
                cards |= load_cards(tx, [execution.card_id])
            split = split_of(execution, cards) if with_kinds else None
            request.delta.add_execution(execution, split, entries, 1)
        request.delta.add_request(request.members, 1)
        yield request


def _with_entries(
    tx: Transaction, pages: Iterator[list[Execution]]
) -> Iterator[tuple[Execution, list[Entry]]]:
    for executions in pages:
        entries = entries_by_fact(tx, [e.fact_id for e in executions])
        yield from ((execution, entries[execution.fact_id]) for execution in executions)
