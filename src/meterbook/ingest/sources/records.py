"""What every source of files gives the importer."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import decode_event
from meterbook.core.events.event import UsageEvent, times_of

# Told how much of the input has been read, from 0 to 1.
Progress = Callable[[float], None]
# Told, in one line, of something that was passed over.
Note = Callable[[str], None]


class Record(NamedTuple):
    """An event, or the reason that there is none, and where in the input it was."""

    place: str
    event: UsageEvent | BadInput


def check_event(event: UsageEvent) -> tuple[UsageEvent, int]:
    """Refuse what the collector would reject. Return what it would keep, and its time."""
    kept, _ = decode_event(msgspec.json.encode(event))
    return kept, times_of(kept)[0]
