"""From the bytes of one event to a checked event, and the raw copy that is kept of it."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from hashlib import sha256
from itertools import accumulate
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from meterbook.core.errors import BadInput
from meterbook.core.events.event import BILLABLE_AMOUNT_MAX, UsageEvent
from meterbook.core.events.extras import EXTRA_FIELDS, finish_extras, read_extras
from meterbook.core.money import check_decimal
from meterbook.core.tags import sound_tags
from meterbook.core.text import NAME_LENGTH_MAX, check_storable, clean_message, redact

Event = TypeVar("Event", bound=UsageEvent)

_ABSENT = Raw(b"")
_NUL = "\\u0000"
_PROBLEMS_MAX = 16
_DIAGNOSTIC_FIELDS = ("error_code", "error_message")
_COMPLETIONS = (None, "", "complete", "partial", "interrupted")
_PRIVATE_FIELDS = ("messages", "prompt", "response", "api_key", "authorization")
_PRIVATE_HEADER = re.compile("authorization|cookie|api-?key|secret|token$", re.IGNORECASE)
_HASH_PREFIX = "sha256:1:"
_GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}
# The decoder's own limit depends on how much stack is left, so it cannot be relied on.
_DEPTH_MAX = 500
_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++')


class _Received(UsageEvent, kw_only=True, gc=False):
    """An event as received.

    It also names the fields that must be dropped or translated, so that one pass finds them.
    """

    messages: Raw = _ABSENT
    prompt: Raw = _ABSENT
    response: Raw = _ABSENT
    api_key: Raw = _ABSENT
    authorization: Raw = _ABSENT
    raw_headers_json: Raw = _ABSENT
    usage: Raw = _ABSENT
    prompt_tokens: Raw = _ABSENT
    completion_tokens: Raw = _ABSENT
    prompt_tokens_details: Raw = _ABSENT
    completion_tokens_details: Raw = _ABSENT
    input_tokens_details: Raw = _ABSENT
    output_tokens_details: Raw = _ABSENT
    cache_creation: Raw = _ABSENT
    server_tool_use: Raw = _ABSENT


# What a provider's usage object adds to an event, if it is nested in it or merged into it.
PROVIDER_FIELDS = _Received.__struct_fields__[_Received.__struct_fields__.index("usage") :]
_provider_usage_of = attrgetter(*PROVIDER_FIELDS)
_NO_PROVIDER_USAGE = (_ABSENT,) * len(PROVIDER_FIELDS)


class Decoded(Struct, gc=False):
    event: UsageEvent
    # The text as received, unless something had to change. `decode_checked` makes `event` of it.
    copy: str
    # The fields of which something was left out, each with a message for the sender. A count has
    # no name here, since `unknown_usage_fields` has it.
    left_out: tuple[tuple[str, str], ...] = ()
    # Whether it has counts under a provider's names, which only a protocol's parser can read.
    has_provider_usage: bool = False


_decode_received = msgspec.json.Decoder(_Received, float_hook=Decimal).decode
_decode_event = msgspec.json.Decoder(UsageEvent, float_hook=Decimal).decode
_decode_any = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def decode_checked(copy: str | bytes) -> UsageEvent:
    """A copy that the collector of any release has stored. Every field has its declared type."""
    try:
        event = _decode_event(copy)
    except msgspec.ValidationError:
        return _decode_unusual(copy, _decode_event)[0]
    has_nul = _NUL in copy if isinstance(copy, str) else b"\\u0000" in copy
    if has_nul or ((event.units or event.tags) and not finish_extras(event)):
        return _decode_unusual(copy, _decode_event)[0]
    return event


def decode_event(raw: bytes | Raw) -> Decoded:
    """Check one event, and make the copy that is kept of it."""
    try:
        copy = str(raw, "utf-8")
        event, odd_fields = _decode_new(raw, copy)
    except UnicodeDecodeError:
        raise BadInput("the event is not UTF-8") from None
    except RecursionError:
        raise BadInput("the event is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise BadInput(explain(error)) from None
    if event.billable_amount is not None:
        check_decimal("billable_amount", event.billable_amount, BILLABLE_AMOUNT_MAX)
    decoded, changes = Decoded(event, copy), _changes_to_copy(event)
    decoded.has_provider_usage = _provider_usage_of(event) != _NO_PROVIDER_USAGE
    for name in odd_fields:
        problems = [f"{name}: was left out; it has another shape, or is past a limit"]
        if name == "tags" and (tags := _object_in(_decode_fields(raw)[name])) is not None:
            changes[name], problems = sound_tags(tags)
        decoded.left_out += tuple((name, problem) for problem in problems[:_PROBLEMS_MAX])
    if changes:
        change_copy(decoded, changes)
    return decoded


def change_copy(decoded: Decoded, changes: Mapping[str, object]) -> None:
    decoded.copy = msgspec.json.encode({**_decode_fields(decoded.copy), **changes}).decode()
    decoded.event = decode_checked(decoded.copy)


def _decode_new(raw: bytes | Raw, text: str) -> tuple[_Received, tuple[str, ...]]:
    if _NUL not in text:
        try:
            if finish_extras(event := _decode_received(raw)):
                return event, ()
        except msgspec.ValidationError:
            pass
    event, left_out = _decode_unusual(text, _decode_received)
    for field in UsageEvent.__struct_fields__:
        if field not in _DIAGNOSTIC_FIELDS:
            check_storable(field, getattr(event, field))
    return event, left_out


def _decode_unusual(
    json: str | bytes, decode: Callable[[bytes], Event]
) -> tuple[Event, tuple[str, ...]]:
    """Field by field, so that one of the extra fields spoils only itself."""
    fields = _decode_fields(json)
    extras = {name: fields.pop(name) for name in EXTRA_FIELDS if name in fields}
    event = decode(msgspec.json.encode(fields))
    return event, read_extras(event, extras)


def _object_in(raw: Raw) -> dict[str, Any] | None:
    try:
        value = _decode_any(raw)
    except msgspec.DecodeError:
        return None
    return value if isinstance(value, dict) else None


def check_depth(raw: bytes | Raw) -> None:
    """Refuses an event that could be decoded now, but not when it is read back."""
    if len(raw) <= 2 * _DEPTH_MAX:
        return
    json = bytes(raw)
    if json.count(b"[") + json.count(b"{") > _DEPTH_MAX:
        steps = (1 if bracket in b"[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", json))
        if any(depth > _DEPTH_MAX for depth in accumulate(steps)):
            raise BadInput("the event is nested too deeply")


def explain(error: msgspec.MsgspecError) -> str:
    """msgspec's message, with the field first."""
    problem, _, path = str(error).partition(" - at `$")
    problem = clean_message(problem[:1].lower() + problem[1:], NAME_LENGTH_MAX)
    return f"{path.strip('.`')}: {problem}" if path else problem


