"""Keeps the log sealed, and old raw events archived or deleted."""

import logging
from collections.abc import Iterator

from meterbook.core.system.settings import Settings
from meterbook.core.text import describe
from meterbook.core.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Clock
from meterbook.ops.archive.archiving import archive_raw_events
from meterbook.ops.archive.deleting import delete_old_events
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.archived import sealed_files
from meterbook.storage.database import Database
from meterbook.storage.log.sealing import seal_lost_again, seal_next

_SEAL_EVERY_MS = 2 * SECOND_MS
_MEND_EVERY_MS = 10 * MINUTE_MS
_ARCHIVE_EVERY_MS = 12 * HOUR_MS

_log = logging.getLogger(__name__)


class Filing(Worker):
    def __init__(self, db: Database, clock: Clock, settings: Settings) -> None:
        super().__init__(db, clock)
        self._settings, self._is_failing = settings, False
        self._steps: Iterator[int] | None = None

    def step(self) -> bool:
        """A failure here holds up nothing else, since the database still has everything."""
        try:
            if self._is_due("seal", MINUTE_MS if self._is_failing else _SEAL_EVERY_MS):
                self._is_failing = False
                if seal_next(self._db):
                    del self._last_ms["seal"]
                    return True
            self._steps = self._steps or self._next_job()
            if self._steps and next(self._steps, None) is None:
                self._steps = None
                return True
        except Exception as error:
            _log.error("sealing or archiving failed", extra={"cause": describe(error)})
            self._is_failing, self._steps = True, None
        return self._steps is not None

    def _next_job(self) -> Iterator[int] | None:
        db, settings, now_ms = self._db, self._settings, self._clock()
        if settings.raw_days and self._is_due("delete", MINUTE_MS):
            return delete_old_events(db, now_ms - settings.raw_days * DAY_MS)
        if settings.archive_after_days and self._is_due("archive", _ARCHIVE_EVERY_MS):
            before_ms = now_ms - settings.archive_after_days * DAY_MS
            return archive_raw_events(db, before_ms - before_ms % DAY_MS)
        if self._is_due("mend", _MEND_EVERY_MS):
            with db.read() as tx:
                sealed = sealed_files(tx)
            if db.archive.lost_among(sealed):
                seal_lost_again(db)
        return None
