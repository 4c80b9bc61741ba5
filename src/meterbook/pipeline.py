"""The background work, in turn: project a page, then let each rollup that is due advance."""

from meterbook.db.database import Database
from meterbook.projector.storage import Clock
from meterbook.projector.worker import project_page, record_idle_scan
from meterbook.rollups import runner
from meterbook.rollups.kinds import ROLLUPS
from meterbook.times import SECOND_MS

HEARTBEAT_MS = 5 * SECOND_MS
# Answers are current without the rollups, so they can wait for a page worth folding.
_FOLD_EVERY_MS = 250
_FOLD_RETRY_MS = 5 * SECOND_MS


class Pipeline:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock
        self._unfolded = 0
        self._last_ms: dict[str, int] = {}
        self._failing: set[str] = set()
        self._behind: set[str] = set()

    def step(self) -> bool:
        """Do a bounded amount of work, and say whether more is waiting."""
        projected = project_page(self._db, self._clock)
        if self._is_due("heartbeat", HEARTBEAT_MS) and not projected:
            record_idle_scan(self._db, self._clock())
        self._unfolded += projected
        is_full = self._unfolded >= runner.PAGE_SIZE
        # Under a backlog only full pages are folded: they cost far less for each event.
        is_time = is_full or self._is_due(
            "fold", 4 * _FOLD_EVERY_MS if projected else _FOLD_EVERY_MS
        )
        if is_time:
            self._unfolded = 0
        for rollup in ROLLUPS:
            if rollup.name in self._failing:
                if not self._is_due(rollup.name, _FOLD_RETRY_MS):
                    continue
            elif not is_time and rollup.name not in self._behind:
                continue
            self._behind.discard(rollup.name)
            try:
                if runner.advance(self._db, rollup, self._clock()):
                    self._behind.add(rollup.name)
                self._failing.discard(rollup.name)
            except Exception as error:
                self._failing.add(rollup.name)
                self._last_ms[rollup.name] = self._clock()
                runner.record_failure(self._db, rollup, error, self._clock())
        return bool(projected or self._behind)

    def _is_due(self, task: str, every_ms: int) -> bool:
        now_ms = self._clock()
        if 0 <= now_ms - self._last_ms.get(task, -every_ms) < every_ms:
            return False
        self._last_ms[task] = now_ms
        return True


def fold_all(db: Database, clock: Clock) -> None:
    """Bring every rollup up to the head of the log."""
    for rollup in ROLLUPS:
        while runner.advance(db, rollup, clock()):
            pass