def _changes_to_copy(event: _Received) -> dict[str, object]:
    changes: dict[str, object] = {}
    if event.messages or event.prompt or event.response or event.api_key or event.authorization:
        changes = {field: None for field in _PRIVATE_FIELDS if getattr(event, field)}
    if event.completion not in _COMPLETIONS:
        changes["completion"] = None
    if event.error_code:
        changes["error_code"] = clean_message(str(event.error_code), NAME_LENGTH_MAX)
    if event.error_message:
        changes["error_message"] = clean_message(event.error_message)
    if event.request_path and "=" in event.request_path:
        changes["request_path"] = redact(event.request_path)[:NAME_LENGTH_MAX]
    if event.raw_headers_json:
        changes["raw_headers_json"] = _public_headers(event.raw_headers_json)
    return changes


def _public_headers(raw: Raw) -> dict[str, Any] | None:
    try:
        headers = _decode_fields(raw)
    except msgspec.DecodeError:
        return None
    return {name: value for name, value in headers.items() if not _PRIVATE_HEADER.search(name)}


def hash_is_wrong(event: UsageEvent) -> bool:
    """Check aikey's `content_hash`. One of an unknown version is passed over."""
    if not event.content_hash or not event.content_hash.startswith(_HASH_PREFIX):
        return False
    content = {
        "input_tokens": event.input_tokens or 0,
        "output_tokens": event.output_tokens or 0,
        "total_tokens": event.total_tokens or 0,
        "cache_read_input_tokens": event.cache_read_input_tokens or event.cached_input_tokens or 0,
        "cache_creation_input_tokens": event.cache_creation_input_tokens or 0,
        "model": event.model or "",
        "provider_code": event.provider_code or "",
    }
    as_go_writes_it = msgspec.json.encode(content).decode().translate(_GO_ESCAPES)
    return event.content_hash != _HASH_PREFIX + sha256(as_go_writes_it.encode()).hexdigest()
