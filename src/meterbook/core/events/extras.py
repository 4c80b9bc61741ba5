"""Reads the fields that were added to the event after its first release.

A sender may already use one of their names for something else, so none of them rejects an event.
A field that has another shape, or is past a limit, is left out. It stays in the raw copy.
"""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from meterbook.core.events.event import COUNT_MAX, UsageEvent
from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.core.tags import TAG_NAME, TAGS_MAX, as_text
from meterbook.core.text import NAME_LENGTH_MAX, is_storable
from meterbook.core.units import Quantity, is_tokens

Units = tuple[tuple[str, Quantity], ...]

UNIT_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
IMPORT_ID = re.compile(r"imp-[0-9a-f]{12}")
# From the nearest witness of a call to the farthest. Stored keys depend on this order.
SOURCES = (
    "proxy",
    "cliproxyapi",
    "litellm",
    "api",
    "otel",
    "export",
    "table",
    "claude-code",
    "codex",
)
_UNITS_MAX = 64
_QUANTITY_MAX = 10**12
_PLACES = Decimal("1e-12")
_CONTEXT_PAIRS_MAX = 8
TEXT_LENGTH_MAX = 100
UNKNOWN_FIELDS_MAX = 16
# Nearly all tags need no escape and are not empty, which one match can show.
_PLAIN_TAGS = re.compile(rf'\{{(?:"{TAG_NAME.pattern}":"[^"\\]{{1,{NAME_LENGTH_MAX}}}",?)+\}}')
_encode_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def read_units(given: Any) -> Units | None:
    """In order of name, and without the zeros. None if any is malformed."""
    if not isinstance(given, dict) or len(given) > _UNITS_MAX:
        return None
    found = []
    for name, value in sorted(given.items()):
        quantity = 0 if value is None else _quantity(value)
        is_whole = isinstance(quantity, int)
        if quantity is None or not UNIT_NAME.fullmatch(name) or (is_tokens(name) and not is_whole):
            return None
        if quantity:
            found.append((name, quantity))
    return tuple(found)


def read_price_context(given: Any) -> dict[str, str] | None:
    is_small = isinstance(given, dict) and len(given) <= _CONTEXT_PAIRS_MAX
    return given if is_small and all(map(_is_short_text, [*given, *given.values()])) else None


def read_field_names(given: Any) -> list[str] | None:
    is_small = isinstance(given, list) and len(given) <= UNKNOWN_FIELDS_MAX
    return given if is_small and all(map(_is_short_text, given)) else None


def read_name(given: Any) -> str | None:
    is_name = type(given) is str and len(given) <= NAME_LENGTH_MAX
    return given if is_name and (given.isprintable() or is_storable(given)) else None


def read_count(given: Any) -> int | None:
    return given if type(given) is int and 1 <= given <= COUNT_MAX else None


def read_hold(given: Any) -> int | None:
    return given if type(given) is int and 0 <= given <= AMOUNT_MICROS_MAX else None


def read_source(given: Any) -> str | None:
    return given if given in SOURCES else None


def read_import_id(given: Any) -> str | None:
    return given if isinstance(given, str) and IMPORT_ID.fullmatch(given) else None


def read_tags(given: Any) -> str | None:
    """In their stored form."""
    if not isinstance(given, dict) or len(given) > TAGS_MAX:
        return None
    if _PLAIN_TAGS.fullmatch(text := _encode_sorted(given).decode()):
        return text
    is_sound = all(TAG_NAME.fullmatch(n) and read_name(v) is not None for n, v in given.items())
    return as_text(given) if is_sound else None


def _read_flag(given: Any) -> bool | None:
    return given if isinstance(given, bool) else None


_READERS: dict[str, Callable[[Any], object]] = {
    "units": read_units,
    "price_context": read_price_context,
    "unknown_usage_fields": read_field_names,
    **dict.fromkeys(("is_superseded", "is_sum"), _read_flag),
    **dict.fromkeys(("request_count", "prompt_tokens_each"), read_count),
    **dict.fromkeys(("response_id", "session_id", "client"), read_name),
    "source": read_source,
    "tags": read_tags,
    "import_id": read_import_id,
    "hold_micros": read_hold,
}
EXTRA_FIELDS = tuple(_READERS)


def left_out(event: UsageEvent) -> list[str]:
    """The names of the event's extra fields that cannot be read."""
    return [
        name
        for name, read in _READERS.items()
        if (value := getattr(event, name)) is not None and read(value) is None
    ]


def _quantity(value: object) -> Quantity | None:
    if type(value) is int:
        return value if 0 <= value <= _QUANTITY_MAX else None
    # Our own JSON writes a Decimal as text. A float's shortest spelling is what its sender wrote.
    try:
        number = Decimal(str(value)[:64]) if isinstance(value, str | float | Decimal) else None
        if number is None or not 0 <= number <= _QUANTITY_MAX:
            return None
    except InvalidOperation:
        return None
    number = number.quantize(_PLACES)
    return int(number) if number == int(number) else Decimal(format(number.normalize(), "f"))


def _is_short_text(value: object) -> bool:
    return isinstance(value, str) and len(value) <= TEXT_LENGTH_MAX and is_storable(value)
