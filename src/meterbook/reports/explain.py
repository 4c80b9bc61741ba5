"""The rates and the arithmetic behind a request's amount."""

from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from msgspec import Raw, Struct

from meterbook.books.owners.teams import read_teams
from meterbook.books.prices.price_book import PriceBook
from meterbook.core.dimensions import TEAM
from meterbook.core.execution import Exclusion, Execution, Review
from meterbook.core.money import EXACT, plain
from meterbook.core.prices.rates import work_out
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import to_datetime
from meterbook.ingest.collector.raw import raw_events_of, shown_to
from meterbook.reports.stats.query import with_teams_resolved
from meterbook.reports.stats.requests import ExecutionItem, execution_item
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.ids import find_executions
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import Entry, EntryItem, entries_by_fact, entry_item


class Term(Struct):
    """`price` is for `per` of the unit. Micros that do not end are cut to 12 places."""

    name: str
    count: Decimal
    price: Decimal
    per: int
    micros: Decimal


class Arithmetic(Struct):
    """The terms are added, multiplied, and rounded once. Their prices include the `factors`."""

    version: str
    above_input_tokens: int
    terms: list[Term]
    factors: dict[str, Decimal]
    multiplier: Decimal
    exact_micros: Decimal


class ExplainedExecution(Struct):
    """`priced_by` is `rates`, `reported`, `converted` or `unpriced`, or empty with no usage.

    `converted` means that the sender reported dollars, which were multiplied by `exchange_rate`.
    `raw_event` is null once it has been deleted. The arithmetic gives the cost, and `markup` times
    the exact cost is the settled amount.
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
    markup: Decimal | None
    cost_micros: int
    review: Review


class Explanation(Struct):
    request_id: str
    occurred_at: datetime
    currency: str
    amount_micros: int
    cost_micros: int
    executions: list[ExplainedExecution]


def explain_request(db: Database, scope: Scope, org_id: str | None, any_id: str) -> Explanation:
    """The whole request that has this id, or an execution or a ledger entry with this id."""
    scope.require(*READERS)
    org_id = scope.org(org_id)
    with db.read() as tx:
        of_team = (
            with_teams_resolved({TEAM: [scope.team]}, read_teams(tx, org_id)) if scope.team else {}
        )
        named = find_executions(tx, org_id, any_id, of_team)[0]
        request = lookup.request_of(named)
        members = lookup.by_request(tx, [request])[request] if named.request_no else [named]
        if scope.team:
            members = [e for e in members if e.dimensions.account == named.dimensions.account]
        installation = read_installation(tx)
        prices = PriceBook(tx, installation, [], [e.card_id for e in members])
        sums = {e.fact_id: _arithmetic(e, prices) for e in members if e.priced_by == "rates"}
        entries = entries_by_fact(tx, [e.fact_id for e in members])
        if scope.team:  # an execution may once have been billed to someone else
            own = named.dimensions.account
            entries = {n: [e for e in of if e.account_id == own] for n, of in entries.items()}
        raws = raw_events_of(tx, members)
    return Explanation(
        named.request_id,
        to_datetime(named.request_ms or named.occurred_ms),
        installation.currency,
        sum(e.net_micros for e in members),
        sum(e.cost_micros for e in members),
        [
            _explained(scope, e, sums.get(e.fact_id), entries[e.fact_id], raws.get(e.fact_id))
            for e in sorted(members, key=lambda e: (e.event_time, e.event_id))
        ],
    )


def _arithmetic(execution: Execution, prices: PriceBook) -> Arithmetic:
    card = prices.card(execution.card_id)
    working = work_out(card, execution.usage, prices.registry())
    return Arithmetic(
        version=card.version,
        above_input_tokens=working.band.above_input_tokens,
        terms=[Term(t.name, Decimal(t.quantity), *t.rate, _shown(t.micros)) for t in working.terms],
        factors=card.factors,
        multiplier=card.multiplier,
        exact_micros=_shown(working.exact_micros),
    )


def _shown(micros: Fraction) -> Decimal:
    return plain(Decimal(round(micros * 10**12)).scaleb(-12, EXACT))


def _explained(
    scope: Scope,
    execution: Execution,
    arithmetic: Arithmetic | None,
    entries: list[Entry],
    raw: str | None,
) -> ExplainedExecution:
    # An upstream's quota is the whole org's, and the sender may have named someone else.
    is_moved = execution.reported_account != execution.dimensions.account
    not_the_teams = ["quota_headers", *("account_id", "seat_id") * is_moved] if scope.team else []
    return ExplainedExecution(
        execution_item(scope, execution),
        execution.exclusion,
        execution.priced_by,
        arithmetic,
        execution.settled_micros,
        execution.refunded_micros,
        [entry_item(entry, execution.event_id) for entry in entries],
        shown_to(scope, raw, not_the_teams),
        Decimal(execution.exchange_rate) if execution.priced_by == "converted" else None,
        Decimal(execution.markup) if execution.markup else None,
        execution.settled_micros - execution.markup_micros,
        execution.review,
    )
