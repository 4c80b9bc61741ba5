"""Health, latency, rankings, activity and the last minutes."""

import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from meterbook.reports.rollups.sketch import bins_of, middle_of
from tests.support.harness import call, ms, pick

DAY = {"start": "2026-03-01", "end": "2026-03-02"}


def test_health_counts_requests_beside_executions(books):
    retried = {"request_id": "r", "output_tokens": 1}
    books.send(
        call("1", status="error", http_status_code=429, credential_id="busy", **retried),
        call("2", status="error", http_status_code=500, credential_id="busy", **retried),
        call("3", http_status_code=200, credential_id="calm", **retried),
        call("4", status="canceled"),
        call("5", status="rejected", http_status_code=413),
        call("6", model="unknown", output_tokens=1),
    )

    answer = books.get(
        "/v1/stats/health",
        start="2026-03-01T09:50:00Z",
        end="2026-03-01T10:10:00Z",
        grain="hour",
        by="upstream",
    )

    totals = answer["totals"]
    assert pick(totals, "requests executions failed failed_executions rpm") == (4, 5, 0, 2, 0.2)
    rates = "upstream_failure_rate cancel_rate unmeasured_rate unpriced_rate"
    assert pick(totals, rates) == (0.4, 0.25, 0.25, 0.25)
    assert totals["error_classes"] == {"rate_limit": 1, "server": 1}
    assert totals["http_statuses"] == {"200": 1, "429": 1, "500": 1}
    assert [pick(hour, "rpm success_rate") for hour in answer["series"]] == [(0, None), (0.4, 0.5)]
    assert pick(answer["rows"][0], "id requests upstream_failure_rate") == ("busy", 0, 1)


@given(st.integers(1, 10**12))
def test_a_bin_is_within_one_percent_of_its_values(value_ms):
    assert abs(middle_of(int(bins_of(np.array(value_ms)))) - value_ms) * 100 < value_ms


def test_percentiles_are_by_nearest_rank_and_the_maximum_is_exact(books):
    assert books.get("/v1/stats/latency", **DAY)["ttft_ms"] == dict.fromkeys(
        ("p50", "p95", "p99", "max")
    )
    books.send(
        *(call(str(n), ttft_ms=n, latency_ms=123_457 if n == 100 else n) for n in range(1, 101))
    )

    answer = books.get("/v1/stats/latency", **DAY)

    assert answer["latency_ms"] == {"p50": 50, "p95": 95, "p99": 99, "max": 123_457}
    assert (answer["samples"], len(answer["points"])) == (100, 100)


def test_the_points_are_bounded_and_the_same_from_the_rollup_and_from_the_log(open_with):
    def points(**params):
        return [point["event_id"] for point in books.get("/v1/stats/latency", **params)["points"]]

    books, rng = open_with(), random.Random(1)
    times = [ms("2026-03-01") + rng.randrange(2 * 86_400_000) for _ in range(2_600)]
    books.send(*(call(str(n), at=at, ttft_ms=1, latency_ms=2) for n, at in enumerate(times)))

    for start, end in (
        ("01T00", "03T00"),
        ("01T03", "02T22"),
        ("01T01", "01T23"),
        ("01T10", "01T13"),
    ):
        within = {"start": f"2026-03-{start}:00Z", "end": f"2026-03-{end}:00Z"}
        count = sum(ms(within["start"]) <= at < ms(within["end"]) for at in times)
        assert points(**within) == points(**within, plan="api")
        assert len(set(points(**within))) == min(count, 1_000)


