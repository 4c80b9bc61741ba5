from datetime import date
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meterbook.core.calendar import calendar_for
from meterbook.core.errors import BadInput
from tests.support.harness import ms

NEW_YORK, KOLKATA = "America/New_York", "Asia/Kolkata"
LORD_HOWE, SANTIAGO = "Australia/Lord_Howe", "America/Santiago"


@pytest.mark.parametrize(
    ("zone", "day", "begins", "hours_in_minutes"),
    [
        (NEW_YORK, "2026-03-08", "2026-03-08T05:00Z", [60] * 23),
        (NEW_YORK, "2026-11-01", "2026-11-01T04:00Z", [60] * 25),
        (KOLKATA, "2026-03-08", "2026-03-07T18:30Z", [60] * 24),
        (LORD_HOWE, "2026-10-04", "2026-10-03T13:30Z", [60, 60, 30] + [60] * 21),
        (LORD_HOWE, "2026-04-05", "2026-04-04T13:00Z", [60, 60, 30] + [60] * 22),
        (SANTIAGO, "2022-09-11", "2022-09-11T04:00Z", [60] * 23),  # no midnight
        (SANTIAGO, "2022-04-02", "2022-04-02T03:00Z", [60] * 25),
        ("America/Havana", "2026-11-01", "2026-11-01T04:00Z", [60] * 25),  # two midnights
    ],
)
def test_a_day_and_its_hours(zone, day, begins, hours_in_minutes):
    calendar = calendar_for(zone)

    start_ms, end_ms = calendar.bucket("day", ms(begins) + 12 * 3_600_000)
    hours = calendar.edges("hour", start_ms, end_ms)

    assert start_ms == calendar.parse("start", day) == ms(begins)
    assert [(b - a) // 60_000 for a, b in pairwise(hours)] == hours_in_minutes
    assert (hours[0], hours[-1]) == (start_ms, end_ms)


def test_a_skipped_date_has_no_bucket():
    apia = calendar_for("Pacific/Apia")

    edges = apia.edges("day", apia.parse("", "2011-12-29"), apia.parse("", "2012-01-01"))

    assert [apia.local(edge).day for edge in edges] == [29, 31, 1]


def test_a_clock_set_back_across_midnight_stays_in_the_new_day():
    st_johns = calendar_for("America/St_Johns")  # 00:01 became 23:01
    shows_yesterday = ms("2006-10-29T03:00Z")

    assert st_johns.local(shows_yesterday).date() == date(2006, 10, 28)
    assert st_johns.floor("day", shows_yesterday) == ms("2006-10-29T02:30Z")


@given(
    st.sampled_from([NEW_YORK, KOLKATA, LORD_HOWE, SANTIAGO, "Pacific/Chatham"]),
    st.sampled_from(["minute", "hour", "day"]),
    st.sampled_from(["2022-09-11", "2026-04-04", "2026-10-03", "2026-09-26", "2026-11-01"]),
    st.integers(0, 86_400_000),
)
def test_buckets_hold_their_instant_and_touch_their_neighbours(zone, grain, day, offset_ms):
    calendar, instant_ms = calendar_for(zone), ms(day) + offset_ms

    start_ms, end_ms = calendar.bucket(grain, instant_ms)

    assert start_ms <= instant_ms < end_ms
    assert (
        calendar.bucket(grain, start_ms) == calendar.bucket(grain, end_ms - 1) == (start_ms, end_ms)
    )
    assert calendar.bucket(grain, start_ms - 1)[1] == start_ms
    assert calendar.bucket(grain, end_ms)[0] == end_ms


@pytest.mark.parametrize(
    "name", ["Mars/Olympus", "", "../../etc/passwd", "America", "a\0b", "__init__/x", "localtime"]
)
def test_an_unknown_zone_is_named(name):
    with pytest.raises(BadInput, match="is not a time zone"):
        calendar_for(name)
