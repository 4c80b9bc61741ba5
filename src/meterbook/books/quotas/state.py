"""An upstream's quota at one moment, and how providers' headers tell it. Pure."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from meterbook.core.text import Id, Name, clean_name
from meterbook.core.times import DURATION, SECOND_MS, duration_seconds, parse_time, to_datetime

Amount = Annotated[int, Meta(ge=0, le=10**18)]

_HEADERS = [
    re.compile(pattern)
    for pattern in (
        r"x-ratelimit-(?P<field>limit|remaining|reset)(?:-(?P<window>.+))?",
        r"anthropic-ratelimit-(?P<window>.+)-(?P<field>limit|remaining|reset|utilization)",
        r"x-codex-(?P<window>primary|secondary)-(?P<field>used-percent|reset-at|window-minutes)",
    )
]
_EPOCH_SECONDS_MIN = 10**9
# A Claude plan's headers give a window's length only in its name.
_MINUTES = {"unified-5h": 300, "unified-7d": 10_080}


class Window(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One allowance, such as requests a minute or a plan's five hours."""

    name: Id
    limit: Amount | None = None
    remaining: Amount | None = None
    used_percent: Annotated[float, Meta(ge=0, le=10**6)] | None = None
    minutes: Amount | None = None
    resets_at: Annotated[datetime, Meta(tz=True)] | None = None


class State(Struct, kw_only=True, forbid_unknown_fields=True):
    windows: Annotated[list[Window], Meta(max_length=32)] = []
    plan: Name | None = None
    plan_ends_at: Annotated[datetime, Meta(tz=True)] | None = None


def state_from_headers(headers: Mapping[str, str], observed_ms: int) -> State | None:
    """A header that cannot be understood is passed over."""
    windows: dict[str, dict[str, Any]] = {}
    lowered = {name.lower(): value for name, value in headers.items()}
    for header, text in lowered.items():
        if found := next(filter(None, (pattern.fullmatch(header) for pattern in _HEADERS)), None):
            name = clean_name(found["window"] or "requests")
            with suppress(ValueError, OverflowError, msgspec.ValidationError):
                known = windows.get(name, {"name": name, "minutes": _MINUTES.get(name)})
                fields = known | _field(found["field"], text, observed_ms)
                msgspec.convert(fields, Window)
                windows[name] = fields
    plan = clean_name(lowered.get("x-codex-plan-type", "")) or None
    kept = [Window(**fields) for _, fields in sorted(windows.items())][:32]
    return State(windows=kept, plan=plan) if kept or plan else None


def _field(field: str, text: str, observed_ms: int) -> dict[str, Any]:
    if field.startswith("reset"):
        return {"resets_at": to_datetime(_reset_ms(text, observed_ms))}
    if field in ("utilization", "used-percent"):
        return {"used_percent": round(float(text) * (100 if field == "utilization" else 1), 4)}
    return {field.removeprefix("window-"): int(text)}


def _reset_ms(text: str, observed_ms: int) -> int:
    """A time, Unix seconds or milliseconds, or how long from now."""
    if text.isdigit() and int(text) >= _EPOCH_SECONDS_MIN:
        return int(text) * (SECOND_MS if len(text) < 12 else 1)
    if re.fullmatch(DURATION, text):
        return observed_ms + round(duration_seconds(text) * SECOND_MS)
    return parse_time("reset", text)
