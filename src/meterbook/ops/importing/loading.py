"""Checks and counts a source's records, and stores the valid ones in batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.ingest.sources.records import Note, Record, check_event
from meterbook.ops.importing.destinations import Destination
from meterbook.storage.log.scan import Range

_BATCH_SIZE = 5_000


@dataclass
class Imported:
    read: int = 0
    added: int = 0
    rejected: int = 0
    out_of_range: int = 0
    tokens: int = 0
    first_ms: int | None = None
    last_ms: int | None = None


def import_records(
    destination: Destination | None, records: Iterable[Record], within: Range, note: Note
) -> Imported:
    result = Imported()
    valid = _valid_events(records, within, result, note)
    while batch := list(islice(valid, _BATCH_SIZE)):
        result.added += destination.store(batch) if destination else 0
    return result


def _valid_events(
    records: Iterable[Record], within: Range, result: Imported, note: Note
) -> Iterator[UsageEvent]:
    for place, event in records:
        result.read += 1
        try:
            if isinstance(event, BadInput):
                raise event
            event, event_ms = check_event(event)
        except BadInput as error:
            result.rejected += 1
            note(f"{place}: {error}")
            continue
        if not within[0] <= event_ms < within[1]:
            result.out_of_range += 1
            continue
        result.tokens += usage_of(event).total_tokens
        result.first_ms = min(result.first_ms or event_ms, event_ms)
        result.last_ms = max(result.last_ms or event_ms, event_ms)
        yield event
