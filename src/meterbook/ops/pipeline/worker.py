"""What a background process runs, a step at a time."""

from abc import ABC, abstractmethod

from meterbook.core.times import Clock
from meterbook.storage.database import Database


class Worker(ABC):
    # How long to let work gather before the next step, even if some is waiting.
    rest_seconds = 0.0

    def __init__(self, db: Database, clock: Clock) -> None:
        self._db, self._clock = db, clock
        self._last_ms: dict[str, int] = {}

    @abstractmethod
    def step(self) -> bool:
        """Do a bounded amount of work, and say whether more is waiting."""

    def _is_due(self, task: str, every_ms: int) -> bool:
        now_ms = self._clock()
        if 0 <= now_ms - self._last_ms.get(task, -every_ms) < every_ms:
            return False
        self._last_ms[task] = now_ms
        return True


class OneThread(Worker):
    """Two workers on one thread, where they would otherwise only take the GIL from each other."""

    def __init__(self, first: Worker, second: Worker) -> None:
        super().__init__(first._db, first._clock)
        self._first, self._second = first, second

    def step(self) -> bool:
        has_more = self._first.step(), self._second.step()
        self.rest_seconds = 0 if has_more[1] else self._first.rest_seconds
        return any(has_more)
