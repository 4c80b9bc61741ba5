"""Checks and counts a source's records, and stores the valid ones in batches."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from meterbook.books.admin.replacing import Row, row_of
from meterbook.books.projector.alike import MATCHED
from meterbook.core.doubts import mark
from meterbook.core.errors import BadInput, MeterbookError
from meterbook.core.events.event import GATEWAYS, YEAR_2000_MS, UsageEvent, times_of
from meterbook.core.events.usage import usage_of
from meterbook.core.tags import TAG_PREFIX, TAGS_MAX
from meterbook.core.times import DAY_MS
from meterbook.ingest.sources.records import Note, Record, check_event
from meterbook.ops.importing.destinations import Books, Destination
from meterbook.ops.importing.history import USES_MAX, Description, Use
from meterbook.ops.importing.summary import Sampler, Summary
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
    orgs: set[str] = field(default_factory=set)
    # Its sums.
    uses: set[Use] = field(default_factory=set)
    # How many events state an amount in each currency.
    currencies: Counter[str] = field(default_factory=Counter)


@dataclass
class Held:
    """In place of a destination: it keeps what tells which stored rows an import holds again."""

    rows: dict[str, list[Row]] = field(default_factory=dict)

    def store(self, events: Iterable[UsageEvent]) -> int:
        for event in events:
            self.rows.setdefault(event.org_id, []).append(row_of(event))
        return 0


def import_records(
    destination: Destination | Held | None,
    records: Iterable[Record],
    within: Range,
    note: Note,
    import_id: str,
) -> Imported:
    rejected = 0

    def valid() -> Iterator[UsageEvent]:
        nonlocal rejected
        for place, event in records:
            try:
                if isinstance(event, BadInput):
                    raise event
                yield check_event(event)[0]
            except BadInput as error:
                rejected += 1
                note(f"{place}: {error}")

    result = import_checked(destination, valid(), within, import_id)
    result.read, result.rejected = result.read + rejected, rejected
    return result


def import_checked(
    destination: Destination | Held | None,
    events: Iterable[UsageEvent],
    within: Range,
    import_id: str,
) -> Imported:
    result = Imported()
    counted = _counted(events, within, result)
    while batch := list(islice(counted, _BATCH_SIZE)):
        for event in batch:
            event.import_id = import_id
        if destination and not isinstance(destination, Held):
            _mark_proxied(destination, batch)
        result.added += destination.store(batch) if destination else 0
    if result.first_ms and isinstance(destination, Books):
        destination.fold()
    return result


def setter_of(fixed: Mapping[str, Any]) -> Callable[[UsageEvent], UsageEvent]:
    """Give a function that sets these fields and tags on an event. They are checked here, once."""
    tags = {n.removeprefix(TAG_PREFIX): v for n, v in fixed.items() if n.startswith(TAG_PREFIX)}
    others = [(name, value) for name, value in fixed.items() if not name.startswith(TAG_PREFIX)]

    def with_fields(event: UsageEvent) -> UsageEvent:
        for name, value in others:
            setattr(event, name, value)
        if tags:
            event.tags = (event.tags or {}) | tags
            if len(event.tags) > TAGS_MAX:
                event.tags = dict(islice((tags | event.tags).items(), TAGS_MAX))
        return event

    trial = UsageEvent(event_id="-", org_id="-", event_time=YEAR_2000_MS, request_status="success")
    check_event(with_fields(trial))
    return with_fields


def _mark_proxied(destination: Destination, events: list[UsageEvent]) -> None:
    """These cannot be matched with a gateway's calls, which may be the same ones."""
    of_org: dict[str, dict[Use, list[UsageEvent]]] = {}
    for e in events:
        is_known = e.response_id or e.source in MATCHED or e.source in GATEWAYS
        if e.client and not is_known and e.charged_micros is None:
            of_org.setdefault(e.org_id, {}).setdefault(_use_of(e), []).append(e)
    for org_id, by_use in of_org.items():
        with suppress(MeterbookError):  # the calls are kept for a server that is down
            findings = destination.describe(Description(Summary(), None, org_id, list(by_use)))
            for event in (e for use in findings.proxied for e in by_use[use]):
                mark(event, "may_repeat")


def _use_of(event: UsageEvent) -> Use:
    event_ms, names = times_of(event)[0], (event.provider_code, event.model, event.client)
    provider, model, client = (each or "" for each in names)
    is_sum = bool(event.request_count or event.is_sum)
    return Use(event_ms - event_ms % DAY_MS, provider, model, client, is_sum)


def _counted(events: Iterable[UsageEvent], within: Range, result: Imported) -> Iterator[UsageEvent]:
    for event in events:
        result.read += 1
        event_ms = event.event_time if type(event.event_time) is int else times_of(event)[0]
        if not within[0] <= event_ms < within[1]:
            result.out_of_range += 1
            continue
        usage = usage_of(event)
        result.tokens += usage.total_tokens
        result.orgs.add(event.org_id)
        result.sampler.add(event, event_ms)
        if event.currency and event.billable_amount is not None:
            result.currencies[event.currency.upper()] += 1
        if (usage.summed_calls or event.is_sum) and len(result.uses) < USES_MAX:
            result.uses.add(_use_of(event))
        result.first_ms = min(result.first_ms or event_ms, event_ms)
        result.last_ms = max(result.last_ms or event_ms, event_ms)
        yield event
