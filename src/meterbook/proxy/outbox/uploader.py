"""Sends the WAL to the collector, from where it last stopped, and never gives up."""

import logging
import threading

from meterbook.core.errors import Unavailable
from meterbook.core.text import describe
from meterbook.proxy.outbox.collector import Collector, deliver
from meterbook.proxy.outbox.metrics import Metrics
from meterbook.proxy.outbox.wal import Wal

BACK_OFF_SECONDS = (5, 15, 60, 300)

_log = logging.getLogger(__name__)


class Uploader:
    def __init__(
        self,
        wal: Wal,
        metrics: Metrics,
        collector: Collector,
        batch_size: int,
        interval_seconds: float,
    ) -> None:
        self._wal, self._metrics, self._collector = wal, metrics, collector
        self._batch_size, self._interval_seconds = batch_size, interval_seconds
        self._woken = threading.Event()
        self._is_stopping = False
        self._unannounced = 0
        self._failures = 0
        self._tried = collector
        self.problem: str | None = None

    def run(self) -> None:
        while not self._is_stopping:
            wait_seconds = self.step()
            if self._failures and self._tried == self._collector and not self._is_stopping:
                self._woken.clear()  # a batch announced during the failure must not cut it short
            self._woken.wait(wait_seconds)
            self._woken.clear()
        self.step()

    def step(self) -> float:
        """Send batches back to back while there is a backlog. Return how long to wait."""
        self._unannounced, self._tried = 0, self._collector
        try:
            while self._send_batch():
                pass
        except Exception as error:
            self.problem = str(error) if isinstance(error, Unavailable) else describe(error)
            wait_seconds = BACK_OFF_SECONDS[min(self._failures, len(BACK_OFF_SECONDS) - 1)]
            self._failures += 1
            _log.warning(
                "an upload failed", extra={"cause": self.problem, "retry_in": wait_seconds}
            )
            return wait_seconds
        return self._interval_seconds

    def announce(self, count: int) -> None:
        """Events were written. A full batch goes at once, unless the uploader is backing off."""
        self._unannounced += count
        if self._unannounced >= self._batch_size and not self._failures:
            self._woken.set()

    def redirect(self, collector: Collector) -> None:
        """A mended address or token is tried at once."""
        if collector != self._collector:
            self._collector = collector
            self._woken.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._woken.set()

    def _send_batch(self) -> bool:
        batch = self._wal.read(self._batch_size)
        if batch.events:
            try:
                rejected = deliver(self._collector, batch.events, self._wal.folder)
            except Exception:
                self._metrics.upload_failed.inc(len(batch.events))
                raise
            self._metrics.uploaded.inc(len(batch.events) - rejected)
            self._metrics.dead_letters.inc(rejected)
            if rejected:
                _log.warning("the collector rejected events", extra={"count": rejected})
        self._wal.mark_delivered(batch)
        self._failures, self.problem = 0, None
        return batch.has_more
