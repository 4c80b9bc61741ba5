"""The event's optional fields that never reject it, because a sender may use their names otherwise.

A field that has another shape, or is past a limit, is left out. It stays in the raw copy.
"""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from meterbook.core.doubts import SENDERS_DOUBT, doubt, joined
from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import are_tag_names
from meterbook.core.units import read_units

_TYPES = {field.name: field.type for field in msgspec.structs.fields(UsageEvent)}
EXTRA_FIELDS = UsageEvent.__struct_fields__[UsageEvent.__struct_fields__.index("units") :]
_DECODERS = {
    name: msgspec.json.Decoder(Any if name == "units" else _TYPES[name], float_hook=Decimal).decode
    for name in EXTRA_FIELDS
}


def finish_extras(event: UsageEvent) -> bool:
    """Do what the types cannot. False if the event must be read again by `read_extras`."""
    if event.units:
        if (units := read_units(event.units)) is None:
            return False
        event.units = dict(units)
    return not event.tags or are_tag_names(tuple(event.tags))


def read_extras(event: UsageEvent, given: dict[str, Raw]) -> tuple[str, ...]:
    """Give the event each of these fields that is sound, and return the names of the others."""
    left_out = []
    for name, raw in given.items():
        try:
            value = _DECODERS[name](raw)
        except msgspec.ValidationError:
            left_out.append(name)
            continue
        if name == "units" and value is not None:
            is_sound = (units := read_units(value)) is not None
            value = dict(units or ())
        else:
            is_sound = not _has_nul(value) and (name != "tags" or are_tag_names(tuple(value or ())))
        if is_sound:
            setattr(event, name, value)
        else:
            left_out.append(name)
    if "units" in left_out:
        context = event.price_context or {}
        doubts = joined([context.get(SENDERS_DOUBT, ""), doubt("malformed_units")])
        event.price_context = context | {SENDERS_DOUBT: doubts}
    return tuple(left_out)


def _has_nul(value: object) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return any(map(_has_nul, value)) if isinstance(value, list) else "\0" in str(value)
