"""Anthropic's Messages API, at Anthropic and on Vertex."""

from typing import Any

from msgspec import Struct

from meterbook.protocols.lenient import at, items, lenient_decoder, name_in
from meterbook.protocols.protocol import MODEL_AND_FILE_PATHS, Protocol, Refusal, Route
from meterbook.protocols.reader import Reader
from meterbook.protocols.usage import ReportedUsage, UsageFields

_ONE_HOUR = ("cache_creation", "ephemeral_1h_input_tokens")
_FIVE_MINUTES = ("cache_creation", "ephemeral_5m_input_tokens")
_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}

# Where the counts of one pass are, inside a usage object.
_Path = tuple[str | int, ...]


def parse_usage(usage: dict[str, Any]) -> ReportedUsage:
    """Read the `usage` of a message.

    `iterations` lists the passes of a reply. The top-level counts include those of the type
    `message`. They leave out compaction, which the same model does, and an advisor's passes,
    which have the advisor's price.
    """
    fields, iterations = UsageFields(usage), list(enumerate(items(usage.get("iterations"))))
    compactions = [("iterations", n) for n, each in iterations if at(each, "type") == "compaction"]
    reported = _sum(fields, [(), *compactions], _tier_of(usage))
    for number, each in iterations:
        if at(each, "type") == "advisor_message":
            advice = _sum(fields, [("iterations", number)], _tier_of(each))
            advice.model = name_in(each.get("model"))
            reported.other_passes.append(advice)
    reported.malformed = fields.malformed
    return reported


def _sum(fields: UsageFields, passes: list[_Path], tier: str) -> ReportedUsage:
    total, count = ReportedUsage(input_includes_cache=False, tier=tier), fields.count
    for path in passes:
        one_hour = count(*path, *_ONE_HOUR)
        by_lifetime = one_hour + count(*path, *_FIVE_MINUTES)
        writes = count(*path, "cache_creation_input_tokens") or by_lifetime
        total.input_tokens += count(*path, "input_tokens")
        total.output_tokens += count(*path, "output_tokens")
        total.cache_read_input_tokens += count(*path, "cache_read_input_tokens")
        total.cache_creation_input_tokens += writes
        total.cache_creation_1h_input_tokens += one_hour
        total.reasoning_tokens += count(*path, "output_tokens_details", "thinking_tokens")
        total.web_search_requests += count(*path, "server_tool_use", "web_search_requests")
    return total


def _tier_of(usage: dict[str, Any]) -> str:
    return "fast" if usage.get("speed") == "fast" else name_in(usage.get("service_tier"))


class _Event(Struct):
    """A message, or an event of its stream."""

    type: Any = None
    message: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None


_decode_event = lenient_decoder(_Event)


class MessagesReader(Reader):
    """In a stream, a later usage object overwrites an earlier one, field by field."""

    needs_whole_body = True

    def __init__(self) -> None:
        super().__init__()
        self._merged: dict[str, Any] = {}

    def read(self, document: bytes) -> bool:
        event = _decode_event(document)
        if event is None:
            return False
        if event.type == "content_block_delta":
            self.has_output = True
            return False
        self.note_error(event.error)
        usage = event.usage or at(event.message, "usage")
        if isinstance(usage, dict):
            self._merge({name: value for name, value in usage.items() if value is not None})
            self.note_usage(parse_usage(self._merged))
        self.note(event.model or at(event.message, "model"), None)
        self.is_final = self.is_final or event.type in ("message_delta", "message_stop")
        return False

    def _merge(self, stated: dict[str, Any]) -> None:
        self._merged |= stated
        if "cache_creation_input_tokens" in stated and "cache_creation" not in stated:
            # A stream splits the writes by lifetime only at its start, and can lower them later.
            count = UsageFields(self._merged).count
            one_hour = min(count(*_ONE_HOUR), count("cache_creation_input_tokens"))
            self._merged["cache_creation"] = {"ephemeral_1h_input_tokens": one_hour}


def _error_body(refusal: Refusal) -> object:
    usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(refusal.status, usual)
    return {"type": "error", "error": {"type": kind, "message": refusal.message}}


PROTOCOL = Protocol(
    name="anthropic",
    routes=(
        Route("/v1/messages", MessagesReader, generates=True),
        Route("/messages|rawpredict", MessagesReader, generates=True, is_ambiguous=True),
    ),
    free_paths=(*MODEL_AND_FILE_PATHS, "/messages/count_tokens"),
    path_marks=("/messages",),
    auth_headers=("x-api-key", "authorization"),
    subscription_key_prefixes=("sk-ant-oat",),
    quota_headers=("^anthropic-ratelimit-",),
    error_body=_error_body,
    default_base_url="https://api.anthropic.com",
    sdk_hint="export ANTHROPIC_BASE_URL={url}  # the anthropic SDK and Claude Code",
)
