"""The span of a model call as an event."""

import re

from msgspec.structs import replace

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.outcome import precise_error_code
from meterbook.ingest.sources.fields import name, status_code, usable_tags
from meterbook.ingest.sources.otel.usage import check, usage_in
from meterbook.ingest.sources.otel.wire import Attributes, Described, Span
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
_ACCOUNT = ("meterbook.account", "user.id", "enduser.id")
_SESSION = ("meterbook.session", "gen_ai.conversation.id", "session.id")
_PLAN = ("meterbook.subscription", "anthropic.plan", "anthropic.seat_type")
_PROJECT = ("meterbook.project", "service.name")
_EMAIL = "user.email"
# Codex has the last two only on the spans around a call.
_LABELS = frozenset((*_ACCOUNT, *_SESSION, *_PLAN, *_PROJECT, _EMAIL, "conversation.id", "model"))
_IDS = re.compile("[0-9a-f]{32}-[0-9a-f]{16}")


def operation_of(span: Span) -> str | None:
    return text_of(
        span,
        "gen_ai.operation.name",
        "llm.request.type",
        "openinference.span.kind",
        "ai.operationId",
    )


def usage_of(span: Span) -> ReportedUsage:
    return usage_in(
        span, (text_of(span, "meterbook.input_includes_cache") or "").lower() != "false"
    )


def response_id_of(span: Span) -> str | None:
    return text_of(span, "gen_ai.response.id", "ai.response.id")


def events_of(
    span: Span, usage: ReportedUsage, org_id: str, has_usage_beneath: bool
) -> list[UsageEvent]:
    """The event for the span of a model call, and then one for each other pass that it took.

    They are not labelled yet. Any other span has none.
    """
    operation = operation_of(span)
    generates = not operation or _GENERATING.fullmatch(operation) is not None
    if operation and not (generates or _OTHER_CALLS.fullmatch(operation)):
        return []
    check(usage)
    if not operation and (has_usage_beneath or usage.is_empty):
        return []
    event = _event(span, org_id)
    event.generate = generates
    for other in usage.other_passes.values():
        other.tier = event.service_tier or ""
    return usage.events(event)


def _event(span: Span, org_id: str) -> UsageEvent:
    if not has_ids(span):
        raise BadInput("traceId, spanId: must be 16 and 8 bytes, which JSON gives in hexadecimal")
    if not (span.start_ns or span.end_ns):
        raise BadInput("startTimeUnixNano: is missing")
    start_ns, end_ns = span.start_ns or span.end_ns, span.end_ns or span.start_ns
    error, client = text_of(span, "error.type"), _client_of(span)
    code = text_of(span, "http.response.status_code") or error or ""
    first_chunk = as_number(text_of(span, "gen_ai.response.time_to_first_chunk"))
    requested = text_of(span, "gen_ai.request.model", "llm.request.model_name", "ai.model.id")
    return UsageEvent(
        event_id=f"otel-{span.trace_id}-{span.span_id}",
        request_id=f"{span.trace_id}-{span.span_id}",
        org_id=org_id,
        source_id="opentelemetry",
        source="otel",
        response_id=response_id_of(span),
        client=client,
        event_time=end_ns // 1_000_000,
        occurred_at=start_ns // 1_000_000,
        request_status="error" if span.has_failed or error else "success",
        error_code=precise_error_code(error or "", span.status_message) or None,
        http_status_code=status_code(code),
        provider_code=_provider_of(span) or ("openai" if client == "codex" else None),
        model=text_of(
            span,
            "gen_ai.response.model",
            "ai.response.model",
            "llm.model_name",
            "embedding.model_name",
        )
        or requested,
        requested_model=requested,
        service_tier=text_of(
            span,
            "openai.response.service_tier",
            "gen_ai.openai.response.service_tier",
            "anthropic.response.service_tier",
        ),
        latency_ms=(end_ns - start_ns) / 1_000_000,
        ttft_ms=float(first_chunk * 1_000) if first_chunk else None,
    )


def labels_in(attributes: Attributes) -> Attributes:
    """Those that `labelled` reads. They also apply to the spans inside their own."""
    labels = {n: name(str(v)) or "" for n, v in attributes.items() if n in _LABELS and v != ""}
    return {**labels, **{_TAG + n: value for n, value in (_tags_in(attributes) or {}).items()}}


def nearest_first(near: Attributes, far: Attributes) -> Attributes:
    """The nearer value decides, and if there are too many tags, the nearer ones are kept."""
    return near | far | near


def accounts_in(span: Described) -> dict[str, str]:
    """By attribute, each account that `labelled` could make of it."""
    found = {key: account for key in _ACCOUNT if (account := text_of(span, key))}
    return found | ({_EMAIL: email.lower()} if (email := text_of(span, _EMAIL)) else {})


def labelled(event: UsageEvent, span: Described) -> UsageEvent:
    """A copy of the event, with whose work it is."""
    service, is_codex = text_of(span, "service.name") or "", event.client == "codex"
    is_named = not (event.client or service.startswith("unknown_service"))
    # Claude Code's `user.id` stands for its installation.
    email = text_of(span, _EMAIL) if event.client else None
    return replace(
        event,
        account_id=text_of(span, "meterbook.account")
        or (email and email.lower())
        or text_of(span, *_ACCOUNT),
        project=text_of(span, "meterbook.project") or (is_named and service) or None,
        session_id=text_of(span, *_SESSION, *["conversation.id"] * is_codex),
        tags=tags_of(span),
        subscription=is_on_plan(span, False),
        model=event.model or (text_of(span, "model") if is_codex else None),
    )


def is_on_plan(span: Described, otherwise: bool) -> bool | None:
    stated = (text_of(span, "meterbook.subscription") or "").lower()
    if text_of(span, "anthropic.plan"):  # from Claude Code
        otherwise = text_of(span, "anthropic.seat_type") != "usage_based"
    return {"true": True, "false": False}.get(stated, otherwise) or None


def _client_of(span: Span) -> str | None:
    if any(key.startswith("codex.") for key in span.attributes):
        return "codex"
    service = text_of(span, "service.name")
    return service if service in ("claude-code", "gemini-cli") else None


def has_ids(span: Span) -> bool:
    is_set = span.trace_id.strip("0") and span.span_id.strip("0")
    return bool(is_set and _IDS.fullmatch(f"{span.trace_id}-{span.span_id}"))


def text_of(span: Described, *names: str) -> str | None:
    found = (source.get(each, "") for each in names for source in (span.attributes, span.resource))
    return next((name(str(value)) for value in found if value != ""), None)


def tags_of(span: Described) -> dict[str, str] | None:
    return _tags_in(nearest_first(span.attributes, span.resource))


def _tags_in(attributes: Attributes) -> dict[str, str] | None:
    given = attributes.items()
    return usable_tags((n.removeprefix(_TAG), str(v)) for n, v in given if n.startswith(_TAG))


def _provider_of(span: Span) -> str | None:
    if vercels := text_of(span, "ai.model.provider"):  # such as `openai.chat`
        return vercels.lower().rsplit(".", 1)[0]
    named = text_of(span, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    return named and named.lower()
