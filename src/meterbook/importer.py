"""Loads a source's records through the collector, and projects them as it goes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import msgspec

from meterbook.access.scope import SERVICE
from meterbook.collector.ingest import ingest
from meterbook.db.database import Database
from meterbook.errors import BadInput
from meterbook.events.decoding import decode_event
from meterbook.events.event import times_of
from meterbook.events.usage import usage_of
from meterbook.log.reading import Range
from meterbook.pipeline import fold_all
from meterbook.projector.storage import Clock
from meterbook.projector.worker import project_all
from meterbook.sources.records import Record

_BATCH_SIZE = 5_000

# Told the place and the cause of each record that is left out.
Complain = Callable[[str, str], None]


@dataclass
class Imported:
    read: int = 0
    added: int = 0
    already_there: int = 0
    rejected: int = 0
    out_of_range: int = 0
    tokens: int = 0
    first_ms: int | None = None
    last_ms: int | None = None


def import_records(
    db: Database | None, records: Iterable[Record], within: Range, clock: Clock, complain: Complain
) -> Imported:
    """With no database, only check the records and count them."""
    result = Imported()
    sound = _sound(records, within, result, complain)
    while batch := list(islice(sound, _BATCH_SIZE)):
        if db is not None:
            receipt = ingest(db, SERVICE, batch, clock())
            result.added += receipt.accepted
            result.already_there += receipt.duplicated
            project_all(db, clock)
            fold_all(db, clock)
    return result


def _sound(
    records: Iterable[Record], within: Range, result: Imported, complain: Complain
) -> Iterator[bytes]:
    for place, event in records:
        result.read += 1
        try:
            if isinstance(event, BadInput):
                raise event
            raw = msgspec.json.encode(event)
            event_ms, _ = times_of(decode_event(raw)[0])
        except BadInput as error:
            result.rejected += 1
            complain(place, str(error))
            continue
        if not within[0] <= event_ms < within[1]:
            result.out_of_range += 1
            continue
        result.tokens += usage_of(event).total_tokens
        result.first_ms = min(result.first_ms or event_ms, event_ms)
        result.last_ms = max(result.last_ms or event_ms, event_ms)
        yield raw
