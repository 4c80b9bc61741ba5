"""Checks the log against what the executions and the ledger contribute today."""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs
from sqlalchemy import func, select

from meterbook.books.ledger.contributions import contributions
from meterbook.core.dimensions import LABELS, TAG_LABELS
from meterbook.core.measures import BOOKED_MEASURES, MEASURES, SUMMED_MEASURES
from meterbook.core.times import DAY_MS, to_datetime
from meterbook.storage.execution_rows import IS_CURRENT
from meterbook.storage.ledger import count_by_booking
from meterbook.storage.log.head import read_head
from meterbook.storage.log.reading import read_rows
from meterbook.storage.log.scan import Basis, Scan
from meterbook.storage.log.shape import Shape
from meterbook.storage.orgs import org_id_of
from meterbook.storage.schema import book_rows, raw_archives, segments
from meterbook.storage.transaction import Row, Transaction

_row = book_rows.c
_KEY = ("booked_ms", *LABELS, *TAG_LABELS)
_CHECKED = [(place, name) for place, name in enumerate(MEASURES) if name in SUMMED_MEASURES]


def files_match_checksums(tx: Transaction) -> Iterator[str]:
    for table in (segments, raw_archives):
        for file in tx.rows(select(table)):
            if not tx.archive.is_sound(file):
                remedy = "meterbook archive writes it again" if table is segments else "restore it"
                yield f"segment: {file.file_name} is missing or damaged; {remedy}"


def log_has_no_gaps(tx: Transaction) -> Iterator[str]:
    head = read_head(tx)
    firsts = select(func.count(), func.max(_row.event_seq)).where(_row.line_no == 0)
    events, last = tx.row(firsts)
    if events != head.event_seq or (last or 0) != events:
        yield f"log: {head.event_seq} projection events were written, but {events} are there"
    entries, last = tx.row(select(func.count(), func.max(_row.entry_no)).where(_row.entry_no != 0))
    if entries != head.entry_no or (last or 0) != entries:
        yield f"ledger: {head.entry_no} entries were written, but {entries} are there"
    if unlisted := entries - count_by_booking(tx):
        yield f"ledger: {unlisted} entries would be missing from a list by booking time"


def slots_in_log(tx: Transaction, through_seq: int, basis: Basis, slot_ms: int) -> set[Row]:
    """Each org, with the beginning of each slot of time in which it has a line."""
    shape = Shape(["org_id", f"{basis}_ms - {basis}_ms % {slot_ms}"], ["count(*)"])
    return {row[:2] for row in read_rows(tx, Scan(0, through_seq), shape)}


def log_equals_facts(tx: Transaction) -> Iterator[str]:
    """Compare the log with the executions under every set of labels, one UTC day at a time."""
    head_seq = read_head(tx).event_seq
    of_facts = select(org_id_of(book_rows), _row.request_ms // DAY_MS * DAY_MS).distinct()
    days = slots_in_log(tx, head_seq, "occurred", DAY_MS)
    days.update(map(tuple, tx.rows(of_facts.where(IS_CURRENT, _row.request_no != 0))))
    for org_id, start_ms in sorted(days):
        gaps: Counter[str] = Counter()
        for request in contributions(tx, org_id, start_ms, start_ms + DAY_MS):
            for (booked_ms, labels), sums in request.delta.lines.items():
                key = (booked_ms, *labels[1:])
                _weigh(gaps, request.members[0].request_ms, key, structs.astuple(sums), 1)
        day = Scan(0, head_seq, [org_id], [(start_ms, start_ms + DAY_MS)])
        for line in read_rows(tx, day, Shape(["occurred_ms", *_KEY, *MEASURES])):
            _weigh(gaps, line[0], line[1 : 1 + len(_KEY)], line[1 + len(_KEY) :], -1)
        if wrong := [name for name, gap in gaps.items() if gap]:
            yield (
                f"log: for {org_id} on {to_datetime(start_ms).date()} (UTC), it differs from "
                f"the executions and the ledger in {', '.join(wrong)}"
            )


def booking_time_is_not_ahead(tx: Transaction, now_ms: int) -> Iterator[str]:
    if (head := read_head(tx)).is_ahead(now_ms):
        yield (
            f"clock: the last booking time, {to_datetime(head.booked_ms):%Y-%m-%d %H:%M} UTC, is "
            "ahead of this machine's clock; if the clock is right, run: meterbook ledger set-back"
        )


def _weigh(gaps: Counter[str], occurred_ms: int, key: Row, measures: Row, sign: int) -> None:
    """Add each measure times a hash of its line's key.

    The sums cancel only if the two sides agree under every key, and no key need be remembered.
    Booking time is a part of the key for money alone.
    """
    weight, money_weight = sign * hash((occurred_ms, key[1:])), sign * hash((occurred_ms, key))
    for place, name in _CHECKED:
        if amount := measures[place]:
            gaps[name] += amount * (money_weight if name in BOOKED_MEASURES else weight)
