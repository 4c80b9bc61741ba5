"""A range that ends a moment ago is read through midnight, less what came after its end."""

from collections import Counter

import pytest

from tests.support.harness import call, ms

NOW = ms("2026-08-01T12:20:00Z")
START = NOW - 7_777_777
# Each has its own bit of output, so a sum says exactly which were counted.
AGO = (8_000_000, 7_777_777, 4_000_000, 600_000, 40_000, 20_001, 20_000, 5_000, 1, -90_000)
CALLS = [(NOW - ago, "ab"[n % 2] if ago > 1 else "late", 2**n) for n, ago in enumerate(AGO)]


@pytest.mark.parametrize("ago", [0, 1, 20_000, 45_000, 70_000])
def test_calls_after_the_end_are_left_out(books, ago):
    books.now_ms, end = NOW, NOW - ago
    events = [call(f"{at}", at, project=name, output_tokens=count) for at, name, count in CALLS]
    books.send(*events[:6], *events[7:])
    books.collect(events[6])
    books.project()
    inside = [each for each in CALLS if START <= each[0] < end]
    asked = {"start": START, "end": end}

    by_project = Counter()
    for _, name, count in inside:
        by_project[name] += count
    rows = books.get("/v1/stats/analysis", by="project", **asked)["rows"]
    assert {row["project"]: row["output_tokens"] for row in rows} == by_project
    assert books.totals(project="a", **asked)["output_tokens"] == by_project["a"]

    for tz in ("UTC", "Asia/Kolkata"):
        series = books.get("/v1/stats/overview", grain="hour", tz=tz, **asked)["series"]
        hours = [ms(bucket["start"]) for bucket in series]
        assert [bucket["output_tokens"] for bucket in series] == [
            sum(count for at, _, count in inside if 0 <= at - hour < 3_600_000) for hour in hours
        ]

    ranked = books.get("/v1/stats/rankings", by="model", **asked)["rows"]
    assert [ms(row["last_used_at"]) for row in ranked] == [inside[-1][0]]


@pytest.mark.parametrize("late_ms", [110, 120, 5_000])
def test_a_timing_after_the_end_is_left_out_though_it_is_the_greatest(books, late_ms):
    books.now_ms = NOW
    timings = {600_000: 120, 30_000: 100, 25_000: 90, 2_000: late_ms, 1_000: late_ms}
    books.send(
        *(call(f"{ago}", NOW - ago, ttft_ms=n // 2, latency_ms=n) for ago, n in timings.items())
    )

    asked = {"start": START, "end": NOW - 20_000, "grain": "hour", "by": "model"}
    answer = books.get("/v1/stats/latency", **asked)

    for figures in (answer, answer["series"][-1], *answer["rows"]):
        assert figures["samples"] == 3
        assert figures["ttft_ms"] == {"p50": 50, "p95": 60, "p99": 60, "max": 60}
        assert figures["latency_ms"] == {"p50": 100, "p95": 120, "p99": 120, "max": 120}
    assert sorted(point["latency_ms"] for point in answer["points"]) == [90, 100, 120]
