"""Sends an outbox's events to the collector, from where it last stopped, and never gives up."""

import logging
import threading
from collections.abc import Sequence

import msgspec

from meterbook.core.errors import Unavailable
from meterbook.core.events.event import UsageEvent
from meterbook.core.text import describe
from meterbook.transport.outbox.collector import Collector, send
from meterbook.transport.outbox.dead_letters import keep_dead_letters
from meterbook.transport.outbox.event_queue import EventQueue, Limits, Metrics
from meterbook.transport.outbox.wal import Wal

_log = logging.getLogger(__name__)


class Uploader:
    """It sends from the WAL. While the WAL cannot be written, it also sends from the queue."""

    def __init__(
        self, wal: Wal, queue: EventQueue, collector: Collector, limits: Limits, metrics: Metrics
    ) -> None:
        self._wal, self._queue, self._collector = wal, queue, collector
        self._limits, self._metrics = limits, metrics
        self._woken = threading.Event()
        self._is_stopping = False
        self._written_since_step = 0
        self._failures = 0
        self._last_tried = collector
        self.problem: str | None = None

    def run(self) -> None:
        while not self._is_stopping:
            self._wait(self.step())
        self.step()

    def step(self) -> float:
        """Send batches back to back while there is a backlog. Return how long to wait."""
        self._written_since_step, self._last_tried = 0, self._collector
        try:
            has_more = True
            while has_more:
                # The queue goes first, because its events would not outlive this process.
                self._send_from_queue()
                has_more = self._send_from_wal()
                self._failures, self.problem = 0, None
        except Exception as error:
            self.problem = str(error) if isinstance(error, Unavailable) else describe(error)
            if self._wal.write_problem:
                self._failures = 0  # a long wait would only let the queue overflow
            waits = self._limits.back_off_seconds
            wait_seconds = waits[min(self._failures, len(waits) - 1)]
            self._failures += 1
            _log.warning(
                "an upload failed", extra={"cause": self.problem, "retry_in": wait_seconds}
            )
            return wait_seconds
        return self._limits.upload_seconds

    def send_directly(self, events: Sequence[UsageEvent]) -> None:
        """Send events that the WAL could not take. Raises Unavailable if they did not arrive."""
        self._deliver([msgspec.json.encode(event) for event in events], is_in_wal=False)

    def notify_written(self, count: int) -> None:
        """A full batch goes at once, unless the uploader is backing off."""
        self._written_since_step += count
        if self._written_since_step >= self._limits.batch_size and not self._failures:
            self._woken.set()

    def send_soon(self, even_after_failure: bool = False) -> None:
        if even_after_failure or not self._failures:
            self._woken.set()

    def notify_write_failed(self) -> None:
        """The queue goes at once, unless the uploader is in its first and shortest back-off."""
        if self._failures != 1:
            self._woken.set()

    def redirect(self, collector: Collector) -> None:
        """A corrected address or token is tried at once."""
        if collector != self._collector:
            self._collector = collector
            self._woken.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._woken.set()

    def _wait(self, seconds: float) -> None:
        if self._failures:
            # A batch that filled during the failed upload must not cut the back-off short.
            self._woken.clear()
        if self._last_tried == self._collector and not self._is_stopping:
            self._woken.wait(min(seconds, threading.TIMEOUT_MAX))
        self._woken.clear()

    def _send_from_queue(self) -> None:
        """Send only as many as are waiting now, so that the WAL's backlog gets its turn."""
        left = len(self._queue) if self._wal.write_problem else 0
        while left > 0 and (events := self._queue.peek(self._limits.batch_size)):
            self.send_directly(events)
            self._queue.remove(events)
            left -= len(events)

    def _send_from_wal(self) -> bool:
        """Send one batch, and return whether there are more."""
        batch = self._wal.read(self._limits.batch_size)
        if batch.events:
            self._deliver(batch.events, is_in_wal=True)
        self._wal.mark_delivered(batch)
        return batch.has_more

    def _deliver(self, events: Sequence[bytes], is_in_wal: bool) -> None:
        try:
            rejections = send(self._collector, events)
        except Exception:
            self._metrics.upload_failed.inc(len(events))
            raise
        details = {"count": len(rejections), "cause": rejections and rejections[0].message}
        try:
            keep_dead_letters(self._wal.folder, events, rejections)
        except OSError as error:
            if is_in_wal:  # they are safe where they are until there is room
                raise Unavailable(f"rejected events cannot be kept: {error.strerror}") from None
            self._metrics.dropped.inc(len(rejections))
            _log.error("rejected events were lost: the disk cannot be written", extra=details)
        else:
            self._metrics.dead_letters.inc(len(rejections))
            if rejections:
                _log.warning("the collector rejected events", extra=details)
        self._metrics.uploaded.inc(len(events) - len(rejections))
