"""Checks the log against what the executions and the ledger contribute today."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import structs
from sqlalchemy import func, select

from meterbook.books.ledger.delta import Delta
from meterbook.core.dimensions import BOUNDED, LABELS
from meterbook.core.execution import Execution
from meterbook.core.measures import MEASURES, MONEY_MEASURES, SUMMED_MEASURES
from meterbook.core.times import DAY_MS, to_datetime
from meterbook.storage import lookup
from meterbook.storage.execution_rows import SELECT_EXECUTIONS, from_row
from meterbook.storage.files import is_intact
from meterbook.storage.ledger import entries_by_fact
from meterbook.storage.log.append import OTHER
from meterbook.storage.log.head import read_head
from meterbook.storage.log.reading import Shape, read_rows
from meterbook.storage.log.scan import Basis, Scan
from meterbook.storage.orgs import is_of, org_id_of
from meterbook.storage.schema import dimension_values, facts, ledger, log, raw_archives, segments
from meterbook.storage.transaction import Row, Transaction

_KEY = ("booked_ms", *LABELS)
_CHECKED = [(place, name) for place, name in enumerate(MEASURES) if name in SUMMED_MEASURES]


def files_match_checksums(tx: Transaction) -> Iterator[str]:
    for table in (segments, raw_archives):
        for file in tx.rows(select(table)):
            if not is_intact(tx.segment_folder / file.file_name, file.sha256):
                is_a_copy = table is segments and file.state == "sealed"
                remedy = "meterbook archive writes it again" if is_a_copy else "restore it"
                yield f"segment: {file.file_name} is missing or damaged; {remedy}"


def log_has_no_gaps(tx: Transaction) -> Iterator[str]:
    head = read_head(tx)
    by_line_no = read_rows(tx, Scan(0, head.event_seq), Shape(["line_no"], ["count(*)"]))
    events = sum(count for line_no, count in by_line_no if line_no == 0)
    if events != head.event_seq or (tx.value(select(func.max(log.c.event_seq))) or 0) > events:
        yield f"log: {head.event_seq} projection events were written, but {events} are there"
    entries, last = tx.row(select(func.count(), func.max(ledger.c.entry_no)))
    if entries != head.entry_no or (last or 0) != entries:
        yield f"ledger: {head.entry_no} entries were written, but {entries} are there"


def slots_in_log(tx: Transaction, through_seq: int, basis: Basis, slot_ms: int) -> set[Row]:
    """Each org, with the beginning of each slot of time in which it has a line."""
    shape = Shape(["org_id", f"{basis}_ms - {basis}_ms % {slot_ms}"], ["count(*)"])
    return {row[:2] for row in read_rows(tx, Scan(0, through_seq), shape)}


def log_equals_facts(tx: Transaction) -> Iterator[str]:
    """Line by line, to the millisecond, a UTC day at a time."""
    head_seq = read_head(tx).event_seq
    of_facts = select(org_id_of(facts), facts.c.request_ms // DAY_MS * DAY_MS).distinct()
    days = slots_in_log(tx, head_seq, "occurred", DAY_MS)
    days.update(map(tuple, tx.rows(of_facts.where(facts.c.request_no != 0))))
    for org_id, of_org in groupby(sorted(days), key=lambda row: row[0]):
        values = select(dimension_values.c.dimension, dimension_values.c.value)
        admitted = set(map(tuple, tx.rows(values.where(dimension_values.c.org_id == org_id))))
        for _, start_ms in of_org:
            gaps: Counter[str] = Counter()
            for occurred_ms, key, measures in _contributions(tx, org_id, start_ms):
                _weigh(gaps, occurred_ms, _as_logged(key, admitted), measures, 1)
            day = Scan(0, head_seq, [org_id], [(start_ms, start_ms + DAY_MS)])
            for line in read_rows(tx, day, Shape(["occurred_ms", *_KEY, *MEASURES])):
                _weigh(gaps, line[0], line[1 : 1 + len(_KEY)], line[1 + len(_KEY) :], -1)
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


def _contributions(tx: Transaction, org_id: str, start_ms: int) -> Iterator[tuple[int, Row, Row]]:
    day = (
        is_of(facts.c.org_no, [org_id]),
        facts.c.request_ms.between(start_ms, start_ms + DAY_MS - 1),
    )
    pages = tx.pages(SELECT_EXECUTIONS.where(*day).order_by(*lookup.REQUEST_COLUMNS))
    members: list[Execution] = []
    delta = Delta()
    for page in pages:
        executions = [from_row(row) for row in page]
        entries = entries_by_fact(tx, [e.fact_id for e in executions])
        for execution in executions:
            if members and members[0].request_no != execution.request_no:
                yield from _lines_of(delta, members)
                members, delta = [], Delta()
            members.append(execution)
            delta.add_execution(execution, entries[execution.fact_id], 1)
    yield from _lines_of(delta, members)


def _lines_of(delta: Delta, members: Sequence[Execution]) -> Iterator[tuple[int, Row, Row]]:
    delta.add_request(members, 1)
    for key, sums in delta.lines.items():
        yield members[0].request_ms, (key[0], *key[1][1:]), structs.astuple(sums)


def _as_logged(key: Row, admitted: set[Row]) -> Row:
    logged = list(key)
    for name in BOUNDED:
        place = _KEY.index(name)
        if key[place] and (name, key[place]) not in admitted:
            logged[place] = OTHER
    return tuple(logged)
