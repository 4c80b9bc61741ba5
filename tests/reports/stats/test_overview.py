import pytest

from tests.support.harness import call, ms, pick

OVERVIEW = "/v1/stats/overview"


def series(books, **params):
    return [pick(bucket, "start requests") for bucket in books.get(OVERVIEW, **params)["series"]]


def test_an_answer_is_current_while_the_rollup_lags(books):
    books.send(call("folded", output_tokens=1))
    books.collect(call("in the tail", output_tokens=2), call("folded", revision=1, output_tokens=4))
    books.project()

    answer = books.get(OVERVIEW, start="2026-03-01", end="2026-03-02")

    assert pick(answer["totals"], "requests amount_micros") == (2, 60)
    assert answer["meta"] == {"as_of_seq": 3, "lag": 2, "timezone": "UTC", "currency": "USD"}


def test_a_range_is_half_open_to_the_millisecond(books):
    start, end = "2026-03-01T10:20:00.001Z", "2026-03-04T02:00:00.500Z"
    times = [
        ms(start) - 1,
        ms(start),
        ms("2026-03-01T11:00"),
        ms("2026-03-03"),
        ms(end) - 1,
        ms(end),
    ]
    books.send(*(call(str(n), at=at, billable_amount=str(10**n)) for n, at in enumerate(times)))

    assert books.amount(start=start, end=end) == 11_110_000_000
    assert len(books.requests(start=start, end=end)) == 4
    assert series(books, start=start, end=end) == [
        ("2026-03-01T00:00:00Z", 2),
        ("2026-03-02T00:00:00Z", 0),
        ("2026-03-03T00:00:00Z", 1),
        ("2026-03-04T00:00:00Z", 1),
    ]


@pytest.mark.parametrize("stored_zone", ["America/New_York", "Asia/Kolkata"])
def test_a_repeated_hour_is_two_buckets_whatever_zone_the_books_keep(open_with, stored_zone):
    books = open_with(timezone=stored_zone)
    books.send(*(call(at, at=f"2025-11-02T{at}Z") for at in ("05:10", "06:10", "06:50")))

    hours = series(books, start="2025-11-02", end="2025-11-03", grain="hour", tz="America/New_York")

    assert len(hours) == 25
    assert hours[1:3] == [("2025-11-02T01:00:00-04:00", 1), ("2025-11-02T01:00:00-05:00", 2)]


@pytest.mark.parametrize(
    ("zone", "at", "day", "hour"),
    [
        (
            "Asia/Kolkata",
            "2026-03-01T18:45Z",
            "2026-03-02T00:00:00+05:30",
            "2026-03-02T00:00:00+05:30",
        ),
        (
            "America/Santiago",
            "2022-09-11T04:00Z",
            "2022-09-11T01:00:00-03:00",
            "2022-09-11T01:00:00-03:00",
        ),
        (
            "Australia/Lord_Howe",
            "2025-10-04T15:45Z",
            "2025-10-05T00:00:00+10:30",
            "2025-10-05T02:30:00+11:00",
        ),
    ],
)
def test_buckets_begin_on_the_local_clock(open_with, zone, at, day, hour):
    books = open_with(timezone=zone)
    books.send(call("a", at=at), call("the day before", at=ms(day) - 1))
    within = {"start": day[:10], "end": f"{day[:10]}T23:00:00"}

    assert series(books, **within) == [(day, 1)]
    assert [b for b in series(books, **within, grain="hour") if b[1]] == [(hour, 1)]


def test_rpm_is_over_the_minutes_that_have_passed(books):
    books.send(*(call(str(n), at="2026-08-01T11:45Z") for n in range(6)))

    assert books.totals(start="2026-08-01T11:30:00Z", end="2026-08-02")["rpm"] == 0.2
    assert books.totals(start="2026-08-02", end="2026-08-03")["rpm"] == 0
    empty = books.get(OVERVIEW, start="2026-08-01T11:45:00Z", end="2026-08-01T11:45:00Z")
    assert (empty["totals"]["rpm"], empty["totals"]["requests"], empty["series"]) == (0, 0, [])


def test_the_default_range_is_the_last_thirty_days(books):
    month_ms = 30 * 86_400_000
    books.send(call("now", at=books.now_ms), call("in", at=books.now_ms - month_ms + 1))
    books.send(call("out", at=books.now_ms - month_ms))

    assert books.get(OVERVIEW)["totals"]["requests"] == 2


