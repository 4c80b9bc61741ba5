"""Takes events, writes them to the WAL, and has them uploaded to the collector."""

import logging
import threading
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from meterbook.core.errors import Unavailable
from meterbook.core.events.event import UsageEvent
from meterbook.core.text import describe
from meterbook.core.times import now_ms
from meterbook.transport.outbox.collector import Collector
from meterbook.transport.outbox.event_queue import EventQueue, Limits, Metrics
from meterbook.transport.outbox.reserve import Reserve
from meterbook.transport.outbox.streams import Streams, in_order
from meterbook.transport.outbox.uploader import Uploader
from meterbook.transport.outbox.wal import Wal

# Events are gathered this long for one write, well inside the 100 ms that a kill may lose.
GATHER_SECONDS = 0.02
_WRITE_SIZE = 128
_SYNC_SECONDS = 1
_RETRY_SECONDS = 0.1
_LAST_UPLOAD_SECONDS = 5

_log = logging.getLogger(__name__)


class _Place(Struct, gc=False):
    org_id: str
    source_id: str
    source_seq: int
    request_id: str | None = None


_decode_place = msgspec.json.Decoder(_Place).decode


class Outbox:
    """There are two ways in: `put` never blocks, and `store` returns once the events are safe.

    Inside a `with` block, threads write the queue and upload. Without one, the owner calls
    `uploader.step` and `close` itself. If `sender` is given, events are numbered under that name.
    """

    def __init__(
        self, folder: Path, collector: Collector, limits: Limits, sender: str | None = None
    ) -> None:
        self.metrics = Metrics()
        self._wal = Wal(folder, limits.wal_bytes_max, now_ms)
        self._queue = EventQueue(limits.queue_capacity)
        self._reserve = Reserve(folder)
        self._streams = Streams(folder, sender) if sender else None
        self.uploader = Uploader(self._wal, self._queue, collector, limits, self.metrics)
        self._sync_problem: str | None = None
        self.is_hurried: Callable[[], bool] = lambda: False
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._writer, self._syncer, self._sender = (
            threading.Thread(target=work, daemon=True)
            for work in (self._write, self._sync, self.uploader.run)
        )
        self.metrics.queue_depth.set_function(self._queue.__len__)
        self.metrics.backlog.set_function(self._wal.backlog_bytes)

    @property
    def wal_problem(self) -> str | None:
        return self._wal.write_problem or self._sync_problem

    def __enter__(self) -> Self:
        for event in self._reserve.read():
            self._queue.put(event)
        self._save_queue()  # this also claims the reserve's space
        self._woken.set()
        for thread in (self._writer, self._syncer, self._sender):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._woken.set()
        self._writer.join()
        self._syncer.join()
        self.uploader.stop()
        # The backlog is delivered for as long as the collector goes on taking it.
        backlog = None
        while self._sender.is_alive() and backlog != (backlog := self._wal.backlog_bytes()):
            self._sender.join(_LAST_UPLOAD_SECONDS)
            if self.is_hurried():
                break
        if lost := self._save_queue():
            _log.error("events were lost: the WAL cannot be written", extra={"count": lost})
        self.close()

    def close(self) -> None:
        if self._streams:
            self._streams.save()
        self._wal.close()

    def put(self, event: UsageEvent) -> None:
        self.metrics.generated.inc()
        if self._streams:
            self._streams.number(event)  # first, so that an event which is dropped leaves a gap
        (self.metrics.enqueued if self._queue.put(event) else self.metrics.dropped).inc()
        if not self._woken.is_set():
            self._woken.set()

    def has_room(self) -> bool:
        """Whether a sender that can wait may `put`. Half the queue is kept for the others."""
        return self._queue.is_under_half_full()

    def stream_of(self, org_id: str) -> str:
        assert self._streams is not None
        return self._streams.stream_of(org_id).source_id

    def streams(self) -> dict[str, set[str]]:
        """By org, those of which an event is still here."""
        found: dict[str, set[str]] = {}
        for place, _ in self._kept():
            found.setdefault(place.org_id, set()).add(place.source_id)
        return found

    def events_after(self, marks: Mapping[str, int]) -> list[UsageEvent]:
        """The events that are still here, delivered or not, past a number of each stream."""
        later = (
            event
            for place, event in self._kept()
            if place.source_seq > marks.get(place.source_id, 0)
        )
        return in_order(msgspec.json.decode(event, type=UsageEvent) for event in later)

    def events_of(self, request_ids: Container[str | None]) -> list[UsageEvent]:
        own = (event for place, event in self._kept() if place.request_id in request_ids)
        return [msgspec.json.decode(event, type=UsageEvent) for event in own]

    def keep_since(self, since_ms: int | None) -> None:
        """Keep the events from this time on, even once they are delivered."""
        self._wal.keep_since_ms = since_ms

    def _kept(self) -> Iterator[tuple[_Place, bytes]]:
        """The queue is read first, since events move from there to the WAL."""
        waiting = map(msgspec.json.encode, (*self._queue.snapshot(), *self._reserve.read()))
        for event in chain(waiting, self._wal.all_events()):
            with suppress(ValueError, msgspec.DecodeError):
                yield _decode_place(event), event

    def store(self, events: Sequence[UsageEvent]) -> None:
        """Return once the events are synced in the WAL or, failing that, with the collector.

        Raises Unavailable if neither could be done. The caller must then store them again.
        """
        if self._streams:
            for event in events:
                self._streams.number(event)
        try:
            self._append(events)
            self._wal.sync()
        except OSError as disk_error:
            try:
                self.uploader.send_directly(events)
            except Unavailable as error:
                if self._streams:
                    self._streams.take_back(events)
                raise Unavailable(
                    f"the WAL cannot be written ({disk_error.strerror}), and {error}"
                ) from None

    def _append(self, events: Sequence[UsageEvent]) -> None:
        was_failing = self._wal.write_problem
        try:
            self._wal.append(events)
        except OSError as error:
            self.metrics.append_failed.inc()
            if not was_failing:
                _log.error("the WAL cannot be written", extra={"cause": describe(error)})
            raise
        self.uploader.notify_written(len(events))

    def _write(self) -> None:
        while not self._stopping.is_set():
            self._woken.wait()
            time.sleep(GATHER_SECONDS)
            self._woken.clear()
            while not self._write_queue() and not self._stopping.wait(_RETRY_SECONDS):
                pass
        self._write_queue()

    def _write_queue(self) -> bool:
        """Return whether the queue was emptied. An event leaves it only once it is written."""
        while events := self._queue.peek(_WRITE_SIZE):
            try:
                self._append(events)
            except OSError:
                self.uploader.notify_write_failed()
                self._save_queue()
                return False
            self._queue.remove(events)
        if self._wal.is_open:
            self._reserve.save([])
        return True

    def _save_queue(self) -> int:
        """Copy the queue to the reserve, and return how many events are left in memory alone."""
        events = self._queue.snapshot()
        return len(events) - (self._reserve.save(events) if self._wal.is_open else 0)

    def _sync(self) -> None:
        """This has a thread of its own, so that a slow disk's sync cannot hold up the writer."""
        while not self._stopping.wait(_SYNC_SECONDS):
            try:
                self._wal.sync()
                self._sync_problem = None
            except OSError as error:
                if self._sync_problem is None:
                    _log.error("the WAL cannot be synced", extra={"cause": describe(error)})
                self._sync_problem = f"the WAL cannot be synced: {error.strerror}"
