"""The only code that knows where a minute, an hour, a day or a month begins."""

from calendar import monthrange
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta

from meterbook.core.errors import BadInput
from meterbook.core.times import (
    DAY_MS,
    HOUR_MS,
    LAST_MS,
    MINUTE_MS,
    SECOND_MS,
    duration_seconds,
    is_duration_with_unit,
    parse_time,
    to_datetime,
    to_ms,
)

Grain = Literal["minute", "hour", "day", "month"]
BUCKETS_MAX = 2_400
# `datetime` cannot name the day after the last one, so buckets stop short of it.
LAST_BUCKET_MS = LAST_MS - 3 * DAY_MS
_LAST_MONDAY = date(9999, 12, 20)


class Calendar:
    """Buckets in one zone.

    An hour begins on the clock hour, and wherever the clock is changed: a repeated hour is two
    buckets, and Lord Howe's half-hour shift makes a bucket of thirty minutes. A day begins at the
    first instant of its date.
    """

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone
        self.name = zone.key
        # Series keep asking for the same edges.
        self._edge_after = lru_cache(maxsize=2 * BUCKETS_MAX)(lambda *at: self.bucket(*at)[1])

    def parse(self, field: str, value: int | str) -> int:
        """Read a time, or a date meaning its local beginning."""
        return parse_time(field, value, self.zone)

    def parse_edge(self, field: str, value: str, now_ms: int) -> int:
        """Read an end of a range, which can also be `today`, `yesterday` or a duration ago."""
        if (word := value.lower()) in ("today", "yesterday"):
            today_ms = self.floor("day", now_ms)
            return today_ms if word == "today" else self.floor("day", today_ms - 1)
        if is_duration_with_unit(value):
            return max(0, now_ms - round(duration_seconds(value) * SECOND_MS))
        try:
            return self.parse(field, value)
        except BadInput as error:
            also = "you can also write today, yesterday or a duration such as 7d"
            raise BadInput(f"{error}; {also}") from None

    def local(self, instant_ms: int) -> datetime:
        return to_datetime(min(instant_ms, LAST_BUCKET_MS)).astimezone(self.zone)

    def start_of(self, day: date) -> int:
        # A skipped midnight is read with the offset before the gap, which gives the gap's end.
        return to_ms(datetime.combine(day, time(), self.zone))

    def floor(self, grain: Grain, instant_ms: int) -> int:
        return self.bucket(grain, instant_ms)[0]

    def ceiling(self, grain: Grain, instant_ms: int) -> int:
        start_ms, end_ms = self.bucket(grain, instant_ms)
        return instant_ms if instant_ms == start_ms else end_ms

    def bucket(self, grain: Grain, instant_ms: int) -> tuple[int, int]:
        """The beginning and the end of the bucket that holds an instant."""
        if grain == "day":
            return self._day(instant_ms)
        if grain == "month":
            first = self.local(self._day(instant_ms)[0]).date().replace(day=1)
            last = first.replace(day=monthrange(first.year, first.month)[1])
            after = min(last, date(9999, 12, 29)) + timedelta(days=1)
            return self.start_of(first), self.start_of(after)
        if grain == "hour":
            return self._hour(instant_ms)
        start_ms = instant_ms - instant_ms % MINUTE_MS
        return start_ms, start_ms + MINUTE_MS

    def week(self, instant_ms: int) -> tuple[int, int]:
        """As `bucket`, for the week from Monday."""
        day = self.local(self._day(instant_ms)[0]).date()
        monday = day - timedelta(days=day.weekday())
        return self.start_of(monday), self.start_of(min(monday, _LAST_MONDAY) + timedelta(days=7))

    def edges(self, grain: Grain, start_ms: int, end_ms: int) -> list[int]:
        """The beginning of every bucket that a range touches, then the end of the last."""
        if start_ms >= end_ms:
            return []
        if end_ms > LAST_BUCKET_MS:
            raise BadInput("end: a series must end before the last days of the year 9999")
        edges = list(self.bucket(grain, start_ms))
        while edges[-1] < end_ms:
            if len(edges) > BUCKETS_MAX:
                raise BadInput(
                    f"start, end: the range has more than {BUCKETS_MAX:,} buckets of one {grain}"
                )
            edges.append(self._edge_after(grain, edges[-1]))
        return edges

    def _day(self, instant_ms: int) -> tuple[int, int]:
        day = self.local(instant_ms).date()
        # A clock set back across midnight shows yesterday again, after today has begun.
        if self.start_of(day + timedelta(days=1)) <= min(instant_ms, LAST_BUCKET_MS):
            day += timedelta(days=1)
        return self.start_of(day), self.start_of(day + timedelta(days=1))

    def _hour(self, instant_ms: int) -> tuple[int, int]:
        offset_ms = self._offset_ms(instant_ms)
        start_ms = instant_ms - (instant_ms + offset_ms) % HOUR_MS
        end_ms = start_ms + HOUR_MS
        if self._offset_ms(start_ms) != offset_ms:
            start_ms = self._clock_change(start_ms, instant_ms)
        if self._offset_ms(end_ms - 1) != offset_ms:
            end_ms = self._clock_change(instant_ms, end_ms - 1)
        return start_ms, end_ms

    def _offset_ms(self, instant_ms: int) -> int:
        return (self.local(instant_ms).utcoffset() or timedelta()) // timedelta(milliseconds=1)

    def _clock_change(self, before_ms: int, after_ms: int) -> int:
        offset_ms = self._offset_ms(before_ms)
        while after_ms - before_ms > 1:
            middle_ms = (before_ms + after_ms) // 2
            if self._offset_ms(middle_ms) == offset_ms:
                before_ms = middle_ms
            else:
                after_ms = middle_ms
        return after_ms


@lru_cache(maxsize=64)
def calendar_for(name: str, field: str = "tz") -> Calendar:
    try:
        return Calendar(ZoneInfo("" if name == "localtime" else name))  # it differs between nodes
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError, ImportError):
        raise BadInput(
            f"{field}: {name[:80]!r} is not a time zone; use an IANA name such as Europe/Paris"
        ) from None


Month = Annotated[str, Meta(pattern=r"^2\d{3}-(0[1-9]|1[0-2])$(?!\n)", examples=["2026-11"])]


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def month_after(month: str) -> str:
    return f"{first_day(month) + timedelta(days=31):%Y-%m}"


def range_of(month: str, calendar: Calendar) -> tuple[int, int]:
    return calendar.start_of(first_day(month)), calendar.start_of(first_day(month_after(month)))
