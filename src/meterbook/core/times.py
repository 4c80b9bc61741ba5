"""Instants and durations. Inside Meterbook, an instant is a whole number of UTC milliseconds."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated

from msgspec import Meta

from meterbook.core.errors import BadInput

SECOND_MS = 1_000
MINUTE_MS = 60_000
HOUR_MS = 3_600_000
DAY_MS = 86_400_000
# A subscription meters its use in windows of this length.
PLAN_WINDOW_MS = 5 * HOUR_MS

# `fromisoformat` accepts too much by itself. For example, it reads 10.30 as ten o'clock.
ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?[0-5]\d)?)?)?", re.ASCII
)

_SPELLINGS = {
    0.001: "ms msec msecs millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3_600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w wk week weeks",
}
_SECONDS = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units.split()}

_NUMBER = r"(?:\d{1,9}(?:\.\d+)?|\.\d+)"
# A capital M alone is refused, because it often means months.
_UNIT = rf"(?!M(?![A-Za-z]))(?ai:{'|'.join(_SECONDS)})"
DURATION = rf"^(?:{_NUMBER}|{_NUMBER} ?{_UNIT}(?:,? ?{_NUMBER} ?{_UNIT})*)$"
Duration = Annotated[str, Meta(pattern=DURATION)]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# Go's default spelling, which aikey's proxy can send: 2026-03-01 10:00:00.5 +0800 CST
_GO_OFFSET = re.compile(r" ([+-]\d{4})(?: [A-Z0-9+-]+)?$")

Clock = Callable[[], int]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_datetime(instant_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=instant_ms)


def to_datetime_or_none(instant_ms: int | None) -> datetime | None:
    return None if instant_ms is None else to_datetime(instant_ms)


LAST_MS = to_ms(datetime.max.replace(tzinfo=UTC))


def parse_time(field: str, value: int | str, zone: tzinfo = UTC) -> int:
    """Read RFC 3339, a date or epoch milliseconds. Text without an offset is in `zone`."""
    if isinstance(value, int):
        instant_ms = value
    elif 12 <= len(value) <= 15 and value.isascii() and value.isdigit():
        instant_ms = int(value)
    else:
        text = value[:80].upper()
        text = _GO_OFFSET.sub(r"\1", text) if " " in text else text
        try:
            moment = datetime.fromisoformat(text if ISO_TIME.fullmatch(text) else "")
        except ValueError:
            raise BadInput(
                f"{field}: {value[:40]!r} is not an RFC 3339 time, a date or epoch milliseconds"
            ) from None
        instant_ms = to_ms(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    if not -DAY_MS <= instant_ms <= LAST_MS:
        raise BadInput(f"{field}: must be between the years 1970 and 9999")
    return instant_ms


def is_duration_with_unit(text: str) -> bool:
    """Where a time is expected too, a bare number such as 2026 must not pass for seconds."""
    return len(text) < 80 and text[-1:].isalpha() and bool(re.fullmatch(DURATION, text, re.ASCII))


def duration_seconds(duration: str) -> float:
    """Read text that matches DURATION: `30`, `250ms`, `1h30m` or `2 days`."""
    parts = re.findall(r"([\d.]+) ?([a-z]*)", duration.lower())
    return sum(float(number) * _SECONDS[unit or "s"] for number, unit in parts)
