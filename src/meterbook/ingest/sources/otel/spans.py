"""Turns a batch of spans into events, and passes over those that only repeat their children."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from meterbook.core.doubts import mark
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.times import LAST_MS
from meterbook.ingest.sources.otel.ancestry import SpanCall, labelled_events
from meterbook.ingest.sources.otel.calls import (
    events_of,
    has_ids,
    operation_of,
    response_id_of,
    usage_of,
)
from meterbook.ingest.sources.otel.wire import Span
from meterbook.protocols.usage import ReportedUsage
from meterbook.storage.database import Database
from meterbook.storage.sessions import of_traces

_SPANS_REMEMBERED_MAX = 50_000


class _Used(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    embedded_tokens: int = 0


class _Reporters(NamedTuple):
    """A call's time, and its span's id in each instrumentation. The first is the one taken."""

    start_ns: int
    end_ns: int
    span_ids: dict[str, str]


class SpanUsage:
    """Remembers the tokens of each recent span's descendants.

    A child ends before its parent, so it may have come in an earlier batch.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._seen: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._beneath: OrderedDict[tuple[str, str], _Used] = OrderedDict()
        self._added: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._scopes: OrderedDict[tuple[object, ...], _Reporters] = OrderedDict()

    def note(self, org_id: str, spans: Iterable[Span]) -> None:
        for span in spans:
            self._seen[org_id, span.trace_id + span.span_id] = None
        while len(self._seen) > _SPANS_REMEMBERED_MAX:
            self._seen.popitem(last=False)

    def has_seen(self, org_id: str, trace_id: str, span_id: str) -> bool:
        return (org_id, trace_id + span_id) in self._seen

    def has_twin(self, org_id: str, span: Span, usage: ReportedUsage) -> bool:
        """Whether another instrumentation has reported the same reply, at the same time."""
        if not (response_id := response_id_of(span)):
            return False
        key = (org_id, response_id, usage.input_tokens, usage.output_tokens)
        known = self._scopes.get(key)
        is_then = known and known.start_ns <= span.end_ns and span.start_ns <= known.end_ns
        if (
            known
            and is_then
            and known.span_ids.setdefault(span.scope, span.span_id) == span.span_id
        ):
            return span.scope != next(iter(known.span_ids))
        self._scopes[key] = _Reporters(span.start_ns, span.end_ns, {span.scope: span.span_id})
        if len(self._scopes) > _SPANS_REMEMBERED_MAX:
            self._scopes.popitem(last=False)
        return False

    def beneath(self, org_id: str, span: Span) -> _Used:
        return self._beneath.get((org_id, span.trace_id + span.span_id), _Used())

    def pass_up(self, org_id: str, span: Span, own: _Used) -> None:
        """Add a span's tokens to its parent's.

        This is done once, however often the span is sent.
        """
        key, used = (org_id, span.trace_id + span.span_id), _sum(self.beneath(org_id, span), own)
        if not (span.parent_id and any(used)) or key in self._added:
            return
        parent = (org_id, span.trace_id + span.parent_id[:16])
        self._added[key] = None
        self._beneath[parent] = _sum(self._beneath.pop(parent, _Used()), used)
        for remembered in (self._added, self._beneath):
            if len(remembered) > _SPANS_REMEMBERED_MAX:
                remembered.popitem(last=False)


class Taken(NamedTuple):
    events: list[UsageEvent | BadInput]
    # By operation, how many spans had usage that neither they nor their descendants gave the books.
    passed_over: Counter[str]


