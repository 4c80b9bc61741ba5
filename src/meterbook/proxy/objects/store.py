"""Keeps who made each object, and the event that began each batch and background response.

It is one SQLite file beside the WAL, which a proxy's workers share. The server has a copy of it for
the other proxies.
"""

import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from meterbook.core.budgets.policy import OBJECTS_MAX, ObjectNote
from meterbook.core.events.event import UsageEvent
from meterbook.core.text import describe
from meterbook.core.times import DAY_MS, now_ms
from meterbook.protocols.bounds import Bounds

_TABLE = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS objects (
        org_id, name PRIMARY KEY, content, is_unfinished, forget_ms, is_told) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS untold ON objects (is_told) WHERE NOT is_told;
    CREATE INDEX IF NOT EXISTS unfinished ON objects (is_unfinished) WHERE is_unfinished;
"""
_NOTES = "SELECT org_id, name, content, is_unfinished, forget_ms FROM objects"
# Providers keep a response for 30 days, or Google for 55. Other objects may stay for ever.
_RESPONSE_KEPT_MS = 60 * DAY_MS
_UNSAVED_MAX = 10_000

_log = logging.getLogger(__name__)


class Fetch(Struct):
    """How to ask after some work. `rest` is the path and query behind the upstream's name."""

    upstream: str
    rest: str
    headers: dict[str, str]


class ProviderObject(Struct, omit_defaults=True):
    org_id: str
    owner: str
    # Where it was made, which may have been a spare.
    upstream: str = ""
    # For a batch, its files, and a background response: the event that began the work.
    begun: UsageEvent | None = None
    # For work on the org's key, whose result the proxy fetches itself.
    fetch: Fetch | None = None
    # For a file: a batch has named it as its output; or it holds requests that can use this much.
    is_output: bool = False
    batch_bounds: list[Bounds] | None = None
    # Which of the upstream's keys made it.
    key_mark: str = ""


_decode = msgspec.json.Decoder(ProviderObject).decode


def name_of(kind: str, provider: str, providers_id: str) -> str:
    """This recipe is frozen. With another, a result that is fetched again would count again."""
    digest = sha256(f"{provider}/{providers_id}".encode(errors="replace")).hexdigest()[:32]
    return f"{'background' if kind == 'response' else kind}-{digest}"


def owner_name(account_id: str, key_id: str) -> str:
    """Keys that belong to no account share nothing. No account can have a line break in its id."""
    return account_id or f"\n{key_id}"


class ObjectStore:
    """The first to be noted as an object's owner stays so. A disk that fails fails no call."""

    def __init__(self, wal_dir: Path) -> None:
        self._path = wal_dir / "objects.sqlite"
        self._db: sqlite3.Connection | None = None
        self._unsaved: dict[str, ObjectNote] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._take_in(wal_dir / "jobs")

    def close(self) -> None:
        if self._db:
            self._db.close()

    def get(self, name: str) -> ProviderObject | None:
        note = self._unsaved.get(name) or next(iter(self._notes("name = ?", name)), None)
        return _decode(note.content) if note else None

    def add(self, name: str, made: ProviderObject) -> None:
        forget_ms = now_ms() + _RESPONSE_KEPT_MS if name.startswith("background-") else 0
        content = msgspec.json.encode(made).decode()
        self.keep(
            [ObjectNote(made.org_id, name, content, made.fetch is not None, forget_ms)], False
        )
        self.on_change()

    def keep(self, notes: Sequence[ObjectNote], is_told: bool = True) -> None:
        if not self._insert(notes, is_told):
            _log.error("the owners of some objects are known only until a restart")
            self._unsaved = {note.name: note for note in notes} | self._unsaved
            for name in list(self._unsaved)[_UNSAVED_MAX:]:
                del self._unsaved[name]

    def finish(self, name: str) -> None:
        if note := self._unsaved.get(name):
            note.is_unfinished = False
        finishing = (
            "UPDATE objects SET is_unfinished = 0, is_told = 0 WHERE name = ? AND is_unfinished"
        )
        self._write(finishing, [(name,)])
        self.on_change()

    def unfinished(self, name: str | None = None) -> dict[str, ProviderObject]:
        notes = self._notes("is_unfinished AND name = coalesce(?, name)", name)
        notes += [n for n in self._unsaved.values() if n.is_unfinished and name in (None, n.name)]
        return {note.name: _decode(note.content) for note in notes}

    def untold(self) -> list[ObjectNote]:
        """What the server has not been told yet."""
        if self._insert(self._unsaved.values(), is_told=False):
            self._unsaved = {}
        return self._notes("NOT is_told LIMIT ?", OBJECTS_MAX)

    def mark_told(self, notes: Iterable[ObjectNote]) -> bool:
        told = "UPDATE objects SET is_told = 1 WHERE name = ? AND is_unfinished = ?"
        return self._write(told, [(note.name, note.is_unfinished) for note in notes])

    def forget_old(self) -> None:
        if self._path.exists():
            self._write("DELETE FROM objects WHERE forget_ms BETWEEN 1 AND ?", [(now_ms(),)])

    def _insert(self, notes: Iterable[ObjectNote], is_told: bool) -> bool:
        rows = [(*msgspec.structs.astuple(note), is_told) for note in notes]
        return self._write("INSERT OR IGNORE INTO objects VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _notes(self, condition: str, value: object) -> list[ObjectNote]:
        with suppress(sqlite3.Error):
            if self._db or self._path.exists():
                rows = self._open().execute(f"{_NOTES} WHERE {condition}", [value])
                return [ObjectNote(o, n, c, bool(u), f) for o, n, c, u, f in rows]
        return []

    def _write(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> bool:
        try:
            if rows:
                with self._open() as db:
                    db.executemany(statement, rows)
        except sqlite3.Error as error:
            _log.debug("objects cannot be stored", extra={"cause": describe(error)})
            return False
        return True

    def _open(self) -> sqlite3.Connection:
        if self._db is None:
            db = sqlite3.connect(self._path, timeout=1)
            try:
                db.executescript(_TABLE)
            except sqlite3.Error:
                db.close()
                raise
            self._db = db
        return self._db

    def _take_in(self, folder: Path) -> None:
        """Version 2 of the format kept the event that began each job in a file of its own."""
        for path in folder.glob("*"):
            with suppress(OSError, msgspec.DecodeError):
                event = msgspec.json.decode(path.read_bytes(), type=UsageEvent)
                owner = owner_name(event.account_id or "", event.virtual_key_id or "")
                is_output = path.name.startswith("file-")
                self.add(path.name, ProviderObject(event.org_id, owner, "", event, None, is_output))
        if not self._unsaved:
            shutil.rmtree(folder, ignore_errors=True)
