"""Copies closed parts of the log to Parquet files, sorted by org and time."""

from typing import Any

import numpy as np
from sqlalchemy import select

from meterbook.core.times import LAST_MS
from meterbook.storage.database import Database
from meterbook.storage.files import as_arrays
from meterbook.storage.log.head import lock_head, read_head
from meterbook.storage.log.lines import arrays_of_table
from meterbook.storage.log.scan import Scan, by_sequence, sealed_through
from meterbook.storage.schema import LINE_NUMBERS, LINE_TEXTS, label_sets, segments, tag_sets
from meterbook.storage.transaction import Transaction

SEGMENT_EVENTS = 30_000


def seal_next(db: Database, through_seq: int | None = None) -> bool:
    """Seal one segment, and say if there was one. Only `through_seq` can make a short one."""
    with db.read() as tx:
        first_seq = sealed_through(tx) + 1
        last_seq = first_seq + SEGMENT_EVENTS - 1
        if through_seq is not None:
            last_seq = min(last_seq, through_seq)
        if not first_seq <= last_seq <= read_head(tx).event_seq:
            return False
    _seal(db, first_seq, last_seq, None)
    return True


def seal_so_far(db: Database) -> None:
    with db.read() as tx:
        head_seq = read_head(tx).event_seq
    while seal_next(db, head_seq):
        pass


def seal_lost_again(db: Database) -> None:
    """Replace each file that is lost or damaged."""
    with db.read() as tx:
        sealed = tx.rows(select(segments))
    for segment in sealed:
        if not db.archive.is_sound(segment):
            _seal(db, segment.first_seq, segment.last_seq, segment.file_name)


def lines_of(
    tx: Transaction, first_seq: int, last_seq: int
) -> tuple[str, dict[str, dict[str, Any]]]:
    """SQL for DuckDB that spells out some of the database's lines, and the tables that it reads.

    It leaves out the measures that no line has ever held.
    """
    unused, scan = read_head(tx).unused_measures(), Scan(first_seq - 1, last_seq)
    used = [name for name in LINE_NUMBERS if name not in unused]
    table_slice = by_sequence(scan, scan.after_seq, last_seq)
    lines = dict(zip(used, arrays_of_table(tx, table_slice, scan, used), strict=True))
    order = np.lexsort((lines["occurred_ms"], lines["org_no"]))
    tables = {"lines": lines}
    for name in lines:
        lines[name] = lines[name][order]
    for table in (label_sets, tag_sets):
        number = table.columns[0]
        # The first rows are taken too, because an empty table would have no types.
        named = select(table).where(tx.one_of(number, {0, 1, *lines[number.name].tolist()}))
        tables[table.name] = as_arrays(list(table.columns), tx.pages(named))
    sql = (
        f"SELECT {', '.join([*(f'lines.{name}' for name in used), *LINE_TEXTS])} FROM lines"
        " LEFT JOIN label_sets USING (label_no) LEFT JOIN tag_sets USING (tag_no)"
    )
    return sql, tables


def _seal(db: Database, first_seq: int, last_seq: int, in_place_of: str | None) -> None:
    with db.read() as tx:
        erasures, (sql, tables) = read_head(tx).erasures, lines_of(tx, first_seq, last_seq)
    file = db.archive.store(f"log-{first_seq:012}-{last_seq:012}", sql, tables)
    times = (tables["lines"]["occurred_ms"], tables["lines"]["booked_ms"])
    ends = [int(end) for t in times for end in (t.min(initial=LAST_MS), t.max(initial=0))]
    named = select(segments.c.file_name).where(segments.c.first_seq == first_seq)
    with db.write(background=True) as tx:
        # Another node may have been first, or someone whom the file names may have been erased.
        if lock_head(tx, is_counted=False).erasures == erasures and tx.value(named) == in_place_of:
            tx.replace(segments, [(first_seq, last_seq, *file, *ends)])
        winner = tx.value(named)
    for name in {file.file_name, in_place_of or winner} - {winner}:
        db.archive.remove(name)
