"""Gives the first release's executions what later ones have from the start.

That is a key by which a request's id can be found, and a line that splits its spend by kind.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs
from sqlalchemy import func, select

from meterbook.books.ledger.kinds import split
from meterbook.books.rate_cards import load_cards
from meterbook.core.dimensions import LABELS
from meterbook.core.events.usage import Usage
from meterbook.core.measures import KIND_MEASURES, MEASURES, Sums
from meterbook.core.prices.rates import RateCard
from meterbook.storage.execution_rows import request_key
from meterbook.storage.log.append import FORMAT_VERSION, NOW, Line, append_lines, note_measures
from meterbook.storage.log.head import Head, lock_head, store_head
from meterbook.storage.numbering import Numbering
from meterbook.storage.schema import attribute_sets, facts, label_sets
from meterbook.storage.transaction import Row, Transaction
from meterbook.storage.upgrade_progress import report_step

_PAGE_SIZE = 20_000
_KEY_AT, _UNIT_AT = (1 + LABELS.index(name) for name in ("key", "unit"))
_NO_COUNTS = (0,) * (len(MEASURES) - len(KIND_MEASURES))
_NAMES = """fact_id label_no attribute_no request_id request_digest request_no request_ms exclusion
    revision settled_micros refunded_micros""".split()  # noqa: SIM905
_COLUMNS = [facts.c[name] for name in (*_NAMES, *Usage._fields[:7])]


def convert_executions(tx: Transaction) -> None:
    head, last_id, after_id = lock_head(tx), tx.value(select(func.max(facts.c.fact_id))), 0
    (index,) = (each for each in facts.indexes if each.name == "facts_by_request_id")
    index.drop(tx.connection)  # making it anew is far faster than changing each of its rows
    in_order = select(*_COLUMNS).order_by(facts.c.fact_id).limit(_PAGE_SIZE)
    while rows := tx.rows(in_order.where(facts.c.fact_id > after_id)):
        report_step("Splitting the spend by kind", after_id / last_id)
        after_id = rows[-1].fact_id
        labels = {
            row[0]: (*row[1:], "", "")
            for row in _numbered(tx, label_sets, ("org_id", *LABELS), {row[1] for row in rows})
        }
        names = ("reported_account", "priced_by", "card_id")
        attributes = {
            row[0]: row[1:]
            for row in _numbered(tx, attribute_sets, names, {row[2] for row in rows})
        }
        cards = load_cards(tx, {each[2] for each in attributes.values()})
        tx.update_column(facts.c.request_digest, list(_keys(rows, labels, attributes)))
        lines, numbering = list(_lines(head, rows, labels, attributes, cards)), Numbering()
        numbering.find(tx, (line.labels for line in lines))
        numbering.complete(tx)
        note_measures(head, lines)
        append_lines(tx, lines, numbering, head.booked_ms)
    report_step("Indexing the requests")
    index.create(tx.connection)
    store_head(tx, head)


def _numbered(
    tx: Transaction, table: Any, names: Sequence[str], numbers: set[int]
) -> Sequence[Any]:
    wanted = select(table.columns[0], *(table.c[name] for name in names))
    return tx.rows(wanted.where(tx.one_of(table.columns[0], numbers)))


def _keys(
    rows: Sequence[Any], labels: Mapping[int, Row], attributes: Mapping[int, Row]
) -> Iterator[tuple[int, int]]:
    for fact_id, label_no, attribute_no, request_id, digest, request_no, *_ in rows:
        if digest or (request_id and not request_no):
            own = labels[label_no]
            sender = (attributes[attribute_no][0], own[_KEY_AT]) if digest else ()
            yield fact_id, request_key(own[0], request_id, *sender)


def _lines(
    head: Head,
    rows: Sequence[Any],
    labels: Mapping[int, Row],
    attributes: Mapping[int, Row],
    cards: Mapping[int, RateCard],
) -> Iterator[Line]:
    """An execution's own changes are numbered from 1, so this one takes 0."""
    for row in rows:
        fact_id, label_no, attribute_no, _, _, _, at_ms, exclusion, revision, settled, refunded = (
            row[:11]
        )
        _, priced_by, card_id = attributes[attribute_no]
        if priced_by != "rates" or exclusion:
            continue
        usage, own = Usage._make((*row[11:], "measured", (), 0, 0)), labels[label_no]
        parts = split(cards[card_id], usage, max(0, settled - refunded))
        lines = [(own, (*_NO_COUNTS, *parts.tokens, 0, parts.saved_micros))]
        for unit, micros in parts.units.items():
            lines.append(
                (
                    (*own[:_UNIT_AT], unit, *own[_UNIT_AT + 1 :]),
                    structs.astuple(Sums(unit_micros=micros)),
                )
            )
        head.event_seq += 1
        for line_no, (of_line, measures) in enumerate(lines):
            start = (
                head.event_seq,
                line_no,
                FORMAT_VERSION,
                "upgrade",
                fact_id,
                0,
                revision,
                0,
                0,
                at_ms,
            )
            yield Line(start, NOW, of_line, measures)
