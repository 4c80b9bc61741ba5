"""Takes events without ever blocking a call, and sees them to the WAL and on to the collector."""

import logging
import threading
import time
from collections import deque
from pathlib import Path
from typing import Self

from meterbook.core.events.event import UsageEvent
from meterbook.core.text import describe
from meterbook.core.times import duration_seconds, now_ms
from meterbook.proxy.config import Events
from meterbook.proxy.outbox.collector import Collector
from meterbook.proxy.outbox.metrics import Metrics
from meterbook.proxy.outbox.numbering import Numbering
from meterbook.proxy.outbox.uploader import Uploader
from meterbook.proxy.outbox.wal import Wal

# Events are gathered this long for one write, well inside the 100 ms that a kill may lose.
_GATHER_SECONDS = 0.02
_WRITE_SIZE = 128
_SYNC_SECONDS = 1
_RETRY_SECONDS = 0.5
_LAST_UPLOAD_SECONDS = 5

_log = logging.getLogger(__name__)


def collector_of(config: Events) -> Collector:
    return Collector(config.collector_url, config.collector_token)


class Outbox:
    def __init__(self, config: Events) -> None:
        self.metrics = Metrics()
        self._capacity = config.queue_capacity
        self._wal = Wal(Path(config.wal_dir), config.wal_max_bytes, now_ms)
        self._numbering = Numbering(self._wal.folder, "proxy")
        # Less the time that an event can spend in the queue.
        interval_seconds = max(
            _GATHER_SECONDS, duration_seconds(config.upload_interval) - 2 * _GATHER_SECONDS
        )
        self.uploader = Uploader(
            self._wal, self.metrics, collector_of(config), config.batch_size, interval_seconds
        )
        self.wal_problem: str | None = None
        self.sync_problem: str | None = None
        self._queue: deque[UsageEvent] = deque()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._writer, self._syncer, self._sender = (
            threading.Thread(target=work, daemon=True)
            for work in (self._write, self._sync, self.uploader.run)
        )
        self.metrics.queue_depth.set_function(self._queue.__len__)
        self.metrics.backlog.set_function(self._wal.backlog_bytes)

    def __enter__(self) -> Self:
        for thread in (self._writer, self._syncer, self._sender):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._woken.set()
        self._writer.join()
        self._syncer.join()
        self.uploader.stop()
        self._sender.join(_LAST_UPLOAD_SECONDS)
        self._numbering.close()
        if self._queue:
            _log.error(
                "events were lost: the WAL cannot be written", extra={"count": len(self._queue)}
            )
        self._wal.close()

    def put(self, event: UsageEvent) -> None:
        self.metrics.generated.inc()
        self._numbering.number(event)  # first, so that one which is dropped leaves a gap
        if len(self._queue) >= self._capacity:
            self.metrics.dropped.inc()
            return
        self._queue.append(event)
        self.metrics.enqueued.inc()
        if not self._woken.is_set():
            self._woken.set()

    def _write(self) -> None:
        while not self._stopping.is_set():
            self._woken.wait()
            time.sleep(_GATHER_SECONDS)
            self._woken.clear()
            while not self._empty_queue() and not self._stopping.wait(_RETRY_SECONDS):
                pass
        self._empty_queue()

    def _empty_queue(self) -> bool:
        """Events leave the queue only once written, so a briefly full disk loses none."""
        while events := [self._queue[n] for n in range(min(len(self._queue), _WRITE_SIZE))]:
            try:
                self._wal.append(events)
            except OSError as error:
                self.metrics.append_failed.inc()
                if self.wal_problem is None:
                    _log.error("the WAL cannot be written", extra={"cause": describe(error)})
                self.wal_problem = error.strerror or "the WAL cannot be written"
                return False
            self.wal_problem = None
            for _ in events:
                self._queue.popleft()
            self.uploader.announce(len(events))
        return True

    def _sync(self) -> None:
        """Apart from the writer, whom a slow disk's sync would otherwise hold up."""
        while not self._stopping.wait(_SYNC_SECONDS):
            try:
                self._wal.sync()
                self.sync_problem = None
            except OSError as error:
                if self.sync_problem is None:
                    _log.error("the WAL cannot be synced", extra={"cause": describe(error)})
                self.sync_problem = f"the WAL cannot be synced: {error.strerror}"
