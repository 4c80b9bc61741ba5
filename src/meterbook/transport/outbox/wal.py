"""The write-ahead log: hourly JSON Lines files, and how far each has been delivered.

A line is `{"wal_seq", "written_at", "schema_version", "event_json"}`. When an hour's file
outgrows a sixteenth of the size limit, the hour continues in numbered parts. That lets the parts
which are delivered be removed before the limit is reached.
"""

import errno
import io
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from filelock import FileLock, Timeout
from msgspec import Raw, Struct

from meterbook.core.errors import Conflict
from meterbook.core.events.event import UsageEvent
from meterbook.core.system.disk import is_no_room, sync_folder
from meterbook.core.times import to_datetime
from meterbook.transport.outbox.dead_letters import DEAD_LETTERS

_POSITIONS = "positions.json"
_BATCH_BYTES_MAX = 4 * 2**20
_LINE_BYTES_MAX = 8 * 2**20

_log = logging.getLogger(__name__)


class _Line(Struct):
    wal_seq: int
    written_at: datetime
    schema_version: int
    event_json: UsageEvent


class _StoredLine(Struct):
    event_json: Raw


_encode_lines = msgspec.json.Encoder().encode_lines
_decode_line = msgspec.json.Decoder(_StoredLine).decode


class Batch(NamedTuple):
    """Events as they were written, and the offset that each file has been read to."""

    events: list[bytes]
    offsets: dict[str, int]
    has_more: bool


