"""The rates and the arithmetic behind a request's amount."""

from datetime import datetime
from decimal import Decimal

from msgspec import Raw, Struct

from meterbook.books.prices.price_book import load_cards
from meterbook.core.execution import Exclusion, Execution
from meterbook.core.money import EXACT, plain
from meterbook.core.rates import RateCard, band_for, exact_micros, terms_of
from meterbook.core.scope import Scope
from meterbook.core.times import to_datetime
from meterbook.ingest.collector.raw import raw_events_of
from meterbook.reports.stats.requests import ExecutionItem, execution_item
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.ids import find_executions
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import Entry, EntryItem, entries_by_fact, entry_item


class Term(Struct):
    name: str
    count: int
    micros_each: Decimal
    micros: Decimal


class Arithmetic(Struct):
    """The terms are added, multiplied, and rounded once, half to even."""

    version: str
    above_input_tokens: int
    terms: list[Term]
    multiplier: Decimal
    exact_micros: Decimal


class ExplainedExecution(Struct):
    """`priced_by` is `rates`, `reported`, `converted` or `unpriced`, or empty with no usage.

    `converted` means that the sender reported dollars, which were multiplied by `exchange_rate`.
    """

    execution: ExecutionItem
    excluded_as: Exclusion
    priced_by: str
    arithmetic: Arithmetic | None
    settled_micros: int
    refunded_micros: int
    entries: list[EntryItem]
    raw_event: Raw
    exchange_rate: Decimal | None


class Explanation(Struct):
    request_id: str
    occurred_at: datetime
    currency: str
    amount_micros: int
    executions: list[ExplainedExecution]


def explain_request(db: Database, scope: Scope, org_id: str | None, any_id: str) -> Explanation:
    """The whole request that has this id, or an execution or a ledger entry with this id."""
    org_id = scope.administered(org_id)
    with db.read() as tx:
        named = find_executions(tx, org_id, any_id)[0]
        request = lookup.request_of(named)
        members = lookup.by_request(tx, [request])[request] if named.request_no else [named]
        cards = load_cards(tx, [e.card_id for e in members])
        entries = entries_by_fact(tx, [e.fact_id for e in members])
        raws = raw_events_of(tx, members)
        currency = read_installation(tx).currency
    return Explanation(
        named.request_id,
        to_datetime(named.request_ms or named.occurred_ms),
        currency,
        sum(e.net_micros for e in members),
        [
            _explained(e, cards.get(e.card_id), entries[e.fact_id], raws[e.fact_id])
            for e in sorted(members, key=lambda e: (e.event_time, e.event_id))
        ],
    )


def _explained(
    execution: Execution, card: RateCard | None, entries: list[Entry], raw: str
) -> ExplainedExecution:
    arithmetic = None
    if card and execution.priced_by == "rates":
        usage = execution.usage
        terms = [
            Term(name, count, each, plain(EXACT.multiply(each, count)))
            for name, count, each in terms_of(card, usage)
        ]
        above = band_for(card, usage).above_input_tokens
        exact = plain(exact_micros(card, usage))
        arithmetic = Arithmetic(card.version, above, terms, card.multiplier, exact)
    return ExplainedExecution(
        execution_item(execution),
        execution.exclusion,
        execution.priced_by,
        arithmetic,
        execution.settled_micros,
        execution.refunded_micros,
        [entry_item(entry, execution.event_id) for entry in entries],
        Raw(raw),
        Decimal(execution.exchange_rate) if execution.priced_by == "converted" else None,
    )
