"""Keeps ClickHouse filled, in place of the rollups."""

from meterbook.core.errors import LacksLines, MeterbookError
from meterbook.core.text import describe
from meterbook.core.times import MINUTE_MS, SECOND_MS, Clock
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.database import Database
from meterbook.storage.log.loading import check_loaded, load_next, note_problem, start_afresh
from meterbook.storage.log.loads import read_loaded

_LOAD_EVERY_MS = SECOND_MS
_CHECK_EVERY_MS = 5 * SECOND_MS
# Missing lines are taken for a replica that is catching up, until every check for so long agrees.
_LAG_MS_MAX, _LAG_ON_A_CLUSTER_MS_MAX = MINUTE_MS // 2, 30 * MINUTE_MS


class Loading(Worker):
    def __init__(self, db: Database, clock: Clock) -> None:
        super().__init__(db, clock)
        self._left, self._lacking_since_ms = 0, 0
        self.problem: str | None = None

    def step(self) -> bool:
        every_ms = _CHECK_EVERY_MS if self.problem else _LOAD_EVERY_MS
        if self._left or self._is_due("load", every_ms):
            self.load(must_check=self._is_due("check", _CHECK_EVERY_MS) or bool(self.problem))
        return self._left > 0

    def load(self, must_check: bool) -> int:
        """Return how many events are left. A failure is recorded, and is in `problem`."""
        db, now_ms, self._left = self._db, self._clock(), 0
        assert db.clickhouse is not None
        try:
            if must_check:
                self._check(now_ms)
            self._left, self.problem = load_next(db, now_ms), None
        except Exception as error:
            self.problem = str(error) if isinstance(error, MeterbookError) else describe(error)
        note_problem(db, self.problem, now_ms)
        return self._left

    def _check(self, now_ms: int) -> None:
        db = self._db
        assert db.clickhouse is not None
        with db.read() as tx:
            loaded = read_loaded(tx)
        try:
            if loaded.last_no:
                check_loaded(db.clickhouse, loaded)
        except LacksLines:
            self._lacking_since_ms = self._lacking_since_ms or now_ms
            lag_ms_max = _LAG_ON_A_CLUSTER_MS_MAX if db.clickhouse.cluster else _LAG_MS_MAX
            if now_ms - self._lacking_since_ms < lag_ms_max:
                raise
            with db.read() as tx:
                is_same = read_loaded(tx).table_name == loaded.table_name
            if is_same:  # or another node has begun afresh already
                start_afresh(db)
        self._lacking_since_ms = 0
