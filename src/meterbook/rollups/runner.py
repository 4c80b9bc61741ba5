"""Advances a rollup by one page of the log. Its rows and its checkpoint commit together."""

import logging
from typing import Any

from sqlalchemy import select, update

from meterbook.db.database import Database
from meterbook.db.schema import checkpoints, log
from meterbook.db.transaction import Row, Transaction
from meterbook.installation import read_installation
from meterbook.log.head import read_head
from meterbook.rollups.fold import columns_read, fold
from meterbook.rollups.kinds import Rollup
from meterbook.text import describe

PAGE_SIZE = 5_000
# Usage spread thinly over time makes many rows from few events, and ingest waits for the write.
ROWS_PER_WRITE_MAX = 12_000

_SIGNED = ("correction_micros", "refund_micros")
_log = logging.getLogger(__name__)


def read_checkpoint(tx: Transaction, rollup: Rollup) -> Any:
    return tx.row(select(checkpoints).where(checkpoints.c.name == rollup.name))


def advance(db: Database, rollup: Rollup, now_ms: int, page_size: int = PAGE_SIZE) -> int:
    """Fold the next page, and return how many projection events are left after it."""
    with db.read() as tx:
        checkpoint, head_seq = read_checkpoint(tx, rollup), read_head(tx).event_seq
        if checkpoint.seq == head_seq:
            return 0
        calendar = read_installation(tx).calendar
        columns = [log.c[name] for name in columns_read(rollup)]
        count = min(page_size, head_seq - checkpoint.seq)
        while True:
            page = log.c.event_seq.between(checkpoint.seq + 1, checkpoint.seq + count)
            lines = tx.rows(select(*columns).where(page))
            rows = fold(rollup, lines, calendar, checkpoint.generation)
            if len(rows) <= ROWS_PER_WRITE_MAX or count == 1:
                break
            count = max(1, count * ROWS_PER_WRITE_MAX * 3 // (4 * len(rows)))

    with db.write(background=True) as tx:
        # Compare and set: if another runner got here first, this page is dropped whole.
        if tx.execute(
            update(checkpoints)
            .where(checkpoints.c.name == rollup.name, checkpoints.c.seq == checkpoint.seq)
            .where(checkpoints.c.generation == checkpoint.generation)
            .values(seq=checkpoint.seq + count, last_success_ms=now_ms, last_error=None)
        ):
            add_rows(tx, rollup, rows)
    return int(head_seq - checkpoint.seq - count)


def add_rows(tx: Transaction, rollup: Rollup, rows: list[Row]) -> None:
    """Rows that come to nothing are removed, as a rebuild would never have made them."""
    tx.accumulate(rollup.table, rows, rollup.measures)
    key, sums_at = list(rollup.table.primary_key.columns), -len(rollup.measures)
    # Refunds and corrections can sum to less than zero, so for them a rise can empty a row too.
    signed_at = [sums_at + n for n, name in enumerate(rollup.measures) if name in _SIGNED]
    suspects = [
        row[: len(key)]
        for row in rows
        if min(row[sums_at:]) < 0 or any(map(row.__getitem__, signed_at))
    ]
    tx.delete(rollup.table, suspects, *(rollup.table.c[name] == 0 for name in rollup.measures))


def record_failure(db: Database, rollup: Rollup, error: Exception, now_ms: int) -> None:
    cause = describe(error)
    _log.error("a rollup could not advance", extra={"rollup": rollup.name, "cause": cause})
    with db.write(background=True) as tx:
        tx.execute(
            update(checkpoints)
            .where(checkpoints.c.name == rollup.name)
            .values(last_error=cause, last_error_ms=now_ms)
        )
