"""Chat completions, completions and embeddings."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.protocols.body import Body
from meterbook.protocols.bounds import generation
from meterbook.protocols.lenient import NULL, at, items, lenient_decoder, name_in
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.reader import Reader
from meterbook.protocols.request import RequestFields

WORST_CHAT = generation(
    "max_tokens", "max_completion_tokens", counts=("n", "best_of"), replies_per="prompt"
)

_FINISH = re.compile(rb'"finish_reason"\s*:\s*"([^"]+)')
_WORTH_DECODING = re.compile(rb'"(?:usage|error|x_groq|finish_reason)"(?!: ?null)|DONE')


# These search once for every call, and their usage does not say so.
_ALWAYS_SEARCHING = re.compile(r"gpt-.*-search-(preview|api)")


class _Request(Struct):
    model: Any = None
    stream: Any = None
    stream_options: Any = None


_decode_request = lenient_decoder(_Request)
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def read_chat_request(body: Body) -> RequestFields:
    """A chat stream has usage only if the request asks for it."""
    request = _decode_request(body) or _Request()
    lacks_usage = (
        request.stream in (True, "true")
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


class _Chunk(Struct):
    """A completion, or an event of its stream."""

    id: Any = None
    model: Any = None
    service_tier: Any = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    choices: Raw = NULL


_decode_chunk = lenient_decoder(_Chunk)
_decode_choices = lenient_decoder(list[Any])


class ChatReader(Reader):
    """The last usage object wins, wherever in the stream it is."""

    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        if document == b"[DONE]":
            self.is_final = True
            return False
        chunk = _decode_chunk(document)
        if chunk is None:
            return False
        self.note(chunk.model, chunk.service_tier, chunk.id)
        self.note_error(chunk.error or at(chunk.x_groq, "error"))
        if finish := _FINISH.search(document):
            self.is_answered = True
            self.note_error(finish[1] == b"error" and not self.error_code)
        self.has_output = self.has_output or _has_output(chunk)
        usage = chunk.usage or at(chunk.x_groq, "usage")
        if not isinstance(usage, dict):
            if self.is_final and not self.is_answered:
                # If output follows a usage object, that usage was not the last word.
                self.is_final = not _has_output(chunk)
            return False
        reported = parse_usage(usage)
        if "-search-" in self.model and reported.has_tokens and _ALWAYS_SEARCHING.match(self.model):
            reported.web_search_requests = reported.web_search_requests or 1
        self.note_usage(reported)
        is_only_usage = len(chunk.choices) < 16 and not _decode_choices(chunk.choices)
        self.is_final = self.is_final or is_only_usage or self.is_answered
        return is_only_usage and not chunk.error

    def can_skip(self, event: bytes) -> bool:
        is_flowing = self.has_output and self.model and not self.is_final
        return bool(is_flowing) and not _WORTH_DECODING.search(event)

    def may_end_here(self, is_framed: bool) -> bool:
        return self.is_final or self.is_answered


def _has_output(chunk: _Chunk) -> bool:
    for choice in items(_decode_choices(chunk.choices)):
        delta = at(choice, "delta")
        parts = delta if isinstance(delta, dict) else {"text": at(choice, "text")}
        if any(value for name, value in parts.items() if name != "role"):
            return True
    return False
