"""A small file that claims its space early, so that it can be overwritten on a full disk.

While the WAL cannot be written, the file holds as much of the queue as fits. The newest event of
each stream goes in first. When that event arrives after a restart, its number shows the collector
exactly which earlier events were lost.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from meterbook.core.events.event import UsageEvent

_SIZE_BYTES = 64 * 2**10


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve.jsonl"
        self._written: bytes | None = None

    def read(self) -> list[UsageEvent]:
        """The events that the last run left here."""
        events = []
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, msgspec.DecodeError):  # padding, or a torn line
                    events.append(msgspec.json.decode(line, type=UsageEvent))
        return sorted(events, key=_number_of)

    def save(self, events: list[UsageEvent]) -> int:
        """Replace what the file holds, and return how many of the events it then has."""
        content, count = bytearray(), 0
        for event in _newest_first(events):
            line = msgspec.json.encode(event) + b"\n"
            if len(content) + len(line) > _SIZE_BYTES:
                break
            content += line
            count += 1
        try:
            if bytes(content) != self._written:
                self._overwrite(bytes(content))
        except OSError:
            return 0
        return count

    def _overwrite(self, content: bytes) -> None:
        """The file is never truncated, because that would give its space back."""
        self._written = None
        self._path.touch()
        with self._path.open("r+b") as file:
            file.write(content.ljust(_SIZE_BYTES))
            file.flush()
            os.fsync(file.fileno())
        self._written = content


def _number_of(event: UsageEvent) -> int:
    return event.source_seq or 0


def _newest_first(events: list[UsageEvent]) -> list[UsageEvent]:
    """Each stream's newest event, and then the others in their order."""
    in_order = sorted(events, key=_number_of)
    newest = {event.source_id: event for event in in_order}
    return [*newest.values(), *(e for e in events if e is not newest[e.source_id])]
