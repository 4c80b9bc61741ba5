"""Gives a call the account, project, session and tags of the spans around it.

A span ends after those inside it, so it often comes in a later batch. The call is booked at once,
and if such a span then changes its labels, another event takes its place.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.otel.calls import has_ids, labelled, labels_in
from meterbook.ingest.sources.otel.wire import Attributes, Span
from meterbook.protocols.usage import ReportedUsage

_SPANS_MAX, _CALLS_MAX = 50_000, 10_000
_DEPTH_MAX = 200

# An org, a trace and a span.
_Key = tuple[str, str, str]
_Value = TypeVar("_Value")


@dataclass(slots=True)
class _Call:
    """`span` has only its labels and those found above it. Its parent is the next to be seen."""

    span: Span
    versions: list[list[UsageEvent]]


class Ancestry:
    def __init__(self) -> None:
        self._spans: OrderedDict[_Key, tuple[str, Attributes]] = OrderedDict()
        self._calls: OrderedDict[_Key, _Call] = OrderedDict()
        self._awaiting: OrderedDict[_Key, list[_Key]] = OrderedDict()

    def note(self, org_id: str, spans: Iterable[Span]) -> Iterator[UsageEvent]:
        """Take a batch, before its own calls. Gives what it changes in earlier ones."""
        below: dict[_Key, None] = {}
        for span in filter(has_ids, spans):
            key = (org_id, span.trace_id, span.span_id)
            _keep(self._spans, key, (span.parent_id[:16], labels_in(span.attributes)), _SPANS_MAX)
            below |= dict.fromkeys(self._awaiting.get(key, ()))
        for key in below:
            if call := self._calls.get(key):
                self._climb(key, call)
                if labelled(main := call.versions[-1][0], call.span) != main:
                    call.versions.append([_next_version(each, call) for each in call.versions[0]])
                # Always all of them, since this batch may be the retry of one that was not stored.
                if len(call.versions) > 1:
                    yield from map(_superseded, chain(*call.versions[:-1]))
                    yield from call.versions[-1]

    def has_seen(self, org_id: str, trace_id: str, span_id: str) -> bool:
        return (org_id, trace_id, span_id) in self._spans

    def first_events(self, org_id: str, span: Span, events: list[UsageEvent]) -> list[UsageEvent]:
        key = (org_id, span.trace_id, span.span_id)
        own, shared = labels_in(span.attributes), labels_in(span.resource)
        call = _Call(span._replace(attributes=own, resource=shared, status_message=""), [])
        self._climb(key, call)
        call.versions.append([labelled(event, call.span) for event in events])
        if call.span.parent_id and key not in self._calls:
            _keep(self._calls, key, call, _CALLS_MAX)
        return call.versions[0]

    def _climb(self, key: _Key, call: _Call) -> None:
        parent_id, labels = call.span.parent_id[:16], call.span.attributes
        for _ in range(_DEPTH_MAX):
            if (found := self._spans.get((*key[:2], parent_id))) is None:
                break
            parent_id, labels = found[0], found[1] | labels
        call.span = call.span._replace(parent_id=parent_id, attributes=labels)
        if parent_id:
            waiting = self._awaiting.get(next_key := (*key[:2], parent_id), [])
            waiting += [] if key in waiting[-1:] else [key]
            del waiting[:-_CALLS_MAX]
            _keep(self._awaiting, next_key, waiting, _SPANS_MAX)


def _next_version(first: UsageEvent, call: _Call) -> UsageEvent:
    event, suffix = labelled(first, call.span), f"-v{len(call.versions)}"
    event.event_id, event.request_id = first.event_id + suffix, f"{first.request_id}{suffix}"
    return event


def _superseded(event: UsageEvent) -> UsageEvent:
    emptied = replace(event, revision=1, is_superseded=True, latency_ms=None, ttft_ms=None)
    ReportedUsage(input_includes_cache=True).add_to(emptied)
    return emptied


def _keep(remembered: OrderedDict[_Key, _Value], key: _Key, value: _Value, most: int) -> None:
    remembered[key] = value
    remembered.move_to_end(key)
    if len(remembered) > most:
        remembered.popitem(last=False)
