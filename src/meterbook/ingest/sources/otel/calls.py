"""The span of a model call as an event."""

import re

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.outcome import precise_error_code
from meterbook.ingest.sources.fields import name, status_code, usable_tags
from meterbook.ingest.sources.otel.usage import check, usage_in
from meterbook.ingest.sources.otel.wire import Span
from meterbook.protocols.counts import as_number
from meterbook.protocols.usage import ReportedUsage

# After the conventions' own words come LiteLLM's, OpenInference's and the Vercel AI SDK's.
_GENERATING = re.compile(
    "chat|a?(text_)?completion|a?generate_content(_stream)?|a?responses|a?anthropic_messages"
    r"|LLM|ai\.\w+\.do(Generate|Stream)"
)
_OTHER_CALLS = re.compile(
    r"a?embeddings?|a?(image_generation|image_edit|transcription|speech|rerank|ocr)"
    r"|EMBEDDING|ai\.\w+\.doEmbed"
)
_TAG = "meterbook.tag."
_IDS = re.compile("[0-9a-f]{32}-[0-9a-f]{16}")


def operation_of(span: Span) -> str | None:
    return _text(
        span,
        "gen_ai.operation.name",
        "llm.request.type",
        "openinference.span.kind",
        "ai.operationId",
    )


def usage_of(span: Span) -> ReportedUsage:
    return usage_in(span, (_text(span, "meterbook.input_includes_cache") or "").lower() != "false")


def response_id_of(span: Span) -> str | None:
    return _text(span, "gen_ai.response.id", "ai.response.id")


def event_of(
    span: Span, usage: ReportedUsage, org_id: str, has_usage_beneath: bool
) -> UsageEvent | None:
    """Return the event for the span of a model call, or None for any other span."""
    operation = operation_of(span)
    generates = not operation or _GENERATING.fullmatch(operation) is not None
    if operation and not (generates or _OTHER_CALLS.fullmatch(operation)):
        return None
    check(usage)
    if not operation and (has_usage_beneath or usage.is_empty):
        return None
    event = _event(span, org_id)
    event.generate = generates
    usage.add_to(event)
    return event


def _event(span: Span, org_id: str) -> UsageEvent:
    if not has_ids(span):
        raise BadInput("traceId, spanId: must be 16 and 8 bytes, which JSON gives in hexadecimal")
    if not (span.start_ns or span.end_ns):
        raise BadInput("startTimeUnixNano: is missing")
    start_ns, end_ns = span.start_ns or span.end_ns, span.end_ns or span.start_ns
    error, service = _text(span, "error.type"), _text(span, "service.name") or ""
    code = _text(span, "http.response.status_code") or error or ""
    first_chunk = as_number(_text(span, "gen_ai.response.time_to_first_chunk"))
    requested = _text(span, "gen_ai.request.model", "llm.request.model_name", "ai.model.id")
    return UsageEvent(
        event_id=f"otel-{span.trace_id}-{span.span_id}",
        request_id=f"{span.trace_id}-{span.span_id}",
        org_id=org_id,
        source_id="opentelemetry",
        source="otel",
        response_id=response_id_of(span),
        session_id=_text(span, "meterbook.session", "gen_ai.conversation.id", "session.id"),
        tags=_tags_of(span),
        event_time=end_ns // 1_000_000,
        occurred_at=start_ns // 1_000_000,
        request_status="error" if span.has_failed or error else "success",
        error_code=precise_error_code(error or "", span.status_message) or None,
        http_status_code=status_code(code),
        account_id=_text(span, "meterbook.account", "user.id", "enduser.id"),
        project=_text(span, "meterbook.project")
        or (None if service.startswith("unknown_service") else service or None),
        provider_code=_provider_of(span),
        model=_text(
            span,
            "gen_ai.response.model",
            "ai.response.model",
            "llm.model_name",
            "embedding.model_name",
        )
        or requested,
        requested_model=requested,
        service_tier=_text(
            span,
            "openai.response.service_tier",
            "gen_ai.openai.response.service_tier",
            "anthropic.response.service_tier",
        ),
        latency_ms=(end_ns - start_ns) / 1_000_000,
        ttft_ms=float(first_chunk * 1_000) if first_chunk else None,
    )


def has_ids(span: Span) -> bool:
    is_set = span.trace_id.strip("0") and span.span_id.strip("0")
    return bool(is_set and _IDS.fullmatch(f"{span.trace_id}-{span.span_id}"))


def _text(span: Span, *names: str) -> str | None:
    found = (source.get(each, "") for each in names for source in (span.attributes, span.resource))
    return next((name(str(value)) for value in found if value != ""), None)


def _tags_of(span: Span) -> dict[str, str] | None:
    given = {**span.resource, **span.attributes}.items()
    return usable_tags((n.removeprefix(_TAG), str(v)) for n, v in given if n.startswith(_TAG))


def _provider_of(span: Span) -> str | None:
    if vercels := _text(span, "ai.model.provider"):  # such as `openai.chat`
        return vercels.lower().rsplit(".", 1)[0]
    named = _text(span, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    return named and named.lower()
