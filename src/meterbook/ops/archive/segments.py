"""Removes the lines of a sealed segment from the database."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import delete, select, update

from meterbook.core.errors import Conflict
from meterbook.storage.database import Database
from meterbook.storage.log.sealing import check_segment
from meterbook.storage.schema import checkpoints, log, segments
from meterbook.storage.transaction import Transaction

_EVENTS_PER_WRITE = 2_000


def archive_segment(db: Database, first_seq: int) -> Iterator[None]:
    this = segments.c.first_seq == first_seq
    with db.read() as tx:
        segment = tx.row(select(segments).where(this))
        if not db.archive.is_sound(segment):
            raise Conflict(f"{segment.file_name} is missing or damaged; restore it from a backup")
        if segment.state == "sealed":
            check_segment(tx, segment)
    # From here on readers take these lines from the file, however many are still in the table.
    with db.write(background=True) as tx:
        # A rebuild's switch reads the log while it holds these locks. On PostgreSQL it has no
        # snapshot, so the lines must not leave meanwhile.
        tx.rows(select(checkpoints).order_by(checkpoints.c.name).with_for_update())
        tx.execute(
            update(segments).where(this, segments.c.state == "sealed").values(state="archiving")
        )
    for seq in range(first_seq, segment.last_seq + 1, _EVENTS_PER_WRITE):
        last_seq = min(seq + _EVENTS_PER_WRITE - 1, segment.last_seq)
        with db.write(background=True) as tx:
            _remove_lines(tx, segment, seq, last_seq)
            tx.release_free_space()
        yield


def _remove_lines(tx: Transaction, segment: Any, first_seq: int, last_seq: int) -> None:
    tx.execute(delete(log).where(log.c.event_seq.between(first_seq, last_seq)))
    if last_seq == segment.last_seq:
        this = segments.c.first_seq == segment.first_seq
        tx.execute(update(segments).where(this).values(state="archived"))
