"""Seals closed stretches of the log as Parquet files, sorted by org and time."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import func, select, update

from meterbook.db.database import Database
from meterbook.db.files import StoredFile, is_intact, store_file
from meterbook.db.schema import log, segments
from meterbook.db.transaction import Transaction
from meterbook.log.head import read_head

SEGMENT_EVENTS = 30_000


def sealed_through(tx: Transaction) -> int:
    last = select(segments.c.last_seq).order_by(segments.c.first_seq.desc()).limit(1)
    return tx.value(last) or 0


def seal_next(db: Database, through_seq: int | None = None) -> bool:
    """Seal one segment, and say if there was one. Only `through_seq` can make a short one."""
    with db.read() as tx:
        first_seq = sealed_through(tx) + 1
        last_seq = first_seq + SEGMENT_EVENTS - 1
        if through_seq is not None:
            last_seq = min(last_seq, through_seq)
        if not first_seq <= last_seq <= read_head(tx).event_seq:
            return False
        file = _write(tx, first_seq, last_seq)
        ends = [
            end(time)
            for time in (log.c.occurred_ms, log.c.booked_ms)
            for end in (func.min, func.max)
        ]
        times = tx.row(select(*ends).where(log.c.event_seq.between(first_seq, last_seq)))
    row = (first_seq, last_seq, file.file_name, file.sha256, "sealed", file.size_bytes, *times)
    with db.write(background=True) as tx:
        tx.insert_new(segments, [row])
        winner = tx.value(select(segments.c.file_name).where(segments.c.first_seq == first_seq))
    if winner != file.file_name:
        (db.segment_folder / file.file_name).unlink()
    return True


def seal_lost_again(db: Database) -> None:
    """Replace each lost or damaged file whose lines the database still has."""
    with db.read() as tx:
        copies = tx.rows(select(segments).where(segments.c.state == "sealed"))
    for segment in copies:
        if not is_intact(db.segment_folder / segment.file_name, segment.sha256):
            _seal_again(db, segment)


def _seal_again(db: Database, segment: Any) -> None:
    same = (segments.c.first_seq == segment.first_seq, segments.c.state == "sealed")
    with db.read() as tx:
        if tx.row(select(segments).where(*same)) is None:
            return
        file = _write(tx, segment.first_seq, segment.last_seq)
    with db.write(background=True) as tx:
        tx.execute(update(segments).where(*same).values(file._asdict()))


def lines_in_database(tx: Transaction, first_seq: int, last_seq: int) -> Iterator[Any]:
    wanted = select(log).where(log.c.event_seq.between(first_seq, last_seq))
    return tx.each(wanted.order_by(*log.primary_key.columns))


def _write(tx: Transaction, first_seq: int, last_seq: int) -> StoredFile:
    lines, order = (
        lines_in_database(tx, first_seq, last_seq),
        "org_id, occurred_ms, event_seq, line_no",
    )
    return store_file(
        tx.segment_folder, f"log-{first_seq:012}-{last_seq:012}", log.columns, lines, order
    )
