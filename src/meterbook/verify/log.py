"""Checks the log against what the executions and the ledger contribute today."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import structs
from sqlalchemy import ColumnElement, func, select, union

from meterbook.billing.ledger import entries_by_fact
from meterbook.db.schema import dimension_values, facts, ledger, log
from meterbook.db.transaction import Row, Transaction
from meterbook.dimensions import DIMENSIONS, FREE_TEXT_DIMENSIONS
from meterbook.facts import lookup
from meterbook.facts.execution import Execution, from_row
from meterbook.log.append import OTHER
from meterbook.log.head import read_head
from meterbook.measures import MEASURES, MONEY_MEASURES, SUMMED_MEASURES
from meterbook.projector.delta import Delta
from meterbook.times import DAY_MS, to_datetime

_KEY = ("booked_ms", *DIMENSIONS, "billing_scope", "user_usage_scope", "error_class", "http_status")
_CHECKED = [(place, name) for place, name in enumerate(MEASURES) if name in SUMMED_MEASURES]


def log_has_no_gaps(tx: Transaction) -> Iterator[str]:
    head = read_head(tx)
    numbered = (
        ("log", "projection events", log.c.event_seq, head.event_seq),
        ("ledger", "entries", ledger.c.entry_no, head.entry_no),
    )
    for part, things, number, expected in numbered:
        count, last = tx.row(select(func.count(number.distinct()), func.max(number)))
        if count != expected or (last or 0) != expected:
            yield f"{part}: {expected} {things} were written, but {count} are there"


def log_equals_facts(tx: Transaction) -> Iterator[str]:
    """Line by line, to the millisecond, a UTC day at a time."""
    days = union(
        select(log.c.org_id, log.c.occurred_ms // DAY_MS),
        select(facts.c.org_id, facts.c.request_ms // DAY_MS).where(facts.c.request_no != 0),
    )
    for org_id, of_org in groupby(sorted(map(tuple, tx.rows(days))), key=lambda row: row[0]):
        values = select(dimension_values.c.dimension, dimension_values.c.value)
        admitted = set(map(tuple, tx.rows(values.where(dimension_values.c.org_id == org_id))))
        for _, day in of_org:
            start_ms = day * DAY_MS
            gaps: Counter[str] = Counter()
            for occurred_ms, key, measures in _contributions(tx, org_id, start_ms):
                _weigh(gaps, occurred_ms, _as_logged(key, admitted), measures, 1)
            for occurred_ms, key, measures in _lines(tx, org_id, start_ms):
                _weigh(gaps, occurred_ms, key, measures, -1)
            if wrong := [name for name, gap in gaps.items() if gap]:
                yield (
                    f"log: for {org_id} on {to_datetime(start_ms).date()} (UTC), it differs from "
                    f"the executions and the ledger in {', '.join(wrong)}"
                )


def _weigh(gaps: Counter[str], occurred_ms: int, key: Row, measures: Row, sign: int) -> None:
    """Add each measure times a hash of its line's key.

    The sums cancel only if the two sides agree under every key, and no key need be remembered.
    Booking time is a part of the key for money alone.
    """
    weight, money_weight = sign * hash((occurred_ms, key[1:])), sign * hash((occurred_ms, key))
    for place, name in _CHECKED:
        if amount := measures[place]:
            gaps[name] += amount * (money_weight if name in MONEY_MEASURES else weight)


def _in_day(org: ColumnElement[str], time: ColumnElement[int], org_id: str, start_ms: int) -> Row:
    return org == org_id, time >= start_ms, time < start_ms + DAY_MS


def _lines(tx: Transaction, org_id: str, start_ms: int) -> Iterator[tuple[int, Row, Row]]:
    columns = [log.c[name] for name in ("occurred_ms", *_KEY, *MEASURES)]
    day = _in_day(log.c.org_id, log.c.occurred_ms, org_id, start_ms)
    for page in tx.pages(select(*columns).where(*day)):
        for row in page:
            yield row[0], row[1 : 1 + len(_KEY)], row[1 + len(_KEY) :]


def _contributions(tx: Transaction, org_id: str, start_ms: int) -> Iterator[tuple[int, Row, Row]]:
    day = _in_day(facts.c.org_id, facts.c.request_ms, org_id, start_ms)
    pages = tx.pages(select(facts).where(*day).order_by(*lookup.REQUEST_COLUMNS))
    members: list[Execution] = []
    delta = Delta(0)
    for page in pages:
        executions = [from_row(row) for row in page]
        entries = entries_by_fact(tx, [e.fact_id for e in executions])
        for execution in executions:
            if members and members[0].request_no != execution.request_no:
                yield from _lines_of(delta, members)
                members, delta = [], Delta(0)
            members.append(execution)
            delta.add_execution(execution, entries[execution.fact_id], 1)
    yield from _lines_of(delta, members)


def _lines_of(delta: Delta, members: Sequence[Execution]) -> Iterator[tuple[int, Row, Row]]:
    delta.add_request(members, 1)
    for key, sums in delta.lines.items():
        yield members[0].request_ms, (key[0], *key[1], *key[2:]), structs.astuple(sums)


def _as_logged(key: Row, admitted: set[Row]) -> Row:
    logged = list(key)
    for name in FREE_TEXT_DIMENSIONS:
        place = _KEY.index(name)
        if key[place] and (name, key[place]) not in admitted:
            logged[place] = OTHER
    return tuple(logged)
