"""Advances a rollup by one page of the log. Its rows and its checkpoint commit together."""

import logging
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select, update

from meterbook.core.text import describe
from meterbook.reports.rollups.rollup import Rollup, grid_at
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import read_head
from meterbook.storage.log.lines import Grid, Lines, read_lines
from meterbook.storage.log.scan import Scan
from meterbook.storage.schema import checkpoints
from meterbook.storage.transaction import Transaction

PAGE_SIZE = 10_000
# Usage spread thinly over time makes many rows from few events, and ingest waits for the write.
ROWS_PER_WRITE_MAX = 12_000

_log = logging.getLogger(__name__)


@dataclass
class Pages:
    """Shared by rollups that move together, so that each page of the log is read once."""

    # This is lowered while pages make too many rows. Otherwise each would be folded twice.
    size: int = PAGE_SIZE
    # By checkpoint, a number of events and their lines. The caller clears it after each round.
    read: dict[int, tuple[int, Lines]] = field(default_factory=dict)


def read_checkpoint(tx: Transaction, rollup: Rollup) -> Any:
    return tx.row(select(checkpoints).where(checkpoints.c.name == rollup.name))


def advance(db: Database, rollup: Rollup, now_ms: int, pages: Pages) -> int:
    """Fold the next page, and return how many projection events are left after it."""
    with db.read() as tx:
        checkpoint, head_seq = read_checkpoint(tx, rollup), read_head(tx).event_seq
        if checkpoint.seq >= head_seq:
            return 0
        calendar = read_installation(tx).calendar
        grid = Grid(calendar, checkpoint.hours_from_ms)
        if not checkpoint.seq:
            grid = grid_at(calendar, now_ms)
        shared = pages.read.get(checkpoint.seq)
        count, lines = shared or (min(pages.size, head_seq - checkpoint.seq), None)
        while True:
            lines = lines or read_lines(tx, Scan(checkpoint.seq, checkpoint.seq + count))
            pages.read[checkpoint.seq] = count, lines
            rows = list(rollup.fold(lines, grid, checkpoint.generation))
            if len(rows) <= ROWS_PER_WRITE_MAX or count == 1:
                break
            count, lines = max(1, count * ROWS_PER_WRITE_MAX * 3 // (4 * len(rows))), None
            pages.size = count
        if not shared and len(rows) < ROWS_PER_WRITE_MAX // 2:
            pages.size = min(PAGE_SIZE, 2 * pages.size)
        rows = rollup.prepare(tx, rows)

    with db.write(background=True) as tx:
        # The page is dropped if another runner, a rebuild or an erasure was first.
        tx.rows(
            select(checkpoints.c.seq).where(checkpoints.c.name == rollup.name).with_for_update()
        )
        if read_head(tx).erasures == lines.erasures and tx.execute(
            update(checkpoints)
            .where(checkpoints.c.name == rollup.name, checkpoints.c.seq == checkpoint.seq)
            .where(checkpoints.c.generation == checkpoint.generation)
            .values(seq=checkpoint.seq + count, last_success_ms=now_ms, last_error=None)
            .values(hours_from_ms=grid.hours_from_ms)
        ):
            rollup.store(tx, rows)
    return int(head_seq - checkpoint.seq - count)


def record_failure(db: Database, rollup: Rollup, error: Exception, now_ms: int) -> None:
    cause = describe(error.__cause__ or error)
    _log.error("a rollup could not advance", extra={"rollup": rollup.name, "cause": cause})
    with db.write(background=True) as tx:
        tx.execute(
            update(checkpoints)
            .where(checkpoints.c.name == rollup.name)
            .values(last_error=cause, last_error_ms=now_ms)
        )
