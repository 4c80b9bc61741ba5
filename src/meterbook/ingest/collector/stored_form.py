"""A raw event's JSON as it is stored: a space, and then the text as it was received.

The first release wrote no space, and a number in place of each of the commonest field names.
"""

import re
from decimal import Decimal
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent

# The first release's names, in the order of their numbers.
_NAMES = """
    event_id org_id event_time request_status occurred_at request_id account_id virtual_key_id
    credential_id provider_code model requested_model service_tier request_path protocol_type
    seat_id project revision subscription http_status_code error_code error_message generate
    ttft_ms latency_ms input_tokens output_tokens reasoning_tokens total_tokens cached_input_tokens
    cache_read_input_tokens cache_creation_input_tokens cache_creation_1h_input_tokens
    web_search_requests input_includes_cache usage_quality completion billable_amount currency
    virtual_key_revision binding_id provider_id app_slug content_hash source_id source_seq
    virtual_key_hash real_key_hash quota_headers
""".split()  # noqa: SIM905
_SHORT = {name: f"#{number}" for number, name in enumerate(_NAMES)}
_LONG = {short: name for name, short in _SHORT.items()}

# The decoder's own limit depends on how much stack is left, so it cannot be relied on.
_DEPTH_MAX = 500
_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++')

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_encode = msgspec.json.Encoder().encode
_Stored = msgspec.defstruct(
    "Stored",
    [(f.name, f.type, f.default) for f in msgspec.structs.fields(UsageEvent)],
    bases=(UsageEvent,),
    kw_only=True,
    rename=_SHORT,
)
_decode_numbered = msgspec.json.Decoder[Any](_Stored, float_hook=Decimal).decode


def check_depth(raw: bytes | Raw) -> None:
    """Refuses an event that could be decoded now, but not when it is read back."""
    if len(raw) <= 2 * _DEPTH_MAX:
        return
    json = bytes(raw)
    if json.count(b"[") + json.count(b"{") > _DEPTH_MAX:
        steps = (1 if bracket in b"[{" else -1 for bracket in _ALL_BUT_BRACKETS.sub(b"", json))
        if any(depth > _DEPTH_MAX for depth in accumulate(steps)):
            raise BadInput("the event is nested too deeply")


def stored_form(json: str) -> str:
    return f" {json}"


def decode_stored(stored: str) -> UsageEvent:
    return decode_checked(stored) if stored.startswith(" ") else _decode_numbered(stored)


def spell_out(stored: str) -> str:
    """On one line, with every field's name."""
    fields = _decode_fields(stored)
    if not stored.startswith(" "):
        fields = {_LONG.get(k) or k.removeprefix("#"): value for k, value in fields.items()}
    return _encode(fields).decode()
