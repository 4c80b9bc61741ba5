"""OpenAI's chat completions, completions, embeddings and responses, and vendors that copy them."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.core.events.event import BILLABLE_AMOUNT_MAX
from meterbook.core.money import EXACT
from meterbook.protocols.lenient import at, items, lenient_decoder, name_in
from meterbook.protocols.protocol import (
    MODEL_AND_FILE_PATHS,
    Body,
    Protocol,
    Refusal,
    RequestFields,
    Route,
)
from meterbook.protocols.reader import Job, Reader
from meterbook.protocols.usage import ReportedUsage, UsageFields

# Vendors' own names for the cached part of the input, at the top of a usage object. The first
# three are DeepSeek's, Mistral's and Moonshot's, and the last is LiteLLM's.
_CACHE_READ_NAMES = (
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cached_tokens",
    "cache_read_input_tokens",
)
# A response's last status, and the `request_status` that it means.
_ENDINGS = {
    "completed": "success",
    "incomplete": "success",
    "failed": "error",
    "cancelled": "canceled",
}
_NULL = Raw(b"null")
_FINISH = re.compile(rb'"finish_reason"\s*:\s*"([^"]+)')
_WORTH_DECODING = re.compile(rb'"(?:usage|error|x_groq|finish_reason)"(?!: ?null)|DONE')


def parse_usage(usage: dict[str, Any], is_response: bool = False) -> ReportedUsage:
    """Read the `usage` of a chat completion, or of a response, which has other names."""
    prompt, reply = (
        ("input_tokens", "output_tokens") if is_response else ("prompt_tokens", "completion_tokens")
    )
    fields, details = UsageFields(usage), f"{prompt}_details"
    count = fields.count
    tokens_in, tokens_out = count(prompt), count(reply)
    # Gemini's and xAI's totals include thinking that their output counts leave out.
    only_in_total = max(0, count("total_tokens") - tokens_in - tokens_out)
    if prompt not in usage and reply not in usage:  # some embeddings give only a total
        tokens_in, only_in_total = only_in_total, 0
    tools = details if usage.get("server_tool_use") is None else "server_tool_use"
    return ReportedUsage(
        input_includes_cache=True,
        input_tokens=tokens_in,
        output_tokens=tokens_out + only_in_total,
        reasoning_tokens=max(only_in_total, count(f"{reply}_details", "reasoning_tokens")),
        cache_read_input_tokens=max(
            count(details, "cached_tokens"), *map(count, _CACHE_READ_NAMES)
        ),
        # OpenAI's name is the first. LiteLLM uses the others for a model of Anthropic's.
        cache_creation_input_tokens=max(
            count(details, "cache_write_tokens"),
            count(details, "cache_creation_tokens"),
            count("cache_creation_input_tokens"),
        ),
        cache_creation_1h_input_tokens=count(
            details, "cache_creation_token_details", "ephemeral_1h_input_tokens"
        ),
        web_search_requests=count(tools, "web_search_requests"),
        billable_amount=_stated_cost(usage),
        malformed=fields.malformed,
    )


def _stated_cost(usage: dict[str, Any]) -> Decimal | None:
    """OpenRouter's charge. With the caller's own provider key, `cost` is only OpenRouter's fee."""
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok") is True:
        parts.append(at(usage, "cost_details", "upstream_inference_cost"))
    total = Decimal(0)
    for part in parts:
        if type(part) not in (int, Decimal) or not 0 <= part <= BILLABLE_AMOUNT_MAX // 2:
            return None
        total = EXACT.add(total, part)
    return total


class _Request(Struct):
    model: Any = None
    stream: Any = None
    stream_options: Any = None
    background: Any = None


_decode_request = lenient_decoder(_Request)
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def _read_chat_request(body: Body) -> RequestFields:
    """A chat stream has usage only if the request asks for it."""
    request = _decode_request(body) or _Request()
    lacks_usage = (
        request.stream is True
        and isinstance(request.stream_options, dict | None)
        and at(request.stream_options, "include_usage") is not True
    )
    ask_for_usage = _with_usage_requested if lacks_usage else None
    return RequestFields(name_in(request.model), ask_for_usage=ask_for_usage)


def _with_usage_requested(body: Body) -> Body:
    if b'"stream_options"' in body:
        with suppress(ValueError, msgspec.DecodeError):
            fields = _decode_fields(body)
            options = msgspec.json.decode(fields.get("stream_options", b"null")) or {}
            options["include_usage"] = True
            return msgspec.json.encode({**fields, "stream_options": options})
    still_open = memoryview(body)[: body.rindex(b"}")]
    return b"".join([still_open, b',"stream_options":{"include_usage":true}}'])


def _read_responses_request(body: Body) -> RequestFields:
    request = _decode_request(body) or _Request()
    return RequestFields(name_in(request.model), is_background=request.background is True)


class _Chunk(Struct):
    """A completion, or an event of its stream."""

    model: Any = None
    service_tier: Any = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    choices: Raw = _NULL


