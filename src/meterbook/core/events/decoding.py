"""From the bytes of one event to a checked event, and the raw copy that is kept of it."""

import re
from decimal import Decimal
from hashlib import sha256
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from meterbook.core.errors import BadInput
from meterbook.core.events.event import BILLABLE_AMOUNT_MAX, UsageEvent
from meterbook.core.events.extras import EXTRA_FIELDS
from meterbook.core.money import check_decimal
from meterbook.core.text import NAME_LENGTH_MAX, check_storable, clean_message, redact

_ABSENT = Raw(b"")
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

    It also names the fields that must be dropped, so that no second pass is needed to find them.
    """

    messages: Raw = _ABSENT
    prompt: Raw = _ABSENT
    response: Raw = _ABSENT
    api_key: Raw = _ABSENT
    authorization: Raw = _ABSENT
    raw_headers_json: Raw = _ABSENT


_decode_received = msgspec.json.Decoder(_Received, float_hook=Decimal).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
decode_checked = msgspec.json.Decoder(UsageEvent, float_hook=Decimal).decode


def decode_event(raw: bytes | Raw) -> tuple[UsageEvent, str]:
    """Check one event. The copy is the text as received, unless something had to be left out."""
    try:
        copy = str(raw, "utf-8")
        event = _decode_received(raw)
    except UnicodeDecodeError:
        raise BadInput("the event is not UTF-8") from None
    except RecursionError:
        raise BadInput("the event is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise BadInput(explain(error)) from None
    if "\\u0000" in copy:
        for field in UsageEvent.__struct_fields__:
            if field not in (*_DIAGNOSTIC_FIELDS, *EXTRA_FIELDS):
                check_storable(field, getattr(event, field))
    if event.billable_amount is not None:
        check_decimal("billable_amount", event.billable_amount, BILLABLE_AMOUNT_MAX)
    if changes := _changes_to_copy(event):
        fields: dict[str, object] = {**_decode_fields(raw), **changes}
        copy = msgspec.json.encode(fields).decode()
        return decode_checked(copy), copy
    return event, copy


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
