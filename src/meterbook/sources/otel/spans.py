"""Turns the spans of model calls into events, and passes over those that only repeat them."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

from meterbook.errors import BadInput
from meterbook.events.event import COUNT_MAX, UsageEvent
from meterbook.sources.fields import name
from meterbook.sources.otel.wire import Span

_GENERATING = ("chat", "text_completion", "generate_content", "completion")
_CALLS = (*_GENERATING, "embeddings", "embedding")
# The current name first.
_COUNTS = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cache_read_input_tokens": (
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "cache_read_tokens",
    ),
    "cache_creation_input_tokens": (
        "cache_write.input_tokens",
        "cache_creation.input_tokens",
        "cache_creation_input_tokens",
        "cache_write_tokens",
    ),
    "reasoning_tokens": ("reasoning.output_tokens",),
}
_IDS = re.compile("[0-9a-f]{32}-[0-9a-f]{16}")
_SPANS_REMEMBERED_MAX = 50_000

_Used = tuple[int, int]


class SpanUsage:
    """The tokens counted beneath each recent span. A child ends first, maybe a batch earlier."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._beneath: OrderedDict[tuple[str, str], _Used] = OrderedDict()
        self._added: OrderedDict[tuple[str, str], None] = OrderedDict()

    def beneath(self, org_id: str, span: Span) -> _Used:
        return self._beneath.get((org_id, span.trace_id + span.span_id), (0, 0))

    def pass_up(self, org_id: str, span: Span, own: _Used) -> None:
        """Once for each span, however often it is sent."""
        key, used = (org_id, span.trace_id + span.span_id), _sum(self.beneath(org_id, span), own)
        if not (span.parent_id and any(used)) or key in self._added:
            return
        parent = (org_id, span.trace_id + span.parent_id[:16])
        self._added[key], self._beneath[parent] = (
            None,
            _sum(self._beneath.pop(parent, (0, 0)), used),
        )
        for remembered in (self._added, self._beneath):
            if len(remembered) > _SPANS_REMEMBERED_MAX:
                remembered.popitem(last=False)


def events_in(spans: Iterable[Span], org_id: str, usage: SpanUsage) -> list[UsageEvent | BadInput]:
    events: list[UsageEvent | BadInput] = []
    ordered = _children_first([span for span in spans if span.span_id or span.attributes])
    with usage.lock:
        for span in ordered:
            try:
                event = _event_of(span, org_id, usage.beneath(org_id, span))
            except BadInput as error:
                events.append(BadInput(f"span {span.span_id[:16]}: {error}"))
                event = None
            events += [event] if event else []
            if _has_ids(span):
                usage.pass_up(org_id, span, _used(event) if event else (0, 0))
    return events


def _children_first(spans: list[Span]) -> list[Span]:
    children: dict[str, list[Span]] = {}
    for span in spans:
        children.setdefault(span.trace_id + span.parent_id, []).append(span)
    here = {span.trace_id + span.span_id for span in spans}
    ordered = [s for key in list(children) if key not in here for s in children.pop(key)]
    for span in ordered:  # grows as it is read
        ordered += children.pop(span.trace_id + span.span_id, ())
    return [span for in_a_loop in children.values() for span in in_a_loop] + ordered[::-1]


def _event_of(span: Span, org_id: str, beneath: _Used) -> UsageEvent | None:
    operation = _text(span, "gen_ai.operation.name", "llm.request.type")
    if operation and operation not in _CALLS:
        return None
    counts = {field: _count(span, names) for field, names in _COUNTS.items()}
    if not operation and (any(beneath) or not any(counts.values())):
        return None
    event = _event(span, org_id)
    event.generate = not operation or operation in _GENERATING
    for field, count in counts.items():
        setattr(event, field, count)
    # A framework's span around the client's own says the same again.
    return None if any(beneath) and _used(event) in (beneath, (0, 0)) else event


def _event(span: Span, org_id: str) -> UsageEvent:
    if not _has_ids(span):
        raise BadInput("traceId, spanId: must be 16 and 8 bytes, which JSON gives in hexadecimal")
    if not (span.start_ns or span.end_ns):
        raise BadInput("startTimeUnixNano: is missing")
    start_ns, end_ns = span.start_ns or span.end_ns, span.end_ns or span.start_ns
    error, service = _text(span, "error.type"), _text(span, "service.name") or ""
    code = _text(span, "http.response.status_code") or error or ""
    first_chunk = _number(_text(span, "gen_ai.response.time_to_first_chunk"))
    return UsageEvent(
        event_id=f"otel-{span.trace_id}-{span.span_id}",
        request_id=f"{span.trace_id}-{span.span_id}",
        org_id=org_id,
        source_id="opentelemetry",
        event_time=end_ns // 1_000_000,
        occurred_at=start_ns // 1_000_000,
        request_status="error" if span.has_failed or error else "success",
        error_code=error,
        http_status_code=int(code) if re.fullmatch("[1-5][0-9][0-9]", code) else None,
        account_id=_text(span, "meterbook.account", "user.id", "enduser.id"),
        project=_text(span, "meterbook.project")
        or (None if service.startswith("unknown_service") else service or None),
        provider_code=(_text(span, "gen_ai.provider.name", "gen_ai.system") or "").lower() or None,
        model=_text(span, "gen_ai.response.model", "gen_ai.request.model"),
        requested_model=_text(span, "gen_ai.request.model"),
        service_tier=_text(
            span, "openai.response.service_tier", "gen_ai.openai.response.service_tier"
        ),
        input_includes_cache=(_text(span, "meterbook.input_includes_cache") or "").lower()
        != "false",
        latency_ms=(end_ns - start_ns) / 1_000_000,
        ttft_ms=float(first_chunk * 1_000) if first_chunk else None,
    )


def _has_ids(span: Span) -> bool:
    is_set = span.trace_id.strip("0") and span.span_id.strip("0")
    return bool(is_set and _IDS.fullmatch(f"{span.trace_id}-{span.span_id}"))


def _text(span: Span, *names: str) -> str | None:
    found = (source.get(each, "") for each in names for source in (span.attributes, span.resource))
    return next((name(str(value)) for value in found if value != ""), None)


def _count(span: Span, names: Iterable[str]) -> int | None:
    for attribute in (f"gen_ai.usage.{each}" for each in names):
        if attribute in span.attributes:
            number = _number(str(span.attributes[attribute]))
            if number is None or number != int(number):
                raise BadInput(f"{attribute}: must be a whole number from 0 to {COUNT_MAX:,}")
            return int(number)
    return None


def _number(text: str | None) -> Decimal | None:
    try:
        number = Decimal((text or "")[:40])
        return number if 0 <= number <= COUNT_MAX else None
    except InvalidOperation:
        return None


def _used(event: UsageEvent) -> _Used:
    return event.input_tokens or 0, event.output_tokens or 0


def _sum(a: _Used, b: _Used) -> _Used:
    return a[0] + b[0], a[1] + b[1]
