"""Numbers a sender's events, so that the collector can tell exactly which have not come."""

import secrets
import socket
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from meterbook.core.events.event import UsageEvent


class _Stream(Struct):
    source_id: str
    last: int = 0


class Numbering:
    """One stream for each org. After a crash the last numbers are unknown, so new ones begin."""

    def __init__(self, folder: Path, kind: str) -> None:
        self._saved, self._name = folder / "numbers.json", f"{kind}@{socket.gethostname()[:64]}"
        self._streams: dict[str, _Stream] = {}
        with suppress(OSError, ValueError, msgspec.DecodeError):
            saved = self._saved.read_bytes()
            self._saved.unlink()
            self._streams = msgspec.json.decode(saved, type=dict[str, _Stream])

    def number(self, event: UsageEvent) -> None:
        stream = self._streams.get(event.org_id)
        if stream is None:
            stream = self._streams[event.org_id] = _Stream(f"{self._name}-{secrets.token_hex(4)}")
        stream.last += 1
        event.source_id, event.source_seq = stream.source_id, stream.last

    def close(self) -> None:
        with suppress(OSError):
            self._saved.write_bytes(msgspec.json.encode(self._streams))