class Wal:
    """One thread appends, and another reads. Opening the WAL needs no free space."""

    def __init__(self, folder: Path, bytes_max: int, clock: Callable[[], int]) -> None:
        self.folder, self._bytes_max, self._clock = folder, bytes_max, clock
        self._owner = FileLock(folder / "lock", thread_local=False)
        self._lock = threading.Lock()
        self._seq = 0
        self._sizes: dict[str, int] = {}
        self._delivered: dict[str, int] = {}
        self._unsynced: set[str] = set()
        # The files whose last line a crash left unfinished.
        self._torn: set[str] = set()
        # The last file whose entry in the folder was synced.
        self._last_entry_synced = ""
        self.is_open = False
        # A file that was written after this time stays, while there is plenty of room.
        self.keep_since_ms: int | None = None
        # Why the latest append failed, or None if it did not.
        self.write_problem: str | None = None
        try:
            self._open_folder()
        except OSError as error:
            if not is_no_room(error):
                raise
            # There is no room even for the folder or its lock. Each append tries again.
            self.write_problem = error.strerror

    def close(self) -> None:
        try:
            self.sync()
        finally:
            self._owner.release()

    def append(self, events: Sequence[UsageEvent]) -> None:
        """Once this returns, the events outlive a kill. After `sync` they outlive a power cut."""
        at = to_datetime(self._clock())
        lines = _encode_lines([_Line(self._seq + n, at, 1, e) for n, e in enumerate(events, 1)])
        try:
            with self._lock:
                if not self.is_open:
                    self._open_folder()
                self._write(lines)
        except Conflict as error:
            self.write_problem = str(error)
            raise OSError(errno.EBUSY, str(error)) from None
        except OSError as error:
            self.write_problem = error.strerror or "the WAL cannot be written"
            raise
        self.write_problem = None
        self._seq += len(events)

    def sync(self) -> None:
        """Try every file, then raise if one failed. That one is tried again by the next call."""
        with self._lock:
            names, self._unsynced = self._unsynced, set()
        failure = None
        for name in names:
            try:
                with (self.folder / name).open("r+b") as file:
                    os.fsync(file.fileno())
                if name != self._last_entry_synced:
                    sync_folder(self.folder)
                    self._last_entry_synced = name
            except OSError as error:
                with self._lock:
                    is_delivered = self._delivered.get(name, 0) >= self._sizes.get(name, 0)
                    if not (is_delivered and isinstance(error, FileNotFoundError)):
                        self._unsynced.add(name)
                        failure = OSError(error.errno, error.strerror, str(self.folder / name))
        if failure:
            raise failure

    def backlog_bytes(self) -> int:
        return sum(size - self._delivered.get(name, 0) for name, size in [*self._sizes.items()])

    def read(self, count_max: int) -> Batch:
        """The oldest events not yet delivered. A line that cannot be read is skipped."""
        events: list[bytes] = []
        offsets: dict[str, int] = {}
        batch_bytes = 0
        for name, size in sorted([*self._sizes.items()]):
            offset = self._delivered.get(name, 0)
            if offset >= size:
                continue
            with self._open_file(name) as file:
                file.seek(offset)
                while offset < size:
                    if len(events) == count_max or batch_bytes > _BATCH_BYTES_MAX:
                        return Batch(events, offsets, True)
                    line = file.readline(min(size - offset, _LINE_BYTES_MAX))
                    offset = offsets[name] = offset + len(line) if line else size
                    batch_bytes += len(line)
                    if not line.strip():
                        continue
                    try:
                        events.append(bytes(_decode_line(line).event_json))
                    except (ValueError, msgspec.DecodeError, RecursionError):
                        _log.warning("skipped a torn line", extra={"file": name, "offset": offset})
        return Batch(events, offsets, False)

    def mark_delivered(self, batch: Batch) -> None:
        """Save the position, and remove each file that is delivered and no longer written."""
        with self._lock:
            self._delivered |= batch.offsets
            current = self._current_name()
            done = [
                name
                for name, size in self._sizes.items()
                if self._delivered.get(name, 0) >= size
                and name != current
                and not self._is_kept(name)
            ]
            for name in done:
                (self.folder / name).unlink(missing_ok=True)
                del self._sizes[name]
                self._torn.discard(name)
                self._delivered.pop(name, None)
            # A removed file's name can be used again, and must not inherit the old file's position.
            if done:
                self._write_positions(self._delivered)
        if batch.offsets and not done:
            self._write_positions(self._delivered)

    def all_events(self) -> Iterator[bytes]:
        """Those that are delivered too."""
        for name in sorted([*self._sizes]):
            with suppress(FileNotFoundError), (self.folder / name).open("rb") as file:
                for line in file:
                    with suppress(ValueError, msgspec.DecodeError, RecursionError):
                        yield bytes(_decode_line(line).event_json)

    def _is_kept(self, name: str) -> bool:
        if self.keep_since_ms is None or self._bytes_used() > self._bytes_max // 2:
            return False
        with suppress(FileNotFoundError):
            return (self.folder / name).stat().st_mtime_ns // 1_000_000 >= self.keep_since_ms
        return False

    def _open_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._owner.acquire(0)
        except Timeout:
            raise Conflict(f"another process is using the WAL in {self.folder}") from None
        paths = list(self.folder.glob("usage-*.jsonl"))
        self._torn = {path.name for path in paths if _is_torn(path)}
        self._sizes = {path.name: path.stat().st_size for path in paths}
        self._delivered = self._read_positions()
        self.is_open = True

    def _write(self, lines: bytes) -> None:
        name = self._current_name()
        if name in self._torn:
            lines = b"\n" + lines  # ends the torn line, so that it cannot spoil the next
        if self._bytes_used() + len(lines) > self._bytes_max:
            raise OSError(errno.ENOSPC, "the WAL has reached wal_max_bytes")
        with (self.folder / name).open("ab") as file:
            size = self._sizes.setdefault(name, 0)
            if file.tell() > size:  # the last write failed part of the way
                file.truncate(size)
            elif file.tell() < size:  # someone removed the file, and this is a new one
                self._sizes[name], self._delivered[name] = file.tell(), 0
            file.write(lines)
        self._sizes[name] += len(lines)
        self._torn.discard(name)
        self._unsynced.add(name)

    def _open_file(self, name: str) -> BinaryIO:
        try:
            return (self.folder / name).open("rb")
        except FileNotFoundError:
            _log.error(
                "a file of the WAL was removed before it was delivered", extra={"file": name}
            )
            return io.BytesIO()

    def _current_name(self) -> str:
        hour = f"usage-{to_datetime(self._clock()):%Y%m%d-%H}"
        last = max((name for name in self._sizes if name.startswith(hour)), default=f"{hour}.jsonl")
        if self._sizes.get(last, 0) < self._bytes_max // 16:
            return last
        return f"{hour}_{int(last[len(hour) + 1 : -len('.jsonl')] or 0) + 1:06}.jsonl"

    def _bytes_used(self) -> int:
        with suppress(FileNotFoundError):
            return sum(self._sizes.values()) + (self.folder / DEAD_LETTERS).stat().st_size
        return sum(self._sizes.values())

    def _read_positions(self) -> dict[str, int]:
        """A position that cannot be trusted is forgotten. Sending an event twice is harmless."""
        try:
            saved = msgspec.json.decode(
                (self.folder / _POSITIONS).read_bytes(), type=dict[str, int]
            )
        except (OSError, ValueError, msgspec.DecodeError):
            return {}
        sound = {name: at for name, at in saved.items() if 0 <= at <= self._sizes.get(name, -1)}
        if sound != saved:
            self._write_positions(sound)
        return sound

    def _write_positions(self, positions: dict[str, int]) -> None:
        temporary = self.folder / f"{_POSITIONS}.new"
        try:
            temporary.write_bytes(msgspec.json.encode(positions))
            temporary.replace(self.folder / _POSITIONS)
        except OSError:
            # Uploads must continue, because they free a full disk. Without the file, the next
            # start sends some events twice, which is harmless.
            (self.folder / _POSITIONS).unlink(missing_ok=True)


def _is_torn(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read(1) not in (b"", b"\n")
