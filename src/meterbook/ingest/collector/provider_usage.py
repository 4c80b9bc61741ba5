"""Puts counts that an event has in a provider's own shape into the event's own fields.

They are written into the stored copy, so nothing after the collector reads a provider's names.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import structs

from meterbook.core.doubts import SENDERS_DOUBT
from meterbook.core.events.decoding import (
    PROVIDER_FIELDS,
    Decoded,
    change_copy,
    decode_checked,
    decode_event,
)
from meterbook.core.events.event import (
    CONTEXT_PAIRS_MAX,
    UNKNOWN_FIELDS_MAX,
    Count,
    UsageEvent,
    times_of,
)
from meterbook.core.events.usage import usage_of
from meterbook.protocols.lenient import lenient_decoder
from meterbook.protocols.registry import PROTOCOLS
from meterbook.protocols.usage import ReportedUsage

_COUNTS = tuple(
    name for name in ReportedUsage.__struct_fields__ if name.endswith(("_tokens", "_requests"))
)
_TOTAL = "total_tokens"
# A total alone is taken as input, which is exact only for these models.
_HAS_NO_OUTPUT = re.compile("embed|rerank|voyage", re.IGNORECASE)
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_value = lenient_decoder(object)


def take_provider_usage(decoded: Decoded) -> list[Decoded]:
    """Changes `decoded`. Returns an event for each further pass that is priced by itself."""
    fields, event = _decode_fields(decoded.copy), decoded.event
    given = {name: _decode_value(fields[name]) for name in PROVIDER_FIELDS if name in fields}
    usage = given.pop("usage", None)
    if isinstance(usage, dict) and not (event.input_tokens or event.output_tokens):
        reported = _parsed(usage, event.protocol_type)
        is_total_alone = [name for name, count in usage.items() if count] == [_TOTAL]
        if is_total_alone and not _HAS_NO_OUTPUT.search(event.model or ""):
            reported.add_doubt("unread_usage", _TOTAL)
        if not reported.is_empty or not any(given.values()):
            return _take_object(decoded, reported, usage.get(_TOTAL))
    if any(given.values()):
        _take_merged(decoded, given)
    if isinstance(usage, dict):
        # The event's own counts stand, so the sender is told only if that loses something.
        said = structs.replace(event, total_tokens=None, cached_input_tokens=None)
        (reported := _parsed(usage, event.protocol_type)).add_to(said)
        if reported.other_passes or usage_of(said)[:4] != usage_of(decoded.event)[:4]:
            decoded.left_out += (("usage", "usage: was left out; the event has other counts"),)
    elif usage is not None:
        decoded.left_out += (("usage", "usage: was left out; it must be an object"),)
    return []


def _parsed(usage: dict[str, Any], protocol: str | None) -> ReportedUsage:
    """By the parser that understands most of it, and among those, by the event's protocol.

    OpenAI's comes last, because it also knows others' names, but counts the cache as input.
    """
    names = sorted(PROTOCOLS, key=lambda name: (name != (protocol or "").lower(), name == "openai"))
    return min(
        (PROTOCOLS[name].parse_usage(usage) for name in names),
        key=lambda each: (
            not (each.input_tokens or each.output_tokens or each.malformed),
            each.is_empty,
            len({*each.unknown} - {_TOTAL}),
        ),
    )


def _take_object(decoded: Decoded, reported: ReportedUsage, total: object) -> list[Decoded]:
    event, changes = decoded.event, dict[str, object]()
    changes["input_includes_cache"] = reported.input_includes_cache
    if _TOTAL in reported.unknown:  # then the total tells how the cache is counted
        with suppress(msgspec.ValidationError):
            changes = {_TOTAL: msgspec.convert(total, Count)}
            reported.unknown.remove(_TOTAL)
    changes |= {"service_tier": reported.tier, "model": reported.model}
    if reported.billable_amount is not None and event.billable_amount is None:
        change_copy(decoded, {"billable_amount": reported.billable_amount, "currency": "USD"})
    if reported.other_passes:
        changes["request_id"] = event.event_id
    _fill(decoded, reported, changes)
    if not reported.other_passes:
        return []
    main = decode_checked(decoded.copy)
    main.event_time, main.price_context = times_of(main)[0], event.price_context
    main.total_tokens = main.cached_input_tokens = main.content_hash = main.source_seq = None
    reported.billable_amount = main.billable_amount
    return [decode_event(msgspec.json.encode(each)) for each in reported.events(main)[1:]]


def _take_merged(decoded: Decoded, given: dict[str, object]) -> None:
    """The sender has merged a usage object into the event."""
    reported, event = PROTOCOLS["openai"].parse_usage(given), decoded.event
    has_openais_input = given.get("prompt_tokens") and not event.input_tokens
    if event.cached_input_tokens:
        reported.cache_read_input_tokens = 0
    is_inside = has_openais_input or (
        reported.cache_read_input_tokens and not event.cache_read_input_tokens
    )
    _fill(
        decoded,
        reported,
        {"input_includes_cache": True} if is_inside and not event.total_tokens else {},
    )


def _fill(decoded: Decoded, reported: ReportedUsage, more: dict[str, object]) -> None:
    """Whatever the event says in its own fields stands."""
    event = decoded.event
    unread = [name for name in reported.unknown if "token" in name.lower()]
    if reported.malformed:
        reported.add_doubt("malformed_usage", reported.malformed[0])
    elif unread:
        reported.add_doubt("unread_usage", unread[0])
    found = {name: getattr(reported, name) for name in _COUNTS} | more
    changes = {n: v for n, v in found.items() if (v or v is False) and _lacks(event, n)}
    if reported.units:
        changes["units"] = reported.units | (event.units or {})
    if reported.price_context:
        context = reported.price_context | (event.price_context or {})
        pairs = sorted(context.items(), key=lambda pair: pair[0] != SENDERS_DOUBT)
        changes["price_context"] = dict(pairs[:CONTEXT_PAIRS_MAX])
    if unknown := reported.unknown[:UNKNOWN_FIELDS_MAX]:
        changes["unknown_usage_fields"] = unknown
    problems = [f"{name}: is not a count" for name in reported.malformed[:UNKNOWN_FIELDS_MAX]]
    problems += (f"{name}: was left out; no parser knows this count" for name in unknown)
    decoded.left_out += tuple(("", problem) for problem in problems)
    change_copy(decoded, changes)


def _lacks(event: UsageEvent, name: str) -> bool:
    value = getattr(event, name)
    return not value and value is not False
