"""Remembers how far each log was read, and keeps each call at its fullest until it is sent.

It is only a cache: without it the logs are read again, and give the same events.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall

_TABLES = """
CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, offset, line, ending, reader);
CREATE TABLE IF NOT EXISTS calls (
    id UNIQUE, rank, revision, likeness, owner, parent, place, event, is_sent DEFAULT 0
);
CREATE INDEX IF NOT EXISTS calls_waiting ON calls (is_sent) WHERE event IS NOT NULL;
CREATE INDEX IF NOT EXISTS calls_by_owner ON calls (owner, likeness);
CREATE INDEX IF NOT EXISTS calls_by_parent ON calls (parent, likeness) WHERE parent IS NOT NULL;
"""
_ADD = """
INSERT INTO calls (id, rank, revision, likeness, owner, parent, place, event)
VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET (rank, revision, owner, parent, place, event) = (
    excluded.rank, excluded.revision, excluded.owner, excluded.parent, excluded.place,
    excluded.event
) WHERE (excluded.rank, excluded.revision) > (rank, revision)
"""
# A call is dropped as a copy in three cases: its original is here; a copy of it was sent before it
# came; or its original is lost, and another fork's copy stands in for that.
_DROP_COPIES = """
UPDATE calls AS c SET event = NULL WHERE event IS NOT NULL AND NOT is_sent AND (
    EXISTS (SELECT 1 FROM calls WHERE owner = c.parent AND likeness = c.likeness AND id <> c.id)
    OR EXISTS (SELECT 1 FROM calls WHERE parent = c.owner AND likeness = c.likeness AND is_sent)
    OR NOT EXISTS (SELECT 1 FROM calls WHERE owner = c.parent) AND EXISTS (
        SELECT 1 FROM calls
        WHERE parent = c.parent AND likeness = c.likeness AND (is_sent OR rowid < c.rowid)
    )
)
"""
_COUNT_ORPHANS = """
SELECT count(DISTINCT owner) FROM calls AS c WHERE event IS NOT NULL AND parent IS NOT NULL
AND NOT EXISTS (SELECT 1 FROM calls WHERE owner = c.parent)
"""


class Mark(NamedTuple):
    """How far a log has been read.

    `ending` is a digest of the last bytes before `offset`, and `reader` is the reader's state at
    that point.
    """

    stamp: str = ""
    offset: int = 0
    line: int = 0
    ending: str = ""
    reader: bytes = b"{}"


class ScanState:
    def __init__(self, path: Path | None) -> None:
        """With no path, the state is temporary."""
        self._db = sqlite3.connect(path or "")
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def forget_all(self) -> None:
        self._db.executescript("DELETE FROM files; DELETE FROM calls")

    def forget_if_undone(self, undone_imports: int) -> None:
        """What was sent may have been undone since, and must then be sent again."""
        if self._db.execute("PRAGMA user_version").fetchone() != (undone_imports,):
            self.forget_all()
            self._db.execute(f"PRAGMA user_version = {undone_imports:d}")

    def mark_of(self, path: bytes) -> Mark:
        found = self._db.execute("SELECT * FROM files WHERE path = ?", (path,)).fetchone()
        return Mark(*found[1:]) if found else Mark()

    def set_mark(self, path: bytes, mark: Mark) -> None:
        self._db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", (path, *mark))

    def add(self, place: str, logged_calls: Iterable[LoggedCall]) -> None:
        for event, rank, *kin in logged_calls:
            row = (
                event.event_id,
                rank,
                event.revision or 0,
                *kin,
                place,
                msgspec.json.encode(event),
            )
            self._db.execute(_ADD, row)

    def drop_copies(self) -> None:
        self._db.execute(_DROP_COPIES)
        self._db.commit()

    def count_orphans(self) -> int:
        """Count the forks that have calls to send, but whose parent's log has not been seen."""
        return int(self._db.execute(_COUNT_ORPHANS).fetchone()[0])

    def count_waiting(self) -> int:
        found = self._db.execute("SELECT count(*) FROM calls WHERE event IS NOT NULL")
        return int(found.fetchone()[0])

    def has_waiting_without_id(self) -> bool:
        found = (
            """SELECT 1 FROM calls WHERE event IS NOT NULL AND NOT instr(event, '"response_id"')"""
        )
        return self._db.execute(found).fetchone() is not None

    def waiting(self) -> Iterator[tuple[str, UsageEvent]]:
        found = self._db.execute("SELECT place, event FROM calls WHERE event IS NOT NULL")
        return ((place, decode_checked(event)) for place, event in found)

    def mark_sent(self) -> None:
        self._db.execute(
            "UPDATE calls SET event = NULL, place = NULL, is_sent = 1 WHERE event IS NOT NULL"
        )
        self._db.commit()

    def last_sent(self) -> str | None:
        found = self._db.execute("SELECT id FROM calls WHERE is_sent ORDER BY rowid DESC LIMIT 1")
        return next((str(row[0]) for row in found), None)
