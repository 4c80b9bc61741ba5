"""The background work, in turn: project a page, advance the rollups that are due, seal, archive."""

import logging
from collections.abc import Iterator

from meterbook.archive.archiving import Archived, archive_steps
from meterbook.db.database import Database
from meterbook.log.sealing import seal_next
from meterbook.projector.storage import Clock
from meterbook.projector.worker import project_page, record_idle_scan
from meterbook.rollups import runner
from meterbook.rollups.kinds import ROLLUPS
from meterbook.rollups.rollup import Rollup
from meterbook.text import describe
from meterbook.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

HEARTBEAT_MS = 5 * SECOND_MS
# Answers are current without the rollups, so they can wait for a page worth folding.
_FOLD_WHEN_IDLE_MS = 250
_FOLD_WHEN_BUSY_MS = 2 * SECOND_MS
_FOLD_RETRY_MS = 5 * SECOND_MS
_SEAL_EVERY_MS = 5 * SECOND_MS

_log = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, db: Database, clock: Clock, archive_after_days: int | None = None) -> None:
        self._db, self._clock, self._archive_after_days = db, clock, archive_after_days
        self._unfolded = 0
        self._last_ms: dict[str, int] = {}
        self._failing: set[str] = set()
        self._behind: set[str] = set()
        self._archiving: Iterator[None] | None = None

    def step(self) -> bool:
        """Do a bounded amount of work, and say whether more is waiting."""
        projected = project_page(self._db, self._clock)
        if self._is_due("heartbeat", HEARTBEAT_MS) and not projected:
            record_idle_scan(self._db, self._clock())
        self._unfolded += projected
        every_ms = _FOLD_WHEN_BUSY_MS if projected else _FOLD_WHEN_IDLE_MS
        if self._unfolded >= runner.PAGE_SIZE or self._is_due("fold", every_ms):
            self._unfolded, self._last_ms["fold"] = 0, self._clock()
            self._behind.update(rollup.name for rollup in ROLLUPS)
        for rollup in ROLLUPS:
            self._advance(rollup)
        has_more_files = self._keep_files()
        return bool(projected or self._behind - self._failing or has_more_files)

    def _advance(self, rollup: Rollup) -> None:
        name = rollup.name
        if name not in self._behind or (
            name in self._failing and not self._is_due(name, _FOLD_RETRY_MS)
        ):
            return
        try:
            if not runner.advance(self._db, rollup, self._clock()):
                self._behind.discard(name)
            self._failing.discard(name)
        except Exception as error:
            self._failing.add(name)
            self._last_ms[name] = self._clock()
            runner.record_failure(self._db, rollup, error, self._clock())

    def _keep_files(self) -> bool:
        """A failure here holds up nothing else: the lines are still in the database."""
        try:
            if self._is_due("seal", MINUTE_MS if "files" in self._failing else _SEAL_EVERY_MS):
                self._failing.discard("files")
                if seal_next(self._db):
                    del self._last_ms["seal"]
                    return True
            if (
                self._archive_after_days
                and not self._archiving
                and self._is_due("archive", HOUR_MS)
            ):
                before_ms = self._clock() - self._archive_after_days * DAY_MS
                self._archiving = archive_steps(
                    self._db, before_ms - before_ms % DAY_MS, Archived()
                )
            if self._archiving and next(self._archiving, "done") == "done":
                self._archiving = None
        except Exception as error:
            _log.error("sealing or archiving failed", extra={"cause": describe(error)})
            self._failing.add("files")
            self._archiving = None
        return self._archiving is not None

    def _is_due(self, task: str, every_ms: int) -> bool:
        now_ms = self._clock()
        if 0 <= now_ms - self._last_ms.get(task, -every_ms) < every_ms:
            return False
        self._last_ms[task] = now_ms
        return True


def fold_all(db: Database, clock: Clock) -> None:
    """Bring every rollup up to the head of the log, but for one that fails, which is recorded."""
    for rollup in ROLLUPS:
        try:
            while runner.advance(db, rollup, clock()):
                pass
        except Exception as error:
            runner.record_failure(db, rollup, error, clock())
