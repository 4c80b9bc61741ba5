"""Loads what a change set needs, and writes what it decided, in a fixed number of statements."""

from collections.abc import Collection, Sequence

from meterbook.books.ledger.change_set import Cause, ChangeSet, RequestName, request_name
from meterbook.books.rate_cards import load_cards
from meterbook.core.execution import Execution, labels_of
from meterbook.core.prices.rates import RateCard
from meterbook.storage import lookup
from meterbook.storage.execution_rows import to_rows
from meterbook.storage.labels import number_labels
from meterbook.storage.ledger import append_entries, entries_by_fact
from meterbook.storage.log.append import append_lines
from meterbook.storage.log.head import Head, store_head
from meterbook.storage.orgs import number_orgs
from meterbook.storage.schema import facts
from meterbook.storage.transaction import Transaction


def load_change_set(
    tx: Transaction,
    head: Head,
    changing: Collection[Execution],
    arriving: Collection[RequestName] = (),
    new_cards: dict[int, RateCard] | None = None,
) -> ChangeSet:
    """`changing` are stored executions; `arriving` names the requests that new ones may join.

    `new_cards` gets those that the changes find, as they are found.
    """
    cards = {} if new_cards is None else new_cards
    cards |= load_cards(tx, {e.card_id for e in changing} - cards.keys())
    names = {*arriving, *(request_name(e) for e in changing if e.request_id and not e.request_no)}
    digests = {name: name.digest for name in names}
    openers = lookup.last_openers(tx, digests.values())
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


def store_change_set(tx: Transaction, change_set: ChangeSet) -> None:
    executions = [*change_set.created.values(), *change_set.updated.values()]
    labels = [labels_of(execution) for execution in executions]
    numbers = number_labels(tx, dict.fromkeys(labels))
    org_nos = number_orgs(tx, {each[0] for each in numbers})
    rows = to_rows(tx, executions, org_nos, [numbers[each] for each in labels])
    tx.insert(facts, rows[: len(change_set.created)])
    tx.replace(facts, rows[len(change_set.created) :])
    append_entries(tx, change_set.entries, org_nos, change_set.head.booked_ms)
    append_lines(tx, change_set.head, change_set.lines, org_nos, numbers)
    store_head(tx, change_set.head)


def book_changes(
    tx: Transaction,
    head: Head,
    changes: Sequence[tuple[Execution, Execution]],
    cause: Cause,
    reason: str | None = None,
) -> None:
    """Each change is a stored execution, and what it becomes."""
    cards = load_cards(tx, {new.card_id for _, new in changes})
    change_set = load_change_set(tx, head, [old for old, _ in changes], (), cards)
    for old, new in changes:
        change_set.change(old, new, cause, reason=reason or "")
    store_change_set(tx, change_set)