_decode_chunk = lenient_decoder(_Chunk)
_decode_choices = lenient_decoder(list[Any])


class ChatReader(Reader):
    """The last usage object wins, wherever in the stream it is."""

    needs_whole_body = True
    _has_finish_reason = False

    def read(self, document: bytes) -> bool:
        if document == b"[DONE]":
            self.is_final = True
            return False
        chunk = _decode_chunk(document)
        if chunk is None:
            return False
        self.note(chunk.model, chunk.service_tier)
        self.note_error(chunk.error or at(chunk.x_groq, "error"))
        if finish := _FINISH.search(document):
            self._has_finish_reason = True
            self.note_error(finish[1] == b"error" and not self.error_code)
        self.has_output = self.has_output or _has_output(chunk)
        usage = chunk.usage or at(chunk.x_groq, "usage")
        if not isinstance(usage, dict):
            if self.is_final and not self._has_finish_reason:
                # If output follows a usage object, that usage was not the last word.
                self.is_final = not _has_output(chunk)
            return False
        self.note_usage(parse_usage(usage))
        is_only_usage = len(chunk.choices) < 16 and not _decode_choices(chunk.choices)
        self.is_final = self.is_final or is_only_usage or self._has_finish_reason
        return is_only_usage and not chunk.error

    def can_skip(self, event: bytes) -> bool:
        is_flowing = self.has_output and self.model and not self.is_final
        return bool(is_flowing) and not _WORTH_DECODING.search(event)

    def may_end_here(self, is_framed: bool) -> bool:
        return self.is_final or self._has_finish_reason


def _has_output(chunk: _Chunk) -> bool:
    for choice in items(_decode_choices(chunk.choices)):
        delta = at(choice, "delta")
        parts = delta if isinstance(delta, dict) else {"text": at(choice, "text")}
        if any(value for name, value in parts.items() if name != "role"):
            return True
    return False


class _Response(Struct):
    """A response, or an event of its stream."""

    type: Any = None
    response: Raw = _NULL
    code: Any = None
    id: Any = None
    status: Any = None
    background: Any = None
    model: Any = None
    service_tier: Any = None
    usage: Any = None
    tool_usage: Any = None
    error: Any = None
    output: Raw = _NULL


class _Item(Struct):
    type: Any = None
    action: Any = None


_decode_response = lenient_decoder(_Response)
_decode_output = lenient_decoder(list[_Item])


class ResponsesReader(Reader):
    """Some events of a stream hold the whole response as it then stands. The last one wins."""

    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        event = _decode_response(document)
        if event is None:
            return False
        kind = name_in(event.type)
        self.has_output = self.has_output or kind.endswith(".delta")
        if kind == "error":
            self.note_error(event.error or {"code": event.code})
        elif response := _decode_response(event.response):
            self._read_response(response, kind.removeprefix("response."))
        elif not kind:
            self._read_response(event, "")
        return False

    def _read_response(self, response: _Response, kind: str) -> None:
        self.note(response.model, response.service_tier)
        self.note_error(response.error)
        status, known = name_in(response.status) or kind, self.job or Job("", False, "")
        self.job = Job(
            name_in(response.id) or known.id,
            known.is_background or response.background is True,
            _ENDINGS.get(status, ""),
        )
        self.is_final = self.is_final or status in _ENDINGS or kind in _ENDINGS
        if status == "failed" and not self.error_code:
            self.error_code = "failed"
        if isinstance(response.usage, dict):
            usage = parse_usage(response.usage, is_response=True)
            usage.web_search_requests = _searches(response) or usage.web_search_requests
            self.note_usage(usage)


def _searches(response: _Response) -> int:
    """Opening or reading a page is also a `web_search_call`, but is not charged as a search."""
    return UsageFields(response.tool_usage).count("web_search", "num_requests") or sum(
        item.type == "web_search_call" and at(item.action, "type") in (None, "search")
        for item in _decode_output(response.output) or ()
    )


def _error_body(refusal: Refusal) -> object:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
    return {"error": error}


PROTOCOL = Protocol(
    name="openai",
    routes=(
        # Fetching or canceling a stored response.
        Route(
            "/responses/(?!compact$|input_tokens$)[^/]+(?:/cancel|/input_items)?",
            ResponsesReader,
            method=None,
            is_repeat=True,
        ),
        Route("/completions", ChatReader, _read_chat_request, generates=True),
        Route("/embeddings", ChatReader),
        Route("/responses(?:/compact)?", ResponsesReader, _read_responses_request, generates=True),
    ),
    free_paths=(*MODEL_AND_FILE_PATHS, "/responses/input_tokens"),
    auth_headers=("authorization", "api-key"),  # the second is Azure's
    quota_headers=("^x-ratelimit-", "^x-codex-(?:primary|secondary|plan)"),
    error_body=_error_body,
    default_base_url="https://api.openai.com",
    sdk_hint="export OPENAI_BASE_URL={url}/v1  # the openai SDK",
    other_hints=("codex -c openai_base_url={url}/v1  # Codex",),
)
