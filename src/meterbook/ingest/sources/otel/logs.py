"""The log records in which Claude Code, Codex and Gemini CLI report their calls, as events.

Other records, and other attributes, can hold prompts. Nothing is taken from them.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from meterbook.core.doubts import mark
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.times import parse_time
from meterbook.core.units import CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H, INPUT, OUTPUT, REASONING
from meterbook.ingest.sources.fields import derived_id
from meterbook.ingest.sources.otel.calls import is_on_plan, tags_of, text_of
from meterbook.ingest.sources.otel.spans import Taken
from meterbook.ingest.sources.otel.usage import check
from meterbook.ingest.sources.otel.wire import LogRecord
from meterbook.protocols.counts import Counts, as_number
from meterbook.protocols.gemini.usage import parse_usage
from meterbook.protocols.usage import ReportedUsage

_CLAUDE = {
    "input_tokens": INPUT,
    "output_tokens": OUTPUT,
    "cache_read_tokens": CACHE_READ,
    "cache_creation_tokens": CACHE_WRITE,
    "cache_creation_1h_tokens": CACHE_WRITE_1H,
}
# Its `tool_token_count` is the total.
_CODEX = {
    "input_token_count": INPUT,
    "output_token_count": OUTPUT,
    "cached_token_count": CACHE_READ,
    "cache_write_token_count": CACHE_WRITE,
    "reasoning_token_count": REASONING,
}
_GEMINI = {
    "input_token_count": "promptTokenCount",
    "output_token_count": "candidatesTokenCount",
    "cached_content_token_count": "cachedContentTokenCount",
    "thoughts_token_count": "thoughtsTokenCount",
    "tool_token_count": "toolUsePromptTokenCount",
}
# Gemini CLI reports a call twice at one instant. This record has the reply's id, and few counts.
_DETAILS = "gen_ai.client.inference.operation.details"
_SIGNS_OF_USAGE = ("input_tokens", "input_token_count", "gen_ai.usage.input_tokens")
_PLAN_SIGN_INS = ("chatgpt", "chatgptauthtokens", "oauth-personal")
_CLOUDS = {"bedrock": "aws", "vertex": "google"}
_TIERS = {"fast": "priority", "standard": "default"}


class _Tool(NamedTuple):
    client: str
    provider: str
    protocol: str
    usage_in: Callable[[LogRecord], ReportedUsage]


def _counts(record: LogRecord, table: dict[str, str]) -> Counts:
    return Counts({name: record.attributes.get(name) for name in table}, table)


def _claudes_usage(record: LogRecord) -> ReportedUsage:
    usage = ReportedUsage.of(_counts(record, _CLAUDE), input_includes_cache=False)
    usage.tier = "fast" if text_of(record, "speed") == "fast" else ""
    if usage.cache_creation_input_tokens and "cache_creation_1h_tokens" not in record.attributes:
        usage.add_doubt("unknown_cache_lifetime")
    return usage


def _codexs_usage(record: LogRecord) -> ReportedUsage:
    usage = ReportedUsage.of(_counts(record, _CODEX), input_includes_cache=True)
    usage.tier = _TIERS.get(tier := text_of(record, "service_tier") or "", tier)
    return usage


def _geminis_usage(record: LogRecord) -> ReportedUsage:
    counts = _counts(record, _GEMINI)
    usage = parse_usage(dict(counts))
    usage.malformed = counts.malformed
    return usage


_TOOLS = {
    "claude_code.api_request": _Tool("claude-code", "anthropic", "anthropic", _claudes_usage),
    "codex.sse_event": _Tool("codex", "openai", "openai", _codexs_usage),
    "gemini_cli.api_response": _Tool("gemini-cli", "google", "gemini", _geminis_usage),
}


def events_in_logs(records: Iterable[LogRecord], org_id: str) -> Taken:
    taken, reply_ids = Taken([], Counter()), dict[object, list[str]]()
    booked: list[tuple[tuple[str | None, str | None], UsageEvent]] = []
    for number, record in enumerate(records):
        name = text_of(record, "event.name") or record.name
        moment = _session_of(record), text_of(record, "event.timestamp")
        if tool := _TOOLS.get(name) or _TOOLS.get(record.name) or _claudes(record, name):
            try:
                if event := _event(record, tool, org_id):
                    taken.events.append(event)
                    booked.append((moment, event))
            except BadInput as error:
                taken.events.append(BadInput(f"log record {number}: {error}"))
        elif name == _DETAILS and "installation.id" in record.attributes:
            if reply_id := text_of(record, "gen_ai.response.id"):
                reply_ids.setdefault(moment, []).append(reply_id)
        elif any(map(record.attributes.get, _SIGNS_OF_USAGE)):
            taken.passed_over[text_of(record, "event.name") or "(no name)"] += 1
    for moment, event in booked:
        if waiting := reply_ids.get(moment):
            event.response_id = waiting.pop(0)
    return taken


def _claudes(record: LogRecord, name: str) -> _Tool | None:
    """Claude Code leaves its own name out of an event's."""
    is_claude = (text_of(record, "service.name") or "").startswith("claude-code")
    return _TOOLS.get(f"claude_code.{name}") if is_claude else None


def _session_of(record: LogRecord) -> str | None:
    return text_of(record, "conversation.id", "session.id")


def _event(record: LogRecord, tool: _Tool, org_id: str) -> UsageEvent | None:
    check(usage := tool.usage_in(record))
    if tool.client == "codex" and usage.is_empty:  # it reports each event of a stream
        return None
    stated = text_of(record, "event.timestamp")
    if not (stated or record.time_ns):
        raise BadInput("timeUnixNano: is missing")
    at_ms = parse_time("event.timestamp", stated or record.time_ns // 1_000_000)
    session, email = _session_of(record), text_of(record, "user.email")
    account = text_of(record, "meterbook.account") or (email and email.lower())
    latency_ms, ttft_ms = (as_number(text_of(record, name)) for name in ("duration_ms", "ttft_ms"))
    own = (text_of(record, "request_id", "event.sequence"), usage.input_tokens, usage.output_tokens)
    is_signed_in = (text_of(record, "auth_mode", "auth_type") or "").lower() in _PLAN_SIGN_INS
    event = UsageEvent(
        event_id=derived_id("otel", tool.client, session, account, at_ms, record.time_ns, own),
        request_id=text_of(record, "request_id"),
        org_id=org_id,
        source_id="opentelemetry",
        source="otel-logs",
        client=tool.client,
        session_id=session,
        tags=tags_of(record),
        event_time=at_ms,
        request_status="success",
        account_id=account or text_of(record, "enduser.id"),
        project=text_of(record, "meterbook.project"),
        subscription=is_on_plan(record, is_signed_in),
        provider_code=_CLOUDS.get(text_of(record, "anthropic.provider") or "", tool.provider),
        protocol_type=tool.protocol,
        model=text_of(record, "model"),
        service_tier=usage.tier or None,
        latency_ms=float(latency_ms) if latency_ms else None,
        ttft_ms=float(ttft_ms) if ttft_ms else None,
    )
    usage.add_to(event)
    # An older Claude Code says that it is signed in, and not whether to a plan or to the Console.
    is_said = event.subscription or text_of(record, "anthropic.provider", "meterbook.subscription")
    if tool.client == "claude-code" and text_of(record, "user.account_uuid") and not is_said:
        mark(event, "unknown_plan")
    return event
