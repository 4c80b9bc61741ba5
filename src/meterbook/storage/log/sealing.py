"""Seals closed parts of the log as Parquet files, sorted by org and time."""

from typing import Any

import numpy as np
from sqlalchemy import select, update

from meterbook.storage.database import Database
from meterbook.storage.files import StoredFile, as_arrays
from meterbook.storage.labels import with_tags
from meterbook.storage.log.head import read_head
from meterbook.storage.log.reading import segments_as_table
from meterbook.storage.log.scan import sealed_through
from meterbook.storage.parquet import check_same
from meterbook.storage.schema import SEGMENT_COLUMNS, label_sets, log, segments, tag_sets
from meterbook.storage.transaction import Transaction

SEGMENT_EVENTS = 30_000
_SPELLED = [column.name for column in SEGMENT_COLUMNS if column.table is not log]


def seal_next(db: Database, through_seq: int | None = None) -> bool:
    """Seal one segment, and say if there was one. Only `through_seq` can make a short one."""
    with db.read() as tx:
        first_seq = sealed_through(tx) + 1
        last_seq = first_seq + SEGMENT_EVENTS - 1
        if through_seq is not None:
            last_seq = min(last_seq, through_seq)
        if not first_seq <= last_seq <= read_head(tx).event_seq:
            return False
        file, times = _write(tx, first_seq, last_seq)
    row = (first_seq, last_seq, file.file_name, file.sha256, "sealed", file.size_bytes, *times)
    with db.write(background=True) as tx:
        tx.insert_new(segments, [row])
        winner = tx.value(select(segments.c.file_name).where(segments.c.first_seq == first_seq))
    if winner != file.file_name:
        db.archive.remove(file.file_name)
    return True


def seal_lost_again(db: Database) -> None:
    """Replace each lost or damaged file whose lines the database still has."""
    with db.read() as tx:
        copies = tx.rows(select(segments).where(segments.c.state == "sealed"))
    for segment in copies:
        if not db.archive.is_sound(segment):
            _seal_again(db, segment)


def _seal_again(db: Database, segment: Any) -> None:
    same = (segments.c.first_seq == segment.first_seq, segments.c.state == "sealed")
    with db.read() as tx:
        if tx.row(select(segments).where(*same)) is None:
            return
        file, _ = _write(tx, segment.first_seq, segment.last_seq)
    with db.write(background=True) as tx:
        tx.execute(update(segments).where(*same).values(file._asdict()))


def check_segment(tx: Transaction, segment: Any) -> None:
    """Raise unless the segment's file holds exactly the lines that the database has for it."""
    in_database = (
        select(*SEGMENT_COLUMNS)
        .select_from(with_tags(log, log))
        .outerjoin(label_sets, label_sets.c.label_no == log.c.label_no)
        .where(log.c.event_seq.between(segment.first_seq, segment.last_seq))
        .order_by(*log.primary_key.columns)
    )
    source, parameters = segments_as_table(tx, [segment.file_name])
    sql = f"FROM {source} ORDER BY event_seq, line_no"
    check_same(segment.file_name, sql, parameters, tx.each(in_database))


def lines_of(
    tx: Transaction, first_seq: int, last_seq: int
) -> tuple[str, dict[str, dict[str, Any]]]:
    """SQL for DuckDB that spells out some of the database's lines, and the tables that it reads."""
    unused = read_head(tx).unused_measures()
    used = [column for column in log.c if column.name not in unused]
    wanted = select(*used).where(log.c.event_seq.between(first_seq, last_seq))
    lines = as_arrays(used, tx.pages(wanted, 1_000))
    order = np.lexsort((lines["occurred_ms"], lines["org_no"]))
    tables = {"lines": lines}
    for name in lines:
        lines[name] = lines[name][order]
    for table in (label_sets, tag_sets):
        number = table.columns[0]
        named = select(table).where(tx.one_of(number, {*lines[number.name].tolist()}))
        tables[table.name] = as_arrays(list(table.columns), tx.pages(named))
    numbers = [f"0::BIGINT AS {c.name}" if c.name in unused else f"lines.{c.name}" for c in log.c]
    sql = (
        f"SELECT {', '.join([*numbers, *_SPELLED])} FROM lines"
        " LEFT JOIN label_sets USING (label_no) LEFT JOIN tag_sets USING (tag_no)"
    )
    return sql, tables


def _write(tx: Transaction, first_seq: int, last_seq: int) -> tuple[StoredFile, list[int]]:
    """The file, and the least and the greatest of its lines' two times."""
    sql, tables = lines_of(tx, first_seq, last_seq)
    file = tx.archive.store(f"log-{first_seq:012}-{last_seq:012}", sql, tables)
    times = (tables["lines"]["occurred_ms"], tables["lines"]["booked_ms"])
    return file, [int(end) for each in times for end in (each.min(), each.max())]
