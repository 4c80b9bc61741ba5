"""Months, written like `2026-11`. In that form they also sort."""

from datetime import date, timedelta
from typing import Annotated

from msgspec import Meta

from meterbook.core.calendar import Calendar

Month = Annotated[str, Meta(pattern=r"^2\d{3}-(0[1-9]|1[0-2])$(?!\n)", examples=["2026-11"])]


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def month_after(month: str) -> str:
    return f"{first_day(month) + timedelta(days=31):%Y-%m}"


def range_of(month: str, calendar: Calendar) -> tuple[int, int]:
    return calendar.start_of(first_day(month)), calendar.start_of(first_day(month_after(month)))
