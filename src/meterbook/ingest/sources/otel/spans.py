"""Turns a batch of spans into events, and passes over those that only repeat their children."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.otel.calls import event_of, has_ids
from meterbook.ingest.sources.otel.wire import Span

_SPANS_REMEMBERED_MAX = 50_000


class _Used(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    embedded_tokens: int = 0


class SpanUsage:
    """Remembers the tokens of each recent span's descendants.

    A child ends before its parent, so it may have come in an earlier batch.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._beneath: OrderedDict[tuple[str, str], _Used] = OrderedDict()
        self._added: OrderedDict[tuple[str, str], None] = OrderedDict()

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


def events_in(spans: Iterable[Span], org_id: str, usage: SpanUsage) -> list[UsageEvent | BadInput]:
    events: list[UsageEvent | BadInput] = []
    ordered = _children_first([span for span in spans if span.span_id or span.attributes])
    with usage.lock:
        for span in ordered:
            beneath, own = usage.beneath(org_id, span), _Used()
            try:
                event = event_of(span, org_id, any(beneath))
                if event and not _repeats(event, beneath):
                    events.append(event)
                    own = _used_by(event)
            except BadInput as error:
                events.append(BadInput(f"span {span.span_id[:16]}: {error}"))
            if has_ids(span):
                usage.pass_up(org_id, span, own)
    return events


def _used_by(event: UsageEvent) -> _Used:
    if event.generate:
        return _Used(event.input_tokens or 0, event.output_tokens or 0)
    return _Used(embedded_tokens=event.input_tokens or 0)


def _repeats(event: UsageEvent, beneath: _Used) -> bool:
    """Whether a span only repeats the usage of its descendants.

    A framework's span often does, with or without the tokens that a search embedded.
    """
    prompt, reply, embedded = beneath
    said = (event.input_tokens or 0, event.output_tokens or 0)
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
