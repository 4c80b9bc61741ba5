"""Checks and counts a source's records, and stores the valid ones in batches."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.times import DAY_MS
from meterbook.ingest.sources.records import Note, Record, check_event
from meterbook.ops.importing.destinations import Destination
from meterbook.ops.importing.history import USES_MAX, Use
from meterbook.ops.importing.summary import Sampler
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
    sampler: Sampler = field(default_factory=Sampler)
    uses: set[Use] = field(default_factory=set)
    # How many events state an amount in each currency.
    currencies: Counter[str] = field(default_factory=Counter)


def import_records(
    destination: Destination | None,
    records: Iterable[Record],
    within: Range,
    note: Note,
    import_id: str,
) -> Imported:
    result = Imported()
    valid = _valid_events(records, within, result, note)
    while batch := list(islice(valid, _BATCH_SIZE)):
        for event in batch:
            event.import_id = import_id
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
        usage = usage_of(event)
        result.tokens += usage.total_tokens
        result.sampler.add(event, event_ms)
        if event.currency and event.billable_amount is not None:
            result.currencies[event.currency.upper()] += 1
        is_sum = bool(usage.summed_calls or event.is_sum)
        if (is_sum or (event.client and not event.response_id)) and len(result.uses) < USES_MAX:
            names = (event.provider_code or "", event.model or "", event.client or "")
            result.uses.add(Use(event_ms - event_ms % DAY_MS, *names, is_sum))
        result.first_ms = min(result.first_ms or event_ms, event_ms)
        result.last_ms = max(result.last_ms or event_ms, event_ms)
        yield event
