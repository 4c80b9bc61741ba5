"""What every source of files gives the importer."""

import sqlite3
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import decode_event
from meterbook.core.events.event import UsageEvent, times_of

# Is called with how much of the input has been read, from 0 to 1.
Progress = Callable[[float], None]
# Is called with a one-line message about something that was passed over.
Note = Callable[[str], None]


class Record(NamedTuple):
    """An event, or the reason that there is none, and where in the input it was."""

    place: str
    event: UsageEvent | BadInput


def check_event(event: UsageEvent) -> tuple[UsageEvent, int]:
    """Raise if the collector would reject the event. Otherwise return its copy and its time."""
    kept = decode_event(msgspec.json.encode(event)).event
    return kept, times_of(kept)[0]


class Copies:
    def __init__(self) -> None:
        # A temporary database spills to disk, so a long file needs no more memory than a short one.
        self._seen = sqlite3.connect("")
        self._seen.execute("CREATE TABLE seen (content PRIMARY KEY, copies) WITHOUT ROWID")

    def count(self, content: str) -> int:
        """Count one more copy, and return how many have been seen."""
        found = self._seen.execute(
            "INSERT INTO seen VALUES (?, 1) "
            "ON CONFLICT DO UPDATE SET copies = copies + 1 RETURNING copies",
            (content,),
        )
        return int(found.fetchone()[0])

    def close(self) -> None:
        self._seen.close()
