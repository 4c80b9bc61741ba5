"""Archives what is older than a time. Each step commits alone, so a crash loses only progress.

Executions, the ledger and the keys of raw events stay, so a resend, a refund or a late
settlement works the same on an archived month.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any

from sqlalchemy import delete, func, select, update

from meterbook.db.database import Database
from meterbook.db.files import as_arrays, is_intact, store_file
from meterbook.db.schema import checkpoints, log, ods, raw_archives, segments
from meterbook.db.transaction import Row, Transaction
from meterbook.errors import Conflict
from meterbook.log.head import read_head
from meterbook.log.scan import sealed_through
from meterbook.log.sealing import lines_in_database, seal_lost_again, seal_next

_ROWS_PER_WRITE = 2_000
_RAW_FILE_EVENTS = 30_000
_RAW_FILE_BYTES = 12 * 2**20
_RAW_COLUMNS = (ods.c.ods_id, ods.c.collector_time, ods.c.raw_event_json)
# Raw events are written once and seldom read, so they are worth compressing hard.
_RAW_COMPRESSION = 9


@dataclass
class Archived:
    segments: int = 0
    projection_events: int = 0
    raw_events: int = 0


def seal_so_far(db: Database, before_ms: int) -> None:
    with db.read() as tx:
        head_seq = read_head(tx).event_seq
    _seal_old_events(db, before_ms)
    while seal_next(db, head_seq):
        pass


def _seal_old_events(db: Database, before_ms: int) -> None:
    """A segment ends where the old events end, so that newer ones do not keep them back."""
    with db.read() as tx:
        newer = (log.c.event_seq > sealed_through(tx), log.c.occurred_ms >= before_ms)
        first = tx.value(select(log.c.event_seq).where(*newer).order_by(log.c.event_seq).limit(1))
        through_seq = first - 1 if first else read_head(tx).event_seq
    while seal_next(db, through_seq):
        pass


def archive_steps(db: Database, before_ms: int, result: Archived) -> Iterator[None]:
    """Does a bounded amount of work between one step and the next."""
    seal_lost_again(db)
    _seal_old_events(db, before_ms)
    with db.read() as tx:
        unarchived = tx.rows(select(segments).where(segments.c.state != "archived"))
        passed_seq = tx.value(select(func.min(checkpoints.c.seq)))
    for segment in unarchived:
        is_due = segment.max_occurred_ms < before_ms and segment.last_seq <= passed_seq
        if is_due or segment.state == "archiving":
            yield from _archive_segment(db, segment.first_seq)
            result.segments += 1
            result.projection_events += segment.last_seq - segment.first_seq + 1
    yield from _archive_raw_events(db, before_ms, result)
    if result.segments or result.raw_events:
        yield from _shrink(db)


def _archive_segment(db: Database, first_seq: int) -> Iterator[None]:
    this = segments.c.first_seq == first_seq
    with db.read() as tx:
        segment = tx.row(select(segments).where(this))
        path = db.segment_folder / segment.file_name
        if not is_intact(path, segment.sha256):
            raise Conflict(f"{segment.file_name} is missing or damaged; restore it from a backup")
        if segment.state == "sealed":
            lines = lines_in_database(tx, first_seq, segment.last_seq)
            _check_holds(db, segment.file_name, "event_seq, line_no", lines)
    # From here on readers take these lines from the file, however many are still in the table.
    with db.write(background=True) as tx:
        # A rebuild's switch reads the log under these locks, and on PostgreSQL in no one snapshot.
        tx.rows(select(checkpoints).order_by(checkpoints.c.name).with_for_update())
        tx.execute(
            update(segments).where(this, segments.c.state == "sealed").values(state="archiving")
        )
    for seq in range(first_seq, segment.last_seq + 1, _ROWS_PER_WRITE):
        last_seq = min(seq + _ROWS_PER_WRITE - 1, segment.last_seq)
        with db.write(background=True) as tx:
            _remove_lines(tx, segment, seq, last_seq)
            tx.release_free_space()
        yield


def _remove_lines(tx: Transaction, segment: Any, first_seq: int, last_seq: int) -> None:
    tx.execute(delete(log).where(log.c.event_seq.between(first_seq, last_seq)))
    if last_seq == segment.last_seq:
        this = segments.c.first_seq == segment.first_seq
        tx.execute(update(segments).where(this).values(state="archived"))


def _archive_raw_events(db: Database, before_ms: int, result: Archived) -> Iterator[None]:
    with db.read() as tx:
        first_id, last_id = (tx.value(select(f(ods.c.ods_id))) or 0 for f in (func.min, func.max))
    is_old = (ods.c.event_time < before_ms, ods.c.dwd_status == "projected")
    after_id = first_id - 1
    while after_id < last_id:
        stretch = ods.c.ods_id.between(after_id + 1, after_id + _RAW_FILE_EVENTS)
        with db.read() as tx:
            sizes = select(ods.c.ods_id, ods.c.raw_size).where(stretch, *is_old)
            found = tx.rows(sizes.order_by(ods.c.ods_id))
            # Always the first, then as many as fit.
            before = accumulate((row.raw_size for row in found), initial=0)
            ids = [
                row.ods_id
                for row, used in zip(found, before, strict=False)
                if used < _RAW_FILE_BYTES
            ]
            if ids:
                old = select(*_RAW_COLUMNS).where(ods.c.ods_id.between(ids[0], ids[-1]), *is_old)
                old, stem = old.order_by(ods.c.ods_id), f"raw-{ids[0]:012}-{ids[-1]:012}"
                raw = {"raw": as_arrays(_RAW_COLUMNS, tx.pages(old))}
                file = store_file(db.segment_folder, stem, "FROM raw", raw, _RAW_COMPRESSION)
                _check_holds(db, file.file_name, "", tx.each(old))
        yield
        for first in range(0, len(ids), _ROWS_PER_WRITE):
            with db.write(background=True) as tx:
                _remove_raw_events(
                    tx, ids[first : first + _ROWS_PER_WRITE], (*file, ids[0], ids[-1])
                )
                tx.release_free_space()
            yield
        result.raw_events += len(ids)
        after_id = ids[-1] if len(ids) < len(found) else after_id + _RAW_FILE_EVENTS


def _remove_raw_events(tx: Transaction, ods_ids: Sequence[int], archive: Row) -> None:
    removed = tx.execute(delete(ods).where(tx.one_of(ods.c.ods_id, ods_ids)))
    tx.accumulate(raw_archives, [(*archive, removed)], ["events"])


def _shrink(db: Database) -> Iterator[None]:
    has_more = True
    while has_more:
        with db.write(background=True) as tx:
            has_more = tx.release_free_space()
        yield


def _check_holds(db: Database, file_name: str, order_by: str, rows: Iterator[Any]) -> None:
    """Nothing is removed until it has been read back from the file, row for row."""
    from meterbook.db import duck

    sql = f"FROM {duck.PARQUET_FILES} {order_by and f'ORDER BY {order_by}'}"
    pages = duck.pages(sql, [duck.literal_path(db.segment_folder / file_name)])
    for kept, row in zip_longest((each for page in pages for each in page), rows):
        if row is None or kept != tuple(row):
            raise Conflict(f"{file_name} differs from the database; run: meterbook verify")
