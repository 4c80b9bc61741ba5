"""Which lines of the log are wanted, and where each is best read: the database, or a segment."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, FromClause, and_, func, or_, select, text

from meterbook.core.teams import Teams
from meterbook.storage.hints import unplanned
from meterbook.storage.labels import Filters
from meterbook.storage.orgs import is_of
from meterbook.storage.schema import book_rows, segments
from meterbook.storage.transaction import Transaction

Basis = Literal["occurred", "booked"]
Range = tuple[int, int]

# How many lines the database can read in the time that DuckDB takes to start, and to open a file.
_LINES_PER_START = 2_500
_LINES_PER_FILE = 500
# How many lines the database can skip in the time that it takes to read one.
_SKIPS_PER_LINE = 8
_ALL = 2**62
_row = book_rows.c
_LAST_SEALED = select(segments.c.last_seq).order_by(segments.c.first_seq.desc()).limit(1)


class Scan(NamedTuple):
    """The lines of the events after `after_seq` and up to `through_seq`, narrowed by the rest."""

    after_seq: int
    through_seq: int
    org_ids: Sequence[str] | None = None
    ranges: Sequence[Range] | None = None
    basis: Basis = "occurred"
    filters: Filters = MappingProxyType({})
    only_samples: bool = False
    # It is needed if the lines are read with the column `team`.
    teams: Teams | None = None


class TableSlice(NamedTuple):
    """Rows in the database, of the scan's events, orgs and times."""

    source: FromClause
    conditions: list[ColumnElement[bool]]


def locate(
    tx: Transaction, scan: Scan, events_max: int = _ALL
) -> tuple[list[str], list[TableSlice]]:
    """The files and the table slices that hold the scan's lines, each line in just one."""
    if scan.after_seq >= scan.through_seq or scan.ranges == [] or scan.org_ids == ():
        return [], []
    in_span = (segments.c.last_seq > scan.after_seq, segments.c.first_seq <= scan.through_seq)
    touched = tx.rows(select(segments).where(*in_span, *_overlap(scan)).order_by("first_seq"))
    unsealed_after = max(scan.after_seq, sealed_through(tx))

    unsealed = max(0, scan.through_seq - unsealed_after)
    few = _LINES_PER_START + _LINES_PER_FILE * len(touched) + unsealed // _SKIPS_PER_LINE
    is_brief = scan.through_seq - scan.after_seq <= few
    is_by_time = scan.ranges and scan.org_ids and scan.basis == "occurred"
    if not is_brief and is_by_time and is_few(tx, scan, min(few, events_max)):
        return [], [_by_time(tx, scan)]

    file_names, spans = [], []
    for segment in touched:
        if not is_brief and tx.archive.is_readable(segment):
            file_names.append(segment.file_name)
        else:
            spans.append((max(scan.after_seq, segment.first_seq - 1), segment.last_seq))
    spans.append((unsealed_after, scan.through_seq))
    return file_names, [
        by_sequence(scan, seq, min(seq + events_max, last_seq, scan.through_seq))
        for after_seq, last_seq in spans
        for seq in range(after_seq, min(last_seq, scan.through_seq), events_max)
    ]


def is_short(scan: Scan) -> bool:
    """Whether the database reads it faster than another engine could start."""
    return scan.through_seq - scan.after_seq <= _LINES_PER_START


def sealed_through(tx: Transaction) -> int:
    return tx.value(_LAST_SEALED) or 0


def silent_until(tx: Transaction, through_seq: int, org_ids: Sequence[str], after: Range) -> int:
    """The first time in a range at which a line, up to some event, may have occurred."""
    conditions = _by_time(tx, Scan(0, through_seq, org_ids, [after])).conditions
    first = select(_row.request_ms).where(*conditions).order_by(_row.request_ms)
    return tx.value(first.limit(1)) or after[1]


def is_few(tx: Transaction, scan: Scan, rows_max: int) -> bool:
    """Whether a scan of some orgs' times has to pass at most so many rows, wanted or not."""
    source, conditions = _by_time(tx, scan._replace(after_seq=0, through_seq=_ALL))
    counted = select(_row.org_no).select_from(source).where(*conditions)
    return tx.row(counted.offset(rows_max).limit(1)) is None


def span_of(ranges: Sequence[Range]) -> Range:
    return ranges[0][0], ranges[-1][1]


def within(time: str, ranges: Sequence[Range]) -> str:
    """SQL for a binary search of some ranges, which are in order."""
    if len(ranges) == 1:
        return f"({time} >= {ranges[0][0]:d} AND {time} < {ranges[0][1]:d})"
    middle = len(ranges) // 2
    earlier, later = within(time, ranges[:middle]), within(time, ranges[middle:])
    return f"CASE WHEN {time} < {ranges[middle][0]:d} THEN {earlier} ELSE {later} END"


def _overlap(scan: Scan) -> list[ColumnElement[bool]]:
    if scan.ranges is None:
        return []
    first_ms, last_ms = (segments.c[f"{end}_{scan.basis}_ms"] for end in ("min", "max"))
    # Many ranges lie close together, and SQLite takes only so many terms.
    ranges = scan.ranges if len(scan.ranges) <= 4 else [span_of(scan.ranges)]
    return [or_(*(and_(last_ms >= a, first_ms < b) for a, b in ranges))]


def _by_time(tx: Transaction, scan: Scan) -> TableSlice:
    assert scan.ranges is not None
    time = _row.request_ms
    conditions = [
        unplanned(_row.event_seq.between(scan.after_seq + 1, scan.through_seq)),
        is_of(_row.org_no, scan.org_ids or ()),
    ]
    if len(scan.ranges) == 1:
        ((start_ms, end_ms),) = scan.ranges
        return TableSlice(book_rows, [*conditions, time >= start_ms, time < end_ms])
    # An outer join fixes the order of the loops: each range is one scan of the index.
    wanted = tx.table_of([time, time], scan.ranges)
    joined = wanted.outerjoin(book_rows, and_(time >= wanted.c.c0, time < wanted.c.c1, *conditions))
    return TableSlice(joined, [func.coalesce(_row.event_seq, 0) > 0])


def by_sequence(scan: Scan, after_seq: int, last_seq: int) -> TableSlice:
    conditions: list[Any] = [_row.event_seq > after_seq, _row.event_seq <= last_seq]
    if scan.ranges is not None:
        time = _row.request_ms if scan.basis == "occurred" else _row.booked_ms
        conditions.append(unplanned(time.between(scan.ranges[0][0], scan.ranges[-1][1] - 1)))
        if len(scan.ranges) > 1:
            conditions.append(text(within(time.name, scan.ranges)))
    if scan.org_ids is not None:
        conditions.append(unplanned(is_of(_row.org_no, scan.org_ids)))
    return TableSlice(book_rows, conditions)
