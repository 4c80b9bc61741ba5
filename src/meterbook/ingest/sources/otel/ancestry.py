"""Gives a call the account, project, session and tags of the spans around it.

A span ends after those inside it, so it often comes in a later batch, and perhaps to another node.
The call is booked at once, and if such a span then changes its labels, another event takes its
place.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.events.event import UsageEvent
from meterbook.core.times import DAY_MS, HOUR_MS
from meterbook.ingest.sources.otel.calls import (
    accounts_in,
    has_ids,
    labelled,
    labels_in,
    nearest_first,
)
from meterbook.ingest.sources.otel.wire import Attributes, Span
from meterbook.protocols.usage import ReportedUsage
from meterbook.storage.erasures import anonymous_either_way, has_erasures
from meterbook.storage.spans import begin_batch, calls_awaiting, load_spans, store_spans
from meterbook.storage.transaction import Transaction

# A span around a call can go on for hours after it. A call that outlives one ends far sooner.
_WAITING_CALL_MS, _SPAN_MS = DAY_MS, HOUR_MS
_DEPTH_MAX = 200
_MOVED = re.compile(r"(otel-.+)-v(\d{1,3})")


class SpanCall(NamedTuple):
    """A model call's span, and its events. They have no labels yet."""

    span: Span
    events: list[UsageEvent]


class _Seen(Struct, omit_defaults=True):
    """A span's labels. A call's include those found above it, and its parent is the next to find.

    Only a call has `versions`: the events that were given for it, each time that it moved.
    """

    parent: str = ""
    attributes: Attributes = {}
    resource: Attributes = {}
    versions: list[list[UsageEvent]] = []


_decode = msgspec.json.Decoder(_Seen).decode


def labelled_events(
    tx: Transaction, org_id: str, spans: Iterable[Span], calls: Iterable[SpanCall], now_ms: int
) -> list[UsageEvent]:
    """The events of a batch's calls, and those by which its spans move earlier calls."""
    begin_batch(tx, now_ms)
    batch = {
        _name_of(s): _Seen(_parent_of(s), labels_in(s.attributes)) for s in filter(has_ids, spans)
    }
    beneath = calls_awaiting(tx, org_id, batch)
    stored = _load(tx, org_id, {*batch, *beneath})
    earlier = {name: stored[name] for name in beneath if name in stored and stored[name].versions}
    events, new = list[UsageEvent](), dict[str, _Seen]()
    for span, own in calls:
        if (name := _name_of(span)) in stored and stored[name].versions:  # it is sent again
            events += stored[name].versions[0]
        else:
            new[name] = replace(batch[name], resource=labels_in(span.resource), versions=[own])
    _climb(tx, org_id, [*earlier.values(), *new.values()], batch)
    for call in new.values():
        call.versions = [[labelled(event, call) for event in call.versions[0]]]
        events += call.versions[0]
    events += chain.from_iterable(map(_moving, earlier.values()))
    waiting = {name: call for name, call in new.items() if call.parent}
    first_seen = {name: span for name, span in batch.items() if name not in stored}
    _store(tx, org_id, first_seen | waiting | earlier, now_ms)
    return events


def _climb(tx: Transaction, org_id: str, calls: list[_Seen], batch: dict[str, _Seen]) -> None:
    """Take each call up through the spans above it, as far as they have come."""
    known, climbing = dict(batch), calls
    for _ in range(_DEPTH_MAX):
        if wanted := {call.parent for call in climbing if call.parent} - known.keys():
            known |= _load(tx, org_id, wanted)
        climbing = [call for call in climbing if call.parent in known]
        for call in climbing:
            above = known[call.parent]
            call.parent = above.parent
            call.attributes = nearest_first(call.attributes, above.attributes)
    for call in calls:
        call.attributes = labels_in(call.attributes)


def _moving(call: _Seen) -> Iterator[UsageEvent]:
    if labelled(main := call.versions[-1][0], call) != main:
        call.versions.append([_next_version(each, call) for each in call.versions[0]])
    # Always all of them, since this batch may be the retry of one that was not stored.
    if len(call.versions) > 1:
        yield from map(_superseded, chain(*call.versions[:-1]))
        yield from call.versions[-1]


def earlier_versions(event_id: str) -> list[str]:
    """The ids that a call's event had before it moved."""
    if not (found := _MOVED.fullmatch(event_id)):
        return []
    return [found[1], *(f"{found[1]}-v{n}" for n in range(1, int(found[2])))]


def _next_version(first: UsageEvent, call: _Seen) -> UsageEvent:
    event, suffix = labelled(first, call), f"-v{len(call.versions)}"
    event.event_id, event.request_id = first.event_id + suffix, f"{first.request_id}{suffix}"
    return event


def _superseded(event: UsageEvent) -> UsageEvent:
    emptied = replace(event, revision=1, is_superseded=True, latency_ms=None, ttft_ms=None)
    ReportedUsage(input_includes_cache=True).add_to(emptied)
    return emptied


def _name_of(span: Span) -> str:
    return span.trace_id + span.span_id


def _parent_of(span: Span) -> str:
    parent = span._replace(span_id=span.parent_id[:16])
    return _name_of(parent) if has_ids(parent) else ""


def _load(tx: Transaction, org_id: str, names: Collection[str]) -> dict[str, _Seen]:
    return {name: _decode(json) for name, json in load_spans(tx, org_id, names).items()}


def _store(tx: Transaction, org_id: str, spans: dict[str, _Seen], now_ms: int) -> None:
    if has_erasures(tx):
        spans = _without_the_erased(tx, org_id, spans)
    rows, awaited = [], []
    for name, span in spans.items():
        forget_ms = now_ms + (_WAITING_CALL_MS if span.versions else _SPAN_MS)
        with suppress(msgspec.ValidationError):  # the collector rejects such a call
            _decode(json := msgspec.json.encode(span))
            rows.append((org_id, name, json.decode(), forget_ms))
            if span.versions and span.parent:
                awaited.append((org_id, span.parent, name, forget_ms))
    store_spans(tx, rows, awaited)


def _without_the_erased(tx: Transaction, org_id: str, spans: dict[str, _Seen]) -> dict[str, _Seen]:
    """Of a span that names someone who has been erased, only their anonymous id is kept."""
    named = {account for span in spans.values() for account in accounts_in(span).values()}
    ids = anonymous_either_way(tx, org_id, named)
    kept = {}
    for name, span in spans.items():
        theirs: Attributes = {key: ids[id_] for key, id_ in accounts_in(span).items() if id_ in ids}
        kept[name] = _Seen(span.parent, theirs) if theirs else span
    return kept
