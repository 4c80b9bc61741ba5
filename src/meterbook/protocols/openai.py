"""OpenAI's chat completions, completions, embeddings and responses, and their imitations."""

import re
from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct

from meterbook.core.events.event import BILLABLE_AMOUNT_MAX
from meterbook.core.money import EXACT
from meterbook.protocols.base import Counts, Reader, at, count, items, lenient_decoder, name_in

_NULL = Raw(b"null")
_FINISH = re.compile(rb'"finish_reason"\s*:\s*"([^"]+)')
_NOTABLE = re.compile(rb'"(?:usage|error|x_groq|finish_reason)"(?!: ?null)|DONE')
_ENDED = ("completed", "incomplete", "failed", "cancelled")


class _Chunk(Struct):
    model: Any = None
    service_tier: Any = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    choices: Raw = _NULL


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


_decode_chunk = lenient_decoder(_Chunk)
_decode_choices = lenient_decoder(list[Any])
_decode_response = lenient_decoder(_Response)
_decode_output = lenient_decoder(list[_Item])


class ChatReader(Reader):
    """The last usage object wins, wherever in the stream it is."""

    _has_finished = False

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
            self._has_finished = True
            self.note_error(finish[1] == b"error" and not self.error_code)
        if not self.has_output:
            self.has_output = any(map(_has_output, items(_decode_choices(chunk.choices))))
        usage = chunk.usage or at(chunk.x_groq, "usage")
        if not isinstance(usage, dict):
            if self.is_final and not self._has_finished:  # the usage came before the output
                self.is_final = not any(map(_has_output, items(_decode_choices(chunk.choices))))
            return False
        self.counts = _counts(usage, "prompt_tokens", "completion_tokens")
        is_alone = len(chunk.choices) < 16 and not _decode_choices(chunk.choices)
        self.is_final = self.is_final or is_alone or self._has_finished
        return is_alone and not chunk.error

    def is_routine(self, event: bytes) -> bool:
        is_flowing = self.has_output and self.model and not self.is_final
        return bool(is_flowing) and not _NOTABLE.search(event)

    def may_end_here(self, is_framed: bool) -> bool:
        return self.is_final or self._has_finished


class ResponsesReader(Reader):
    response_id = ""
    is_background = False
    status = ""

    @property
    def has_ended(self) -> bool:
        return self.status in _ENDED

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
        self.response_id = name_in(response.id) or self.response_id
        self.status = name_in(response.status) or kind
        self.is_background = self.is_background or response.background is True
        self.is_final = self.is_final or self.status in _ENDED or kind in _ENDED
        if self.status == "failed" and not self.error_code:
            self.error_code = "failed"
        if isinstance(response.usage, dict):
            self.counts = _counts(response.usage, "input_tokens", "output_tokens")
            self.counts.web_search_requests = _searches(response)


def _has_output(choice: object) -> bool:
    delta = at(choice, "delta")
    if isinstance(delta, dict):
        return any(value for name, value in delta.items() if name != "role")
    return bool(at(choice, "text"))


def _counts(usage: dict[str, Any], prompt: str, reply: str) -> Counts:
    details = usage.get(f"{prompt}_details")
    fresh, output = count(usage, prompt), count(usage, reply)
    unnamed = max(0, count(usage, "total_tokens") - fresh - output)
    if prompt not in usage and reply not in usage:  # embeddings that give only a total
        fresh, unnamed = unnamed, 0
    return Counts(
        input_includes_cache=True,
        input_tokens=fresh,
        # Gemini's and xAI's totals hold thinking that their completion counts leave out.
        output_tokens=output + unnamed,
        reasoning_tokens=max(unnamed, count(usage, f"{reply}_details", "reasoning_tokens")),
        cache_read_input_tokens=count(details, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "num_cached_tokens")
        or count(usage, "cached_tokens"),
        cache_creation_input_tokens=count(details, "cache_write_tokens"),
        billable_amount=_cost(usage),
    )


def _cost(usage: dict[str, Any]) -> Decimal | None:
    """OpenRouter's. With the caller's own provider key, `cost` is only its fee on top."""
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok") is True:
        parts.append(at(usage, "cost_details", "upstream_inference_cost"))
    total = Decimal(0)
    for part in parts:
        if type(part) not in (int, Decimal) or not 0 <= part <= BILLABLE_AMOUNT_MAX // 2:
            return None
        total = EXACT.add(total, part)
    return total


def _searches(response: _Response) -> int:
    """Opening or reading a page is also a `web_search_call`, but is not charged as a search."""
    return count(response.tool_usage, "web_search", "num_requests") or sum(
        item.type == "web_search_call" and at(item.action, "type") in (None, "search")
        for item in _decode_output(response.output) or ()
    )
