"""Archives what is older than a time. Each step commits alone, so a crash loses only progress.

Executions, the ledger and the keys of raw events stay, so a resend, a refund or a late
settlement works the same on an archived month.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import func, select

from meterbook.ops.archive.raw_events import archive_raw_events
from meterbook.ops.archive.segments import archive_segment
from meterbook.storage.database import Database
from meterbook.storage.log.head import read_head
from meterbook.storage.log.scan import sealed_through
from meterbook.storage.log.sealing import seal_lost_again, seal_next
from meterbook.storage.schema import checkpoints, log, segments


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
    """Archive in steps. Each step does a bounded amount of work."""
    seal_lost_again(db)
    _seal_old_events(db, before_ms)
    with db.read() as tx:
        unarchived = tx.rows(select(segments).where(segments.c.state != "archived"))
        # ClickHouse is filled from the files, so nothing has to wait for it.
        passed_seq = (
            sealed_through(tx) if db.clickhouse else tx.value(select(func.min(checkpoints.c.seq)))
        )
    for segment in unarchived:
        is_due = segment.max_occurred_ms < before_ms and segment.last_seq <= passed_seq
        if is_due or segment.state == "archiving":
            yield from archive_segment(db, segment.first_seq)
            result.segments += 1
            result.projection_events += segment.last_seq - segment.first_seq + 1
    for removed in archive_raw_events(db, before_ms):
        result.raw_events += removed
        yield
    if result.segments or result.raw_events:
        yield from _shrink(db)


def _shrink(db: Database) -> Iterator[None]:
    has_more = True
    while has_more:
        with db.write(background=True) as tx:
            has_more = tx.release_free_space()
        yield
