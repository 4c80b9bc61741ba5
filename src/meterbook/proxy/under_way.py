"""Keeps the calls under way in a small file, so that they reach the books after a kill.

A call that a budget has reserved for is written before it goes out, and any other after half a
second. The next start reports those that the WAL does not have, as they then stood.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from meterbook.core.errors import Unavailable
from meterbook.core.events.event import UsageEvent
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.objects.jobs import is_job
from meterbook.transport.outbox.outbox import Outbox

_FILE, _EARLIER = "under-way.jsonl", "under-way.old"
_TICK_SECONDS, _AGE_SECONDS = 0.25, 0.5

_log = logging.getLogger(__name__)


class UnderWay:
    def __init__(self, folder: Path, event_of: Callable[[Attempt], UsageEvent]) -> None:
        self._path, self._event_of = folder / _FILE, event_of
        self._file: BinaryIO | None = None
        self._young: dict[Attempt, None] = {}
        self._lines: dict[Attempt, bytes] = {}
        # A call that has ended stays in the earlier file for a tick, by when the WAL has its event.
        self._renewals_due = 0

    def begin(self, attempt: Attempt) -> None:
        self._young[attempt] = None
        if attempt.hold_micros:
            self._write(attempt)

    def revise(self, attempt: Attempt) -> None:
        if attempt in self._young or attempt in self._lines:
            self._write(attempt)

    def end(self, attempt: Attempt) -> None:
        self._young.pop(attempt, None)
        if self._lines.pop(attempt, None):
            self._renewals_due = 2

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            latest = time.monotonic() - _AGE_SECONDS
            for attempt in [each for each in self._young if each.started_at < latest]:
                del self._young[attempt]
                self._write(attempt)
            if self._renewals_due:
                self._renew()

    def close(self) -> None:
        """For when every call has been reported, and its event written."""
        self._close_file()
        with suppress(OSError):
            _remove_files(self._path.parent)

    def _write(self, attempt: Attempt) -> None:
        try:
            line = self._lines[attempt] = b"\n" + msgspec.json.encode(self._event_of(attempt))
            self._file = self._file or self._path.open("ab", buffering=0)
            self._file.write(line)
        except OSError:
            pass  # the WAL is failing too, and says so
        except Exception:
            _log.exception("a call under way could not be noted")

    def _renew(self) -> None:
        """No file is renamed over another, since ext4 would then write it out at once."""
        with suppress(OSError):
            (new := self._path.with_suffix(".new")).write_bytes(b"".join(self._lines.values()))
            self._close_file()
            (earlier := self._path.with_name(_EARLIER)).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                self._path.rename(earlier)
            new.rename(self._path)
            self._renewals_due -= 1

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def report_interrupted(folder: Path, outbox: Outbox) -> None:
    """Report the calls that were under way when this folder's proxy was killed."""
    events: dict[str | None, UsageEvent] = {}
    with suppress(OSError, Unavailable):
        paths = filter(Path.exists, (folder / _EARLIER, folder / _FILE))
        for line in b"".join(map(Path.read_bytes, paths)).splitlines():
            with suppress(ValueError, msgspec.DecodeError):  # a torn line
                event = msgspec.json.decode(line, type=UsageEvent)
                events[event.request_id] = event
        for later in outbox.events_of(events.keys()) if events else ():
            if noted := events.get(later.request_id):
                is_same = later.event_id == noted.event_id
                if (
                    (later.revision or 0) >= (noted.revision or 0)
                    if is_same
                    else is_job(later.event_id)
                ):
                    del events[later.request_id]
        if events:
            outbox.store(list(events.values()))
        _remove_files(folder)


def _remove_files(folder: Path) -> None:
    for name in (_EARLIER, _FILE):
        (folder / name).unlink(missing_ok=True)
