"""Which lines of the log are wanted, and where each is best read: the database, or a segment."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, FromClause, and_, func, or_, select, text

from meterbook.core.errors import Unavailable
from meterbook.storage.hints import unplanned
from meterbook.storage.labels import Filters
from meterbook.storage.orgs import is_of
from meterbook.storage.schema import log, segments
from meterbook.storage.transaction import Transaction

Basis = Literal["occurred", "booked"]
Range = tuple[int, int]

# How many lines the database can read in the time that DuckDB takes to start, and to open a file.
_LINES_PER_START = 2_500
_LINES_PER_FILE = 500
# How many lines the database can skip in the time that it takes to read one.
_SKIPS_PER_LINE = 8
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


class TableSlice(NamedTuple):
    """Lines in the database, of the scan's events, orgs and times."""

    source: FromClause
    conditions: list[ColumnElement[bool]]


def locate(tx: Transaction, scan: Scan) -> tuple[list[str], list[TableSlice]]:
    """The files and the table slices that hold the scan's lines, each line in just one."""
    if scan.after_seq >= scan.through_seq or scan.ranges == [] or scan.org_ids == ():
        return [], []
    in_span = (segments.c.last_seq > scan.after_seq, segments.c.first_seq <= scan.through_seq)
    touched = tx.rows(select(segments).where(*in_span, *_overlap(scan)).order_by("first_seq"))
    archived = [segment for segment in touched if segment.state != "sealed"]
    for segment in archived:
        if not tx.archive.is_readable(segment):
            raise Unavailable(f"an archived file is missing or damaged: {segment.file_name}")
    unsealed_after = max(scan.after_seq, sealed_through(tx))

    unsealed = max(0, scan.through_seq - unsealed_after)
    few = _LINES_PER_START + _LINES_PER_FILE * len(touched) + unsealed // _SKIPS_PER_LINE
    is_brief = scan.through_seq - scan.after_seq <= few
    if not is_brief and scan.ranges and scan.org_ids and scan.basis == "occurred":
        table_slice = _by_time(tx, scan, [s for s in archived if s.state == "archiving"])
        if _has_at_most(tx, table_slice, few):
            return [segment.file_name for segment in archived], [table_slice]

    file_names, spans = [], []
    for segment in touched:
        if segment.state != "sealed" or (not is_brief and tx.archive.is_readable(segment)):
            file_names.append(segment.file_name)
        else:
            spans.append((max(scan.after_seq, segment.first_seq - 1), segment.last_seq))
    spans.append((unsealed_after, scan.through_seq))
    return file_names, [
        _by_sequence(scan, after_seq, min(last_seq, scan.through_seq))
        for after_seq, last_seq in spans
        if after_seq < scan.through_seq
    ]


def is_short(scan: Scan) -> bool:
    """Whether the database reads it faster than another engine could start."""
    return scan.through_seq - scan.after_seq <= _LINES_PER_START


def sealed_through(tx: Transaction) -> int:
    return tx.value(_LAST_SEALED) or 0


def silent_until(tx: Transaction, through_seq: int, org_ids: Sequence[str], after: Range) -> int:
    """The first time in a range at which a line, up to some event, may have occurred."""
    scan, (start_ms, end_ms) = Scan(0, through_seq, org_ids, [after]), after
    if _touches_archive(tx, scan):
        return start_ms
    table_slice = _by_time(tx, scan, [])
    first = select(log.c.occurred_ms).where(*table_slice.conditions).order_by(log.c.occurred_ms)
    return tx.value(first.limit(1)) or end_ms


def is_few(tx: Transaction, scan: Scan, lines_max: int) -> bool:
    """Whether a scan of some orgs' times needs no archived file, and at most so many lines."""
    return not _touches_archive(tx, scan) and _has_at_most(tx, _by_time(tx, scan, []), lines_max)


def span_of(ranges: Sequence[Range]) -> Range:
    return ranges[0][0], ranges[-1][1]


def within(time: str, ranges: Sequence[Range]) -> str:
    """SQL for a binary search of some ranges, which are in order."""
    if len(ranges) == 1:
        return f"({time} >= {ranges[0][0]:d} AND {time} < {ranges[0][1]:d})"
    middle = len(ranges) // 2
    earlier, later = within(time, ranges[:middle]), within(time, ranges[middle:])
    return f"CASE WHEN {time} < {ranges[middle][0]:d} THEN {earlier} ELSE {later} END"


def _touches_archive(tx: Transaction, scan: Scan) -> bool:
    archived = select(segments.c.first_seq).where(segments.c.state != "sealed", *_overlap(scan))
    return tx.row(archived) is not None


def _has_at_most(tx: Transaction, table_slice: TableSlice, lines: int) -> bool:
    counted = select(log.c.org_no).select_from(table_slice.source).where(*table_slice.conditions)
    return tx.row(counted.offset(lines).limit(1)) is None


def _overlap(scan: Scan) -> list[ColumnElement[bool]]:
    if scan.ranges is None:
        return []
    first_ms, last_ms = (segments.c[f"{end}_{scan.basis}_ms"] for end in ("min", "max"))
    # Many ranges lie close together, and SQLite takes only so many terms.
    ranges = scan.ranges if len(scan.ranges) <= 4 else [span_of(scan.ranges)]
    return [or_(*(and_(last_ms >= a, first_ms < b) for a, b in ranges))]


def _by_time(tx: Transaction, scan: Scan, half_removed: Sequence[Any]) -> TableSlice:
    assert scan.ranges is not None
    seq, time = log.c.event_seq, log.c.occurred_ms
    conditions = [
        unplanned(seq.between(scan.after_seq + 1, scan.through_seq)),
        is_of(log.c.org_no, scan.org_ids or ()),
        *(unplanned(~seq.between(s.first_seq, s.last_seq)) for s in half_removed),
    ]
    if len(scan.ranges) == 1:
        return TableSlice(log, [*conditions, time >= scan.ranges[0][0], time < scan.ranges[0][1]])
    # An outer join fixes the order of the loops: each range is one scan of the index.
    wanted = tx.table_of([time, time], scan.ranges)
    joined = wanted.outerjoin(log, and_(time >= wanted.c.c0, time < wanted.c.c1, *conditions))
    return TableSlice(joined, [func.coalesce(log.c.event_seq, 0) > 0])


def _by_sequence(scan: Scan, after_seq: int, last_seq: int) -> TableSlice:
    conditions: list[Any] = [log.c.event_seq > after_seq, log.c.event_seq <= last_seq]
    if scan.ranges is not None:
        time = log.c[f"{scan.basis}_ms"]
        conditions.append(unplanned(time.between(scan.ranges[0][0], scan.ranges[-1][1] - 1)))
        if len(scan.ranges) > 1:
            conditions.append(text(within(time.name, scan.ranges)))
    if scan.org_ids is not None:
        conditions.append(unplanned(is_of(log.c.org_no, scan.org_ids)))
    return TableSlice(log, conditions)
