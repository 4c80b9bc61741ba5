"""Works each amount out again from its usage and its rates, and holds the usage to its raw event.

A call's charge and its line of the log are one row, so comparing those two would prove nothing.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from meterbook.books.ledger.kinds import kinds_json_of
from meterbook.books.prices.price_book import PriceBook
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent, charged_elsewhere
from meterbook.core.events.outcome import outcome_of
from meterbook.core.events.usage import usage_of
from meterbook.core.execution import Execution
from meterbook.core.money import EXACT, to_micros
from meterbook.core.prices.rates import cost_of
from meterbook.ingest.collector.raw import ods_ids_of
from meterbook.storage.execution_rows import SELECT_EXECUTIONS, from_row
from meterbook.storage.installation import read_installation
from meterbook.storage.raw_events import json_of
from meterbook.storage.transaction import Transaction


def amounts_follow_from_events(tx: Transaction) -> Iterator[str]:
    """The raw events that have left the database are not read."""
    installation = read_installation(tx)
    for rows in tx.pages(SELECT_EXECUTIONS, 2_000):
        page = [from_row(row) for row in rows]
        prices = PriceBook(tx, installation, [], {e.card_id for e in page})
        events = _events_of(tx, [e for e in page if e.set_aside != "undone"])
        for e in page:
            if problem := _of_amount(e, prices) or _of_report(e, events.get(e.fact_id)):
                yield f"amounts: {e.org_id}/{e.event_id} {problem}"


def _events_of(tx: Transaction, executions: Sequence[Execution]) -> dict[int, UsageEvent]:
    fact_ids = ods_ids_of(tx, executions)
    found = {}
    for ods_id, json in json_of(tx, fact_ids).items():
        try:
            found[fact_ids[ods_id]] = decode_checked(json)
        except ValueError:
            continue  # the check of the raw events names it
    return found


def _of_amount(e: Execution, prices: PriceBook) -> str | None:
    if e.priced_by in ("", "unpriced"):
        return "has an amount and no price" if e.settled_micros or e.markup_micros else None
    if e.priced_by != "rates":
        return None
    if (card := prices.cards.get(e.card_id)) is None:
        return "has lost its rates"
    # How units overlap is the catalogue's to say. If that has changed, nothing can be checked.
    if (
        e.usage.units
        and kinds_json_of(card.times(e.markup), e.usage, prices.registry()) != e.kinds_json
    ):
        return None
    for words, markup, micros in (
        ("is settled at", e.markup, e.settled_micros),
        ("has a cost of", "", e.settled_micros - e.markup_micros),
    )[: 2 if e.markup or e.markup_micros else 1]:
        worked_out = cost_of(card.times(markup), e.usage, prices.registry)
        if worked_out is None or worked_out.micros != micros:
            return f"{words} {micros} micros, which is not what its rates give"
    return None


def _of_report(e: Execution, event: UsageEvent | None) -> str | None:
    if event is None:
        return None
    if outcome_of(event) != e.dimensions.outcome:
        return "has another outcome than its raw event"
    if e.dimensions.outcome != "rejected" and usage_of(event)[:7] != e.usage[:7]:
        return "has other usage than its raw event"
    if e.priced_by != "reported":
        return None
    stated, markup = event.billable_amount, Decimal(e.markup or 1)
    due = stated is not None and (to_micros(stated), to_micros(EXACT.multiply(stated, markup)))
    if due and not e.markup and (charged_micros := charged_elsewhere(event)) is not None:
        due = due[0], charged_micros
    is_right = due == (e.settled_micros - e.markup_micros, e.settled_micros)
    return None if is_right else "has another amount than its raw event"
