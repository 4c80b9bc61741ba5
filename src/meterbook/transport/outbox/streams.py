"""Numbers a sender's events, so that the collector can tell exactly which have not come."""

import secrets
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from meterbook.core.events.event import UsageEvent


class _Stream(Struct):
    source_id: str
    last: int = 0


class Streams:
    """Each org has its own stream of numbers, under its own `source_id`.

    A clean stop saves the last numbers, and the next start reads and removes them. After a crash
    there are none to read, so new streams begin and no number is used twice.
    """

    def __init__(self, folder: Path, sender: str) -> None:
        self._saved = folder / "numbers.json"
        self._name = f"{sender}@{socket.gethostname()[:64]}"
        self._streams: dict[str, _Stream] = {}
        with suppress(OSError, ValueError, msgspec.DecodeError):
            saved = self._saved.read_bytes()
            self._saved.unlink()
            self._streams = msgspec.json.decode(saved, type=dict[str, _Stream])

    def stream_of(self, org_id: str) -> _Stream:
        if org_id not in self._streams:
            self._streams[org_id] = _Stream(f"{self._name}-{secrets.token_hex(4)}")
        return self._streams[org_id]

    def number(self, event: UsageEvent) -> None:
        stream = self.stream_of(event.org_id)
        stream.last += 1
        event.source_id, event.source_seq = stream.source_id, stream.last

    def take_back(self, events: Sequence[UsageEvent]) -> None:
        """Undo the numbering of the latest events. They will come again, so they leave no gap."""
        for event in events:
            self._streams[event.org_id].last -= 1

    def save(self) -> None:
        with suppress(OSError):
            self._saved.write_bytes(msgspec.json.encode(self._streams))


def in_order(events: Iterable[UsageEvent]) -> list[UsageEvent]:
    """Each once, by stream and number."""
    numbered = {(event.source_id or "", event.source_seq or 0): event for event in events}
    return [numbered[key] for key in sorted(numbered)]
