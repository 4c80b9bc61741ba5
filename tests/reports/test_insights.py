import json
import random
from decimal import Decimal
from fractions import Fraction
from statistics import mean

import pytest

from meterbook.core.calendar import calendar_for
from meterbook.core.events.usage import usage_of
from meterbook.core.prices.catalogue import bundled_catalogue
from meterbook.core.prices.rates import cost_of
from meterbook.ops.demo.traffic import calls_in_hour
from meterbook.reports.insights.change import range_before
from meterbook.reports.insights.forecast import estimate
from meterbook.storage.log import reading
from tests.support.harness import ALWAYS, call, ms, pick

MARCH = {"start": "2026-03-01", "end": "2026-04-01"}
USUAL = {"input_tokens": 1_000, "output_tokens": 100}  # 3,000 micros
HOUR_MS = 3_600_000


def kinds(books, **params):
    answer = books.get("/v1/stats/kinds", **ALWAYS | params)
    assert sum(row["amount_micros"] for row in answer["rows"]) == books.amount(**params)
    return {row["kind"]: row["amount_micros"] for row in answer["rows"]}, answer[
        "cache_saved_micros"
    ]


def test_spend_by_kind_adds_up_through_refunds_and_new_prices(books, cli):
    books.price(model="art", units={"images": "0.04"})
    cached = {"cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2_000}
    books.send(
        call("a", **USUAL, **cached),
        call("b", model="art", input_tokens=500, units={"images": 2}),
        call("c", billable_amount="0.5", **USUAL),
    )

    # Reads saved 10,000 x 1.8, and writes cost 2,000 x 0.5 more.
    whole = {"input": 3_000, "cache_read": 2_000, "cache_write": 5_000, "output": 1_000}
    assert kinds(books) == (whole | {"images": 80_000, "reported": 500_000}, 17_000)

    books.entry("r", "refund", 5_000, event_id="a")
    books.price(model="art", units={"images": "0.05"}, input="0")
    books.post("/v1/ledger/reprice", commit=True, **ALWAYS)
    halves = {"input": 1_000, "cache_read": 1_000, "cache_write": 2_500, "output": 500}
    assert kinds(books)[0] == halves | {"images": 100_000, "reported": 500_000}
    assert "Caching saved 0.017000." in cli("report", "--kinds", "--start", "2026-01-01").out


@pytest.mark.parametrize(
    ("later", "cause", "micros"),
    [
        ([USUAL] * 5, "calls", 9_000),
        ([USUAL, USUAL | {"model": "dear"}], "mix", 9_000),
        ([USUAL | {"output_tokens": 300}] * 2, "size", 4_000),
        ([USUAL | {"input_tokens": 500, "cache_read_input_tokens": 500}] * 2, "cache", -1_800),
        ([USUAL | {"service_tier": "fast"}] * 2, "prices", 4_000),
    ],
)
@pytest.mark.parametrize("engine", ["sqlite"])
def test_each_cause_alone_is_named_alone(books, later, cause, micros):
    books.price(model="dear", output="100")
    books.price(tier="fast", input="4")
    books.send(*(call(f"old{n}", "2026-02-10T00:00:00Z", **USUAL) for n in range(2)))
    books.send(*(call(f"new{n}", account_id="ana", **each) for n, each in enumerate(later)))

    answer = books.get("/v1/stats/change", **MARCH)

    assert {name: n for name, n in answer["causes"].items() if n} == {f"{cause}_micros": micros}
    assert pick(answer["previous"], "start end") == ("2026-02-01T00:00:00Z", "2026-03-01T00:00:00Z")
    assert {"id": "ana", "before_micros": 0, "after_micros": 6_000 + micros} in answer["movers"][
        "account"
    ]


def test_the_causes_add_up_for_any_two_periods(books, cli):
    rng = random.Random(1)
    books.price(model="odd", input="0.37", output="1.13", multiplier="0.85")
    books.send(
        *(
            call(
                str(n),
                ms("2026-03-01") + rng.randrange(240) * HOUR_MS,
                rng.choice(["success"] * 5 + ["error", "rejected"]),
                model=rng.choice(["m", "odd", "unknown"]),
                billable_amount=rng.choice([None] * 5 + ["0.001"]),
                **{
                    name: rng.choice([0, rng.randrange(9_999)])
                    for name in (*USUAL, "cache_read_input_tokens")
                },
            )
            for n in range(60)
        )
    )

    for day in range(1, 9):
        later, earlier = (
            (f"2026-03-0{day}", f"2026-03-0{day + 1}"),
            (f"2026-03-0{9 - day}", "2026-03-09"),
        )
        ran = cli("report", "--start", later[0], "--end", later[1], "--against", *earlier, "--json")
        amounts = [books.amount(start=a, end=b) for a, b in (later, earlier)]
        assert sum(json.loads(ran.out)["causes"].values()) == amounts[0] - amounts[1]
    assert (
        "Mix of models"
        in cli("report", "--compare", "--start", "2026-03-05", "--end", "2026-03-09").out
    )


@pytest.mark.parametrize(
    ("start", "end", "now", "expected"),
    [
        ("03-01", "04-01", "03-10T12:00", ("02-01T00:00", "02-10T12:00")),
        ("03-01", "04-01", "03-30T12:00", ("02-01T00:00", "03-01T00:00")),
        ("02-01", "03-01", "06-01T00:00", ("01-01T00:00", "02-01T00:00")),
        ("03-05", "03-20", "03-10T12:00", ("02-27T00:00", "03-04T12:00")),
        ("03-01", "03-02", "03-10T12:00", ("02-28T00:00", "03-01T00:00")),
    ],
)
def test_what_a_range_is_compared_with(start, end, now, expected):
    found = range_before(
        calendar_for("UTC"), ms(f"2026-{start}"), ms(f"2026-{end}"), ms(f"2026-{now}") - 1
    )

    assert found == tuple(ms(f"2026-{each}") for each in expected)


def test_a_forecast_follows_the_weekdays_and_needs_a_week(books):
    books.now_ms = ms("2026-08-17T00:00:00Z")  # a Monday, with eleven weekdays to go
    assert books.get("/v1/stats/forecast")["expected_micros"] is None
    weekdays = [n for n in range(1, 29) if n % 7 not in (1, 2)]
    books.send(
        *(call(str(n), books.now_ms - n * 24 * HOUR_MS, billable_amount="1") for n in weekdays)
    )

    answer = books.get("/v1/stats/forecast")

    assert pick(answer, "spent_micros low_micros expected_micros high_micros") == (
        10_000_000,
        *[21_000_000] * 3,
    )


def test_the_forecast_of_held_back_days_of_the_demo():
    """The figures in the manual are those that this prints."""
    calendar, errors, hits = calendar_for("UTC"), [], []
    for began in ("2026-03-01", "2026-06-10", "2026-10-20"):
        hours = [ms(began) - n * HOUR_MS for n in range(60 * 24, 0, -1)]
        used = [sum(map(spend_of, calls_in_hour(calendar, at, ms(began)))) for at in hours]
        daily = [sum(used[n : n + 24]) for n in range(0, len(used), 24)]
        for today in range(28, 46):
            expected, margin = estimate(daily[:today], [Fraction(1)] * 15)
            real = sum(daily[today : today + 15])
            errors.append(abs(expected - real) / real)
            hits.append(abs(expected - real) <= margin)

    print(
        f"mean error {mean(errors):.1%}, worst {max(errors):.1%}, within the range {mean(hits):.0%}"
    )
    assert (mean(errors) < 0.2, mean(hits) > 0.6) == (True, True)


def spend_of(event):
    usage, model = usage_of(event), event.model
    priced = bundled_catalogue().card(
        event.provider_code, model, "", (), event.event_time, Decimal(1)
    )
    return cost_of(priced.card, usage, lambda: bundled_catalogue().registry).micros if priced else 0


def test_a_session_shows_its_agents_its_context_and_where_the_cache_was_lost(books, cli):
    def turn(name, minute, read, write, **fields):
        usual = {"session_id": "run", "account_id": "ana", "client": "claude-code"}
        cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
        return call(name, ms("2026-03-01") + minute * 60_000, **usual | cached | fields)

    books.send(
        turn("first", 0, 0, 10_000),
        turn("helper", 1, 0, 2_000, tags={"agent": "x"}),
        turn("kept", 2, 10_000, 2_000),
        turn("paused", 20, 0, 13_000),
        turn("edited", 21, 1_000, 13_000),
        turn("compacted", 22, 0, 3_000),
        turn("other", 3, 0, 4, session_id="small", account_id="bo"),
        call("none", output_tokens=1_000_000),
    )

    calls = books.get("/v1/stats/session", session="run")["calls"]

    assert [
        (c["event_id"], c["agent"], c["prompt_tokens"], c.get("cache_lost")) for c in calls
    ] == [
        ("first", "", 10_000, None),
        ("helper", "x", 2_000, None),
        ("kept", "", 12_000, None),
        ("paused", "", 13_000, "idle"),
        ("edited", "", 14_000, "changed"),
        ("compacted", "", 3_000, None),
    ]
    assert [
        pick(r, "session account amount_micros") for r in books.get("/ui/sessions", **MARCH)["rows"]
    ] == [
        ("run", "ana", 43_000 * 5 // 2 + 2_200),
        ("small", "bo", 10),
    ]
    assert books.as_("user", account_id="bo").get("/v1/stats/session", session="run")["calls"] == []
    assert "idle" in cli("report", "--session", "run").out
    assert books.get("/ui/tags") == ["agent"]


def test_the_top_sessions_are_exact_across_files_and_the_database(books, monkeypatch):
    monkeypatch.setattr(reading, "_MARGIN", 1)
    rng, spent = random.Random(2), dict.fromkeys(map(str, range(40)), 0)
    for part in range(3):
        for session in rng.sample(sorted(spent), 30):
            spent[session] += 10 * (tokens := rng.randrange(1, 9))
            books.collect(call(f"{part}-{session}", session_id=session, output_tokens=tokens))
        books.project()
        if part < 2:
            books.archive("2026-04-01")
    books.entry("r", "refund", 10, event_id=books.requests()[0]["executions"][0]["event_id"])
    spent[books.requests()[0]["session"]] -= 10

    for limit in (1, 3, 10):
        answer = books.get("/v1/stats/analysis", by="session", limit=limit, **MARCH)
        top = sorted(spent.items(), key=lambda each: (-each[1], each[0]))[:limit]
        assert [pick(row, "session amount_micros") for row in answer["rows"]] == top
        assert answer["other"]["amount_micros"] == sum(spent.values()) - sum(n for _, n in top)


def test_requests_are_found_by_any_id_and_sorted(books):
    books.send(
        call("try", status="error", request_id="r1", latency_ms=900, output_tokens=3),
        call("won", request_id="r1", response_id="resp", latency_ms=10, output_tokens=3),
        call("dear", request_id="r2", latency_ms=20, output_tokens=7),
        call("lost", status="error", request_id="r3", latency_ms=30, account_id="bo"),
        call("sum", request_id="r4", request_count=5, output_tokens=1),
    )

    def found(caller=books, **params):
        return [item["request_id"] for item in caller.all("/v1/stats/events", limit=1, **params)]

    assert [found(id=each) for each in ("r1", "try", "resp", "r4", "?")] == [
        *[["r1"]] * 3,
        ["r4"],
        [],
    ]
    assert found(books.as_("user", account_id="bo"), id="r1") == found(id="r1", org_id="b") == []
    assert found(sort="amount", **MARCH) == ["r2", "r1", "r4", "r3"]
    assert found(sort="latency", **MARCH) == ["r1", "r3", "r2", "r4"]
    assert found(outcome="failed", **MARCH) == ["r3", "r1"]
    assert found(outcome="failed", match="request", **MARCH) == ["r3"]


def test_a_statement_by_a_tag_and_for_one_customer(books, cli):
    books.entry("t", "topup", 999, account_id="ana")
    books.send(
        *(
            call(name, account_id="ana", output_tokens=n, tags={"customer": name})
            for name, n in (("x", 1), ("y", 20))
        )
    )

    by_tag = books.get("/v1/statement", month="2026-03", basis="occurred", by="tag.customer")[
        "lines"
    ]
    ran = cli(
        "statement",
        "--month",
        "2026-03",
        "--basis",
        "occurred",
        "--where",
        "tag.customer=x",
        "--json",
    )

    assert [pick(line, "group spend_micros") for line in by_tag[:2]] == [("x", 10), ("y", 200)]
    assert [pick(line, "group kind spend_micros") for line in json.loads(ran.out)["lines"]] == [
        ("ana", "usage", 10),
        (None, "total", 10),
    ]
    assert books.refusal("GET", "/v1/statement", month="2026-03", model="m")[0] == 400


def test_a_long_range_has_months(books):
    books.send(call("a", output_tokens=1))

    series = books.get("/v1/stats/overview", start="2020-01-01", end="2027-01-01", grain="month")[
        "series"
    ]

    assert (len(series), [b["start"] for b in series if b["amount_micros"]]) == (
        84,
        ["2026-03-01T00:00:00Z"],
    )


def test_a_price_is_previewed_without_being_stored_and_a_stale_preview_is_refused(books):
    books.send(call("a", model="new", output_tokens=1))
    price = {"model": "new", "effective_from": "2020-01-01", "input": "1", "output": "600"}

    preview = books.post("/v1/ledger/settle", with_price=price)
    books.price(model="new")

    assert (preview["spend_delta_micros"], len(books.all("/v1/prices"))) == (600, 2)
    stale = {"commit": True, "prices_version": preview["prices_version"]}
    assert (books.refusal("POST", "/v1/ledger/settle", stale)[0], books.amount()) == (409, 0)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_calls_with_no_amount_cause_nothing(books):
    paid = {"model": "x", "billable_amount": "0.1", "input_tokens": 5}
    books.send(call("old", "2026-02-10T00:00:00Z", **paid), call("new", **paid))
    books.send(
        *(call(model, model=model, input_tokens=900) for model in ("x", "unknown")),
        *(call(f"failed {model}", status="error", model=model) for model in ("x", "m")),
    )

    assert set(books.get("/v1/stats/change", **MARCH)["causes"].values()) == {0}


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_refund_is_its_own_cause_and_rounding_is_none(books):
    books.price(model="odd", input="0.37")
    # 1,001 tokens cost 370.37 micros, and 2,002 cost 740.74.
    books.send(call("old", "2026-02-10T00:00:00Z", model="odd", input_tokens=1_001))
    books.send(call("new", model="odd", input_tokens=2_002))
    books.entry("r", "refund", 300, event_id="new")

    causes = books.get("/v1/stats/change", **MARCH)["causes"]

    assert {k: n for k, n in causes.items() if n} == {"size_micros": 371, "refunds_micros": -300}
