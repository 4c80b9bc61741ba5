"""Loads what a change set needs, and writes what it decided, in a fixed number of statements."""

from collections.abc import Collection, Sequence

from meterbook.books.ledger.change_set import Cause, ChangeSet, RequestName, request_name
from meterbook.books.rate_cards import load_cards
from meterbook.core.execution import Execution, labels_of
from meterbook.core.prices.rates import RateCard
from meterbook.storage import lookup
from meterbook.storage.days import last_requests, note_days
from meterbook.storage.execution_rows import attributes_of, to_rows
from meterbook.storage.ledger import add_to_balances, entries_by_fact, insert_entries
from meterbook.storage.log.append import append_lines, note_measures
from meterbook.storage.log.head import Head, store_head
from meterbook.storage.numbering import Numbering
from meterbook.storage.schema import facts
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
    openers = lookup.last_openers(tx, [(digests[name], at_ms) for name, at_ms in arriving])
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
    """The caller holds the log's lock. A projector takes these steps apart, to hold it less."""
    find_numbers(tx, change_set, numbering := Numbering())
    numbering.complete(tx)
    write_rows(tx, change_set, numbering)
    store_sums(tx, change_set)


def find_numbers(tx: Transaction, change_set: ChangeSet, numbering: Numbering) -> None:
    executions, lines = change_set.executions(), change_set.lines
    attributes = dict.fromkeys(map(attributes_of, executions))
    numbering.find(tx, [line.labels for line in lines], map(labels_of, executions), attributes)
    note_measures(change_set.head, lines)


def write_rows(tx: Transaction, change_set: ChangeSet, numbering: Numbering) -> None:
    change_set.renumber()
    rows, now_ms = to_rows(change_set.executions(), numbering), change_set.head.booked_ms
    tx.insert(facts, rows[: len(change_set.created)])
    tx.replace(facts, rows[len(change_set.created) :])
    insert_entries(tx, change_set.entries, numbering.org_nos, now_ms)
    append_lines(tx, change_set.lines, numbering, now_ms)


def store_sums(tx: Transaction, change_set: ChangeSet) -> None:
    add_to_balances(tx, change_set.entries)
    note_days(tx, last_requests(change_set.executions()))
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
