"""Keeps the projector going."""

from meterbook.books.projector.worker import project_page, record_idle_scan
from meterbook.core.times import SECOND_MS, Clock
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.database import Database

HEARTBEAT_MS = 5 * SECOND_MS
# Each page costs a sync, and as much as about a hundred events, so it pays to let events gather.
_GATHER_SECONDS = 0.2
_WORTH_A_PAGE = 500


class Projecting(Worker):
    def __init__(self, db: Database, clock: Clock, share: tuple[int, int] = (0, 1)) -> None:
        super().__init__(db, clock)
        self._share = share

    def step(self) -> bool:
        projected = project_page(self._db, self._clock, share=self._share)
        self.rest_seconds = _GATHER_SECONDS if 0 < projected < _WORTH_A_PAGE else 0
        if self._is_due("heartbeat", HEARTBEAT_MS) and not projected:
            record_idle_scan(self._db, self._clock())
        return projected > 0