def test_rankings(books):
    timed = {"account_id": "ana", "ttft_ms": 10}
    books.send(
        call(
            "1",
            at="2026-03-01T08:00:00.123Z",
            input_tokens=25,
            cached_input_tokens=75,
            latency_ms=100,
            **timed,
        ),
        call("2", at="2026-03-01T07:00:00Z", latency_ms=300, **timed),
        call("3", at="2026-03-01T06:00:00Z", status="canceled", **timed),
        call("4", at="2026-03-01T05:00:00Z", status="error", **timed),
        call("5", account_id="bo", output_tokens=100),
    )
    books.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "name": "Ana"}])

    bo, ana = books.get("/v1/stats/rankings", **DAY)["rows"]

    assert pick(bo, "id name amount_micros mean_latency_ms") == ("bo", None, 1_000, None)
    assert pick(ana, "name success_rate cancel_rate cache_hit_rate") == ("Ana", 0.5, 0.25, 0.75)
    assert pick(ana, "last_used_at mean_latency_ms") == ("2026-03-01T08:00:00.123000Z", 200)
    assert books.get("/v1/stats/rankings", **DAY, sort="requests", limit=1)["rows"] == [ana]


def test_realtime_is_by_minute_up_to_now(books):
    books.now_ms += 30_000
    ago = {"old": 900_001, "first": 900_000, "folded": 61_000, "ahead": -1}
    books.send(*(call(name, at=books.now_ms - back) for name, back in ago.items()))
    books.collect(call("in the tail", at=books.now_ms, model="new"))
    books.project()

    answer = books.get("/v1/stats/realtime")

    assert [minute["requests"] for minute in answer["series"]] == [1, *[0] * 12, 0, 1, 1]
    assert (answer["totals"]["rpm"], answer["meta"]["lag"]) == (0.2, 1)
    assert books.get("/v1/stats/realtime", minutes=60, model="m")["totals"]["requests"] == 3
    assert books.refusal("GET", "/v1/stats/realtime", minutes=61)[0] == 400


def test_activity_takes_the_grain_that_suits_its_window(books):
    books.send(
        *(call(str(days), at=books.now_ms - days * 86_400_000 + 60_000) for days in (1, 7, 30, 365))
    )

    answers = [books.get("/v1/stats/activity", window=w) for w in ("day", "7d", "30d", "year")]

    assert [(a["grain"], len(a["series"]), a["totals"]["requests"]) for a in answers] == [
        ("minute", 1_441, 1),
        ("hour", 169, 2),
        ("hour", 721, 3),
        ("day", 366, 4),
    ]


def test_two_breakdowns_and_the_period_before(books):
    books.send(
        call("then", at="2026-02-28T12:00Z", output_tokens=1, project="a"),
        call("1", input_tokens=30, cached_input_tokens=10, project="a"),
        call("2", output_tokens=20, project="b"),
    )

    answer = books.get("/v1/stats/analysis", **DAY, by="project,model", compare="previous")
    overview = books.get("/v1/stats/overview", **DAY, compare="previous")

    assert [
        (*pick(r, "project model amount_micros"), r["previous"]["amount_micros"])
        for r in answer["rows"]
    ] == [
        ("b", "m", 200, 0),
        ("a", "m", 62, 10),
    ]
    assert answer["cache_hit_rate"] == overview["cache_hit_rate"] == 0.25
    assert overview["previous"]["start"] == "2026-02-28T00:00:00Z"
    assert (
        overview["previous"]["totals"]["amount_micros"] == answer["previous"]["amount_micros"] == 10
    )
    for by in ("", "colour", "model,model", "model,key,tier"):
        assert books.refusal("GET", "/v1/stats/analysis", by=by)[0] == 400


def test_diagnostics_say_how_good_the_data_is(books):
    books.send(
        call("late"),
        call("none"),
        call("odd", total_tokens=9),
        call("free?", model="x", input_tokens=1),
    )
    books.send(
        call("late", revision=1, output_tokens=9),
        call("late", revision=2, status="error", output_tokens=7),
    )
    books.entry("r", "refund", 5, event_id="late")

    quality = books.diagnostics()["quality"]

    assert pick(quality, "measured partial unmeasured inconsistent unpriced") == (2, 0, 1, 1, 1)
    assert pick(quality, "late_settlements corrections refunds") == (1, 1, 1)
    assert pick(quality, "late_settlement_micros correction_micros refund_micros") == (90, -20, -5)
    assert books.diagnostics(start="2026-04-01")["quality"]["requests"] == 0
