"""Reads the log, whether its lines are in the database or in sealed Parquet segments.

What to read of each line is given as SQL that SQLite, PostgreSQL and DuckDB all understand. It is
made from the schema's names and from integers, never from a caller's text.
"""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, and_, func, literal_column, select

from meterbook.db.files import is_intact
from meterbook.db.schema import log, segments
from meterbook.db.transaction import Transaction, unindexed
from meterbook.errors import Unavailable
from meterbook.measures import LAST_USED
from meterbook.times import HOUR_MS

Basis = Literal["occurred", "booked"]
Range = tuple[int, int]
# A line matches if each named column holds one of the values.
Filters = Mapping[str, Sequence[str]]

_DERIVED = {LAST_USED: "CASE WHEN requests > 0 OR executions > 0 THEN occurred_ms ELSE 0 END"}
# Below this much time, the database's index beats opening files.
_BULK_MS = 12 * HOUR_MS


class Scan(NamedTuple):
    """The lines of the events after `after_seq` and up to `through_seq`, narrowed by the rest."""

    after_seq: int
    through_seq: int
    org_ids: Sequence[str] | None = None
    ranges: Sequence[Range] | None = None
    basis: Basis = "occurred"
    filters: Filters = MappingProxyType({})
    only_samples: bool = False


class Shape(NamedTuple):
    """Each store gives its own groups and its own `lowest` rows; the caller merges them."""

    columns: Sequence[str]
    aggregates: Sequence[str] = ()
    lowest: int | None = None


def expression_of(name: str) -> str:
    return _DERIVED.get(name, name)


def total_of_column(name: str, of: str | None = None) -> str:
    return f"{'max' if name == LAST_USED else 'sum'}({of or name})"


def read_pages(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Sequence[Any]]:
    if scan.after_seq >= scan.through_seq or scan.ranges == [] or scan.org_ids == ():
        return
    stored = tx.rows(
        select(segments)
        .where(segments.c.last_seq > scan.after_seq, segments.c.first_seq <= scan.through_seq)
        .order_by(segments.c.first_seq)
    )
    touched = [segment for segment in stored if _overlaps(segment, scan)]
    is_bulk = scan.ranges is not None and sum(b - a for a, b in scan.ranges) >= _BULK_MS
    if is_bulk and touched and all(_is_intact(tx, segment) for segment in touched):
        yield from _from_files(tx, touched, scan, shape)
        yield from _from_database(tx, scan._replace(after_seq=stored[-1].last_seq), shape, [])
        return
    archived = [segment for segment in touched if segment.state != "sealed"]
    for segment in archived:
        if not _is_intact(tx, segment):
            raise Unavailable(f"an archived file is missing or damaged: {segment.file_name}")
    yield from _from_files(tx, archived, scan, shape)
    yield from _from_database(tx, scan, shape, [s for s in archived if s.state == "archiving"])


def read_rows(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Any]:
    for page in read_pages(tx, scan, shape):
        yield from page


def _is_intact(tx: Transaction, segment: Any) -> bool:
    return is_intact(tx.segment_folder / segment.file_name, segment.sha256)


def _overlaps(segment: Any, scan: Scan) -> bool:
    first_ms, last_ms = (getattr(segment, f"{end}_{scan.basis}_ms") for end in ("min", "max"))
    return scan.ranges is None or any(a <= last_ms and first_ms < b for a, b in scan.ranges)


def _from_database(
    tx: Transaction, scan: Scan, shape: Shape, half_removed: Sequence[Any]
) -> Iterator[Sequence[Any]]:
    # One range of the log's end is read by sequence; anything else, by the time index.
    is_tail = scan.after_seq > 0 and len(scan.ranges or ()) < 2
    by_time = scan.ranges is not None and scan.org_ids is not None and not is_tail
    seq, org, time = log.c.event_seq, log.c.org_id, log.c[f"{scan.basis}_ms"]
    seq_, org_, time_ = (
        (unindexed(seq), org, time) if by_time else (seq, unindexed(org), unindexed(time))
    )
    conditions: list[ColumnElement[bool]] = [
        seq_ > scan.after_seq,
        seq_ <= scan.through_seq,
        *(~unindexed(seq).between(s.first_seq, s.last_seq) for s in half_removed),
        *(log.c[name].in_(values) for name, values in scan.filters.items()),
    ]
    if scan.org_ids is not None:
        conditions.append(org_.in_(scan.org_ids))
    if scan.only_samples:
        conditions.append(log.c.samples > 0)

    places: list[Any] = [literal_column(str(n + 1)) for n in range(len(shape.columns))]
    outputs: list[Any] = [literal_column(sql) for sql in (*shape.columns, *shape.aggregates)]
    statement = select(*outputs)
    if scan.ranges is None:
        statement = statement.select_from(log).where(*conditions)
    elif len(scan.ranges) == 1:
        within = (time_ >= scan.ranges[0][0], time_ < scan.ranges[0][1])
        statement = statement.select_from(log).where(*conditions, *within)
    else:
        # An outer join fixes the order of the loops: each range is one scan of an index.
        wanted = tx.table_of([time, time], scan.ranges)
        joined = wanted.outerjoin(log, and_(time_ >= wanted.c.c0, time_ < wanted.c.c1, *conditions))
        statement = statement.select_from(joined).where(func.coalesce(seq, 0) > 0)
    if shape.aggregates:
        statement = statement.group_by(*places)
    if shape.lowest:
        statement = statement.order_by(*places).limit(shape.lowest)
    yield from tx.pages(statement)


def _from_files(
    tx: Transaction, wanted: Sequence[Any], scan: Scan, shape: Shape
) -> Iterator[Sequence[Any]]:
    if not wanted:
        return
    from meterbook.db import duck

    paths = [duck.literal_path(tx.segment_folder / segment.file_name) for segment in wanted]
    conditions = ["event_seq > ? AND event_seq <= ?"]
    parameters: list[object] = [paths, scan.after_seq, scan.through_seq]
    of_orgs = {} if scan.org_ids is None else {"org_id": scan.org_ids}
    for name, values in {**of_orgs, **scan.filters}.items():
        conditions.append(f"{log.c[name].name} IN ({', '.join('?' * len(values))})")
        parameters += values
    if scan.only_samples:
        conditions.append("samples > 0")
    if scan.ranges is not None:
        time = f"{scan.basis}_ms"
        conditions.append(f"{time} >= ? AND {time} < ?")
        parameters += [scan.ranges[0][0], scan.ranges[-1][1]]
        if len(scan.ranges) > 1:
            each = "(SELECT unnest(?) AS a, unnest(?) AS b)"
            conditions.append(f"EXISTS (FROM {each} WHERE {time} >= a AND {time} < b)")
            parameters += map(list, zip(*scan.ranges, strict=True))
    places = ", ".join(str(n + 1) for n in range(len(shape.columns)))
    yield from duck.pages(
        f"SELECT {', '.join((*shape.columns, *shape.aggregates))} FROM {duck.PARQUET_FILES}"
        f" WHERE {' AND '.join(conditions)}"
        + (f" GROUP BY {places}" if shape.aggregates else "")
        + (f" ORDER BY {places} LIMIT {shape.lowest}" if shape.lowest else ""),
        parameters,
    )