def events_in(
    db: Database, org_id: str, spans: Iterable[Span], seen: SpanUsage, now_ms: int
) -> Taken:
    taken, calls = Taken([], Counter()), list[SpanCall]()
    # Of two spans of one call, the one that ended first was nearer to the provider.
    by_end = sorted((s for s in spans if s.span_id or s.attributes), key=lambda s: -s.end_ns)
    booked = _booked_beside(db, org_id, by_end)
    with seen.lock:
        seen.note(org_id, filter(has_ids, by_end))
        # These went to another node, or came before a restart.
        unseen: dict[str, list[Execution]] = {}
        for e in booked:
            trace_id, span_id = e.event_id[5:37], e.event_id[38:54]
            if not seen.has_seen(org_id, trace_id, span_id):
                unseen.setdefault(trace_id, []).append(e)
        for span in _children_first(by_end):
            beneath, own, usage = seen.beneath(org_id, span), _Used(), usage_of(span)
            inside = _within(span, unseen.get(span.trace_id, ()))
            is_like_booked = usage.has_tokens and _repeats(usage, _sum(beneath, _used_in(inside)))
            try:
                events = events_of(span, usage, org_id, any(beneath))
                if _repeats(usage, beneath):
                    pass
                elif is_like_booked and any(
                    (response_id_of(span), *(e.response_id for e in inside))
                ):
                    taken.passed_over[operation_of(span) or "(no operation)"] += 1
                elif events and not seen.has_twin(org_id, span, usage):
                    if is_like_booked:  # it may be their parent, or an equal call beside them
                        mark(events[0], "may_repeat")
                    calls.append(SpanCall(span, events))
                    own = _used_by(events[0])
                elif not (events or usage.is_empty):
                    taken.passed_over[operation_of(span) or "(no operation)"] += 1
            except BadInput as error:
                taken.events.append(BadInput(f"span {span.span_id[:16]}: {error}"))
            if has_ids(span):
                seen.pass_up(org_id, span, own)
    if by_end:
        with db.write() as tx:
            taken.events.extend(labelled_events(tx, org_id, by_end, calls, now_ms))
    return taken


def _booked_beside(db: Database, org_id: str, spans: list[Span]) -> list[Execution]:
    """The calls that the books have of the same traces, while the spans with usage ran."""
    used = [s for s in spans if has_ids(s) and s.start_ns and usage_of(s).has_tokens]
    if not (times := [min(ns // 10**6, LAST_MS) for s in used for ns in (s.start_ns, s.end_ns)]):
        return []
    with db.read() as tx:
        return of_traces(tx, org_id, {s.trace_id for s in used}, (min(times), max(times)))


def _used_by(event: UsageEvent) -> _Used:
    if event.generate:
        return _Used(event.input_tokens or 0, event.output_tokens or 0)
    return _Used(embedded_tokens=event.input_tokens or 0)


def _within(span: Span, booked: Iterable[Execution]) -> list[Execution]:
    """Those that ran while it did, and are not of another reply."""
    own_id = response_id_of(span)
    return [
        e
        for e in booked
        if span.start_ns // 10**6 <= e.occurred_ms <= e.event_time <= span.end_ns // 10**6
        and (not own_id or e.response_id in ("", own_id))
    ]


def _used_in(booked: Iterable[Execution]) -> _Used:
    used = _Used()
    for e in booked:
        counts = e.usage.prompt_tokens, e.usage.output_tokens
        used = _sum(used, _Used(*counts) if e.generate else _Used(0, 0, counts[0]))
    return used


def _repeats(usage: ReportedUsage, beneath: _Used) -> bool:
    """Whether a span only repeats the usage of its descendants.

    A framework's span often does, with or without the tokens that a search embedded.
    """
    prompt, reply, embedded = beneath
    said = (usage.input_tokens, usage.output_tokens)
    return any(beneath) and said in ((0, 0), (prompt, reply), (prompt + embedded, reply))


def _children_first(spans: list[Span]) -> list[Span]:
    children: dict[str, list[Span]] = {}
    for span in spans:
        children.setdefault(span.trace_id + span.parent_id, []).append(span)
    here = {span.trace_id + span.span_id for span in spans}
    ordered = [s for key in list(children) if key not in here for s in children.pop(key)]
    for span in ordered:  # grows as it is read
        ordered += children.pop(span.trace_id + span.span_id, ())
    return [span for in_a_loop in children.values() for span in in_a_loop] + ordered[::-1]


def _sum(a: _Used, b: _Used) -> _Used:
    return _Used(*map(add, a, b))
