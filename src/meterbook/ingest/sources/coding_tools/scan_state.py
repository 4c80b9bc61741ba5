"""Remembers how far each log was read, and a digest of each call that was sent.

It is only a cache: without it the logs are read again, and give the same events.
"""

import sqlite3
from array import array
from bisect import bisect_left
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from meterbook.core.digests import digest64
from meterbook.core.system.disk import sync_folder
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall
from meterbook.ingest.sources.coding_tools.reading import Mark

_RECENT_MAX = 50_000
# What is known of a likeness in a session: the session has such a call, or a fork's was sent.
_OWNED, _COPY_SENT = 1, 2


class _Digests:
    """A map of 64-bit numbers that takes 16 bytes for each. What is absent is 0."""

    def __init__(self, keys: bytes = b"", values: bytes = b"") -> None:
        self._keys, self._values = array("q", keys), array("q", values)
        self._recent: dict[int, int] = {}

    def __getitem__(self, key: int) -> int:
        if found := self._recent.get(key):
            return found
        place = bisect_left(self._keys, key)
        return self._values[place] if place < len(self._keys) and self._keys[place] == key else 0

    def __setitem__(self, key: int, value: int) -> None:
        self._recent[key] = value
        if len(self._recent) > _RECENT_MAX:
            self._merge()

    def packed(self) -> tuple[bytes, bytes]:
        self._merge()
        return self._keys.tobytes(), self._values.tobytes()

    def _merge(self) -> None:
        keys, values, taken = array("q"), array("q"), 0
        for key in sorted(self._recent):
            if (place := bisect_left(self._keys, key, taken)) > taken:
                keys += self._keys[taken:place]
                values += self._values[taken:place]
            keys.append(key)
            values.append(self._recent[key])
            taken = place + (place < len(self._keys) and self._keys[place] == key)
        keys += self._keys[taken:]
        values += self._values[taken:]
        self._keys, self._values, self._recent = keys, values, {}


class _Saved(Struct):
    undone_imports: int = 0
    within: tuple[int, int] | None = None
    last_sent: str | None = None
    marks: dict[bytes, Mark] = field(default_factory=dict)
    roots: dict[str, str] = field(default_factory=dict)
    digests: tuple[bytes, bytes] = (b"", b"")


class ScanState:
    """Nothing lasts until `save`, which is for when the calls have been stored."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, saved = path, _Saved()
        if path:
            with suppress(FileNotFoundError, msgspec.DecodeError):
                saved = msgspec.msgpack.decode(path.read_bytes(), type=_Saved)
        # What was sent may have been undone since, or have been outside another range.
        self.undone_imports, self.within = saved.undone_imports, saved.within
        self.last_sent, self.marks, self.roots = saved.last_sent, saved.marks, saved.roots
        self._known = _Digests(*saved.digests)

    def save(self) -> None:
        if self._path:
            kept = self.undone_imports, self.within, self.last_sent, self.marks, self.roots
            written = self._path.with_suffix(".new")
            written.write_bytes(msgspec.msgpack.encode(_Saved(*kept, self._known.packed())))
            sync_folder(written.parent, written)
            written.replace(self._path)

    def forget_calls(self) -> None:
        self.last_sent, self.marks, self._known = None, {}, _Digests()

    def note_owner(self, session: str, likeness: str | None) -> None:
        self._add_flag(session, likeness, _OWNED)

    def note_session(self, session: str) -> None:
        self._add_flag(session, None, _OWNED)

    def has_session(self, session: str) -> bool:
        return bool(self._known[digest64((session, None))])

    def take(self, call: LoggedCall) -> bool:
        """Whether the call is to be sent. If it is, it counts as sent from now on."""
        key, fullness = digest64(call.event.event_id), call.fullness() + 1
        sent = self._known[key]
        if sent >= fullness or (not sent and self._is_copy(call)):
            return False
        self._known[key], self.last_sent = fullness, call.event.event_id
        if call.parent:
            self._add_flag(call.parent, call.likeness, _COPY_SENT)
        return True

    def convert(self, released: Path) -> None:
        """Take over the calls of a state that was kept in SQLite, whose logs may be gone."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(released)) as db:
            (self.undone_imports,) = db.execute("PRAGMA user_version").fetchone()
            for event_id, rank, revision, likeness, owner, parent, is_sent in db.execute(
                "SELECT id, rank, revision, likeness, owner, parent, is_sent AND event IS NULL "
                "FROM calls ORDER BY rowid"
            ):
                if owner:
                    self.note_session(owner)
                    self.note_owner(owner, likeness)
                if is_sent:
                    self._known[digest64(event_id)] = (rank << 48 | revision) + 1
                    self.last_sent = event_id
                    if parent:
                        self._add_flag(parent, likeness, _COPY_SENT)
        self.save()
        released.unlink()

    def _is_copy(self, call: LoggedCall) -> bool:
        """It is in three cases: a copy of it was sent before it came; its original is known; or
        its original is lost, and another fork's copy stands in for that."""
        if call.owner and self._known[digest64((call.owner, call.likeness))] & _COPY_SENT:
            return True
        if not call.parent or call.parent == call.owner:
            return False
        flags = self._known[digest64((call.parent, call.likeness))]
        return bool(flags & _OWNED or (flags and not self.has_session(call.parent)))

    def _add_flag(self, session: str, likeness: str | None, flag: int) -> None:
        self._known[digest64((session, likeness))] |= flag
