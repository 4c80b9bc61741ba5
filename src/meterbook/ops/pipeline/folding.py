"""Keeps the rollups current."""

from collections.abc import Callable

from sqlalchemy import select

from meterbook.core.text import describe
from meterbook.core.times import SECOND_MS, Clock
from meterbook.ops.pipeline.clickhouse import Loading
from meterbook.ops.pipeline.worker import Worker
from meterbook.reports.rollups import runner
from meterbook.reports.rollups.kinds import ROLLUPS
from meterbook.reports.rollups.rollup import Rollup
from meterbook.storage.database import Database
from meterbook.storage.log.head import read_head
from meterbook.storage.schema import checkpoints

# Answers are current without the rollups, so under load they wait for a page worth folding.
_FOLD_WHEN_BUSY_MS = SECOND_MS
_QUIET_MS = 400
_FOLD_RETRY_MS = 5 * SECOND_MS


class Folding(Worker):
    def __init__(self, db: Database, clock: Clock) -> None:
        super().__init__(db, clock)
        self._seen_seq = self._grew_ms = 0
        self._failing: set[str] = set()
        self._behind: set[str] = set()
        self._pages = runner.Pages()

    def step(self) -> bool:
        with self._db.read() as tx:
            head_seq = read_head(tx).event_seq
            lags = {row.name: head_seq - row.seq for row in tx.rows(select(checkpoints))}
        if head_seq != self._seen_seq:
            self._seen_seq, self._grew_ms = head_seq, self._clock()
        is_quiet = not 0 <= self._clock() - self._grew_ms < _QUIET_MS
        is_time = is_quiet or self._is_due("fold", _FOLD_WHEN_BUSY_MS)
        self._behind = {n for n, lag in lags.items() if lag >= (1 if is_time else runner.PAGE_SIZE)}
        for rollup in ROLLUPS:
            self._advance(rollup)
        self._pages.read.clear()
        return bool(self._behind - self._failing)

    def _advance(self, rollup: Rollup) -> None:
        name = rollup.name
        if name not in self._behind or (
            name in self._failing and not self._is_due(name, _FOLD_RETRY_MS)
        ):
            return
        try:
            if not runner.advance(self._db, rollup, self._clock(), self._pages):
                self._behind.discard(name)
            self._failing.discard(name)
        except Exception as error:
            self._failing.add(name)
            self._last_ms[name] = self._clock()
            runner.record_failure(self._db, rollup, error, self._clock())


def fold_all(
    db: Database, clock: Clock, progress: Callable[[float], None] = lambda _: None
) -> list[str]:
    """Bring the rollups, or ClickHouse, up to the log's head. Return the failures, as recorded."""
    if db.clickhouse:
        loading = Loading(db, clock)
        most = left = loading.load(must_check=True)
        while left:
            progress(1 - (left := loading.load(must_check=False)) / max(most, left))
        return [loading.problem] if loading.problem else []
    failures, behind, pages = [], list(ROLLUPS), runner.Pages()
    most = 1
    while behind:
        pages.read.clear()
        for rollup in tuple(behind):
            try:
                if left := runner.advance(db, rollup, clock(), pages):
                    progress(1 - left / (most := max(most, left)))
                    continue
            except Exception as error:
                runner.record_failure(db, rollup, error, clock())
                failures.append(f"the rollup {rollup.name} cannot advance: {describe(error)}")
            behind.remove(rollup)
    return failures