def test_whole_days_are_read_from_the_rollup_alone(open_with):
    books = open_with()
    books.price()
    books.send(
        *(
            call(f"{key}-{day}", at=f"2026-04-{day:02}", virtual_key_id=f"k{key}", output_tokens=30)
            for key in range(100)
            for day in range(1, 31)
        )
    )
    books.unlock_rows()
    books.sql("DELETE FROM book_rows")
    april = {"start": "2026-04-01", "end": "2026-05-01"}

    days = books.get(OVERVIEW, **april)["series"]
    keys = books.get("/v1/stats/analysis", **april, by="key", limit=10)

    assert [day["amount_micros"] for day in days] == [30_000] * 30
    assert [row["amount_micros"] for row in keys["rows"]] == [9_000] * 10
    assert (keys["other"]["amount_micros"], keys["totals"]["amount_micros"]) == (810_000, 900_000)


def test_a_range_that_ends_inside_an_hour_needs_the_log_only_if_calls_follow(open_with):
    books = open_with()
    books.price()
    books.send(*(call(at, at=f"2026-04-01T10:{at}Z", output_tokens=1) for at in ("05", "20")))

    def until(end):
        return books.amount(start="2026-04-01", end=f"2026-04-01T10:{end}Z", model="m")

    assert (until("20"), until("21")) == (10, 20)
    books.unlock_rows()
    books.sql("DELETE FROM book_rows")
    assert until("21") == 20


def test_every_dimension_filters_and_text_stays_text(books):
    odd = "x' OR 1=1 --%_\"\\"
    fields = {
        "account": "account_id",
        "seat": "seat_id",
        "key": "virtual_key_id",
        "model": "model",
        "alias": "requested_model",
        "project": "app_slug",
        "provider": "provider_code",
        "upstream": "credential_id",
        "protocol": "protocol_type",
        "tier": "service_tier",
        "endpoint": "request_path",
    }
    books.send(*(call(name, billable_amount="1", **{field: odd}) for name, field in fields.items()))
    books.send(call("plan", subscription=True, billable_amount="1"))

    for name, value in (dict.fromkeys(fields, odd) | {"plan": "subscription"}).items():
        only = {name: value}
        assert books.amount(**only) == books.amount(**only, basis="booked") == 1_000_000
        assert [entry["event_id"] for entry in books.entries(**only)] == [name]
        assert [r["executions"][0]["event_id"] for r in books.requests(**only)] == [name]
    assert books.totals(account="", model=["m", "absent"], tier="")["requests"] == 9


def test_a_bad_parameter_is_named(books):
    bad = [
        {"start": "last week"},
        {"start": ""},
        {"start": "2026-03-01T10.5Z"},
        {"start": "2026-03-01T10:00+08:99"},
        {"start": "2026-03-02", "end": "2026-03-01"},
        {"start": "2026-01-01", "end": "2026-04-11T00:00:00.001Z", "grain": "hour"},
        {"start": "0001-01-01"},
        {"end": "9999-12-31"},
        {"grain": "week"},
        {"grain": ["hour", "day"]},
        {"basis": "paid"},
        {"tz": "Moon"},
        {"modle": "m"},
        {"model": "a\0"},
        {"outcome": "error"},
        {"org_id": "x" * 256},
    ]

    for params in bad:
        status, message = books.refusal("GET", OVERVIEW, **params)
        assert (status, next(iter(params)) in message) == (400, True), message
    assert len(series(books, start="2026-01-01", end="2026-04-11", grain="hour")) == 2_400


def test_pages_neither_skip_nor_repeat_while_events_arrive(books):
    books.send(*(call(str(n), request_id=str(n), output_tokens=1) for n in range(5)))
    asked = {"start": "2026-01-01", "limit": 3}
    first = books.get("/v1/stats/events", **asked)

    books.send(call("new", request_id="new"))
    second = books.get("/v1/stats/events", **asked, cursor=first["next_cursor"])

    assert [item["request_id"] for item in first["items"] + second["items"]] == list("43210")
    assert second["next_cursor"] is None
    for path in ("/v1/stats/events", "/v1/ledger/entries", "/v1/ledger/balances"):
        for params in ({"cursor": "é"}, {"cursor": "WzEsMiwzXQ"}, {"limit": 0}, {"limit": 1_001}):
            assert books.refusal("GET", path, **params)[0] == 400
    assert books.refusal("GET", "/v1/ledger/balances", start="2026-01-01")[0] == 400
