"""The span of a model call as an event."""

import re
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

from meterbook.core.errors import BadInput
from meterbook.core.events.event import COUNT_MAX, UsageEvent
from meterbook.core.events.outcome import precise_error_code
from meterbook.ingest.sources.fields import name, status_code
from meterbook.ingest.sources.otel.wire import Span

_GENERATING = ("chat", "text_completion", "generate_content", "completion")
_CALLS = (*_GENERATING, "embeddings", "embedding")
# Each count has several names. The current one comes first.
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


def event_of(span: Span, org_id: str, has_usage_beneath: bool) -> UsageEvent | None:
    """Return the event for the span of a model call, or None for any other span."""
    operation = _text(span, "gen_ai.operation.name", "llm.request.type")
    if operation and operation not in _CALLS:
        return None
    counts = {field: _count(span, names) for field, names in _COUNTS.items()}
    if not operation and (has_usage_beneath or not any(counts.values())):
        return None
    event = _event(span, org_id)
    event.generate = not operation or operation in _GENERATING
    for field, count in counts.items():
        setattr(event, field, count)
    return event


def _event(span: Span, org_id: str) -> UsageEvent:
    if not has_ids(span):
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
        error_code=precise_error_code(error or "", span.status_message) or None,
        http_status_code=status_code(code),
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


def has_ids(span: Span) -> bool:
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
