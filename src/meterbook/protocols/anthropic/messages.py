"""A message, plain or streamed."""

from typing import Any

from msgspec import Raw, Struct

from meterbook.protocols.anthropic.usage import Decline, declines_in, parse_usage, refusal_in
from meterbook.protocols.bounds import generation
from meterbook.protocols.counts import as_number
from meterbook.protocols.lenient import NULL, at, lenient_decoder
from meterbook.protocols.reader import Reader

WORST_MESSAGE = generation("max_tokens")

_PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_ONE_HOUR = "ephemeral_1h_input_tokens"


class _Event(Struct):
    """A message, or an event of its stream."""

    type: Any = None
    id: Any = None
    message: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None
    stop_reason: Any = None
    stop_details: Any = None
    delta: Raw = NULL
    content: Raw = NULL
    content_block: Raw = NULL


_decode_event = lenient_decoder(_Event)


class MessagesReader(Reader):
    """In a stream, a later usage object overwrites an earlier one, field by field."""

    needs_whole_body = True
    _merged: dict[str, Any] = {}  # noqa: RUF012 - it is replaced, never changed
    _declines: tuple[Decline, ...] = ()
    _refusal = ""

    def read(self, document: bytes) -> bool:
        event = _decode_event(document)
        if event is None:
            return False
        if event.type == "content_block_delta":
            self.has_output, self.is_answered = True, False
            return False
        self.is_answered = self.is_answered or event.type == "content_block_stop"
        self.note_error(event.error)
        self.note(
            event.model or at(event.message, "model"), None, event.id or at(event.message, "id")
        )
        self._declines += (*declines_in(event.content), *declines_in(event.content_block))
        stop = (event.type == "message_delta" and _decode_event(event.delta)) or event
        self._refusal = refusal_in(stop.stop_reason, stop.stop_details) or self._refusal
        usage = event.usage or at(event.message, "usage")
        if isinstance(usage, dict):
            self._merge({name: value for name, value in usage.items() if value is not None})
            self.note_usage(parse_usage(self._merged, self._refusal, self._declines))
        self.is_final = self.is_final or event.type in ("message_delta", "message_stop")
        return False

    def _merge(self, stated: dict[str, Any]) -> None:
        # Some compatible servers end with a prompt of zeros, which restates nothing.
        if self._merged and not any(map(stated.get, (*_PROMPT, "iterations"))):
            stated = {n: v for n, v in stated.items() if n not in (*_PROMPT, "cache_creation")}
        merged = self._merged = self._merged | stated
        if "cache_creation_input_tokens" in stated and "cache_creation" not in stated:
            # A stream splits the writes by lifetime only at its start, and can lower them later.
            counts = (
                at(merged, "cache_creation", _ONE_HOUR),
                stated["cache_creation_input_tokens"],
            )
            merged["cache_creation"] = {_ONE_HOUR: min(as_number(each) or 0 for each in counts)}
