import pytest

from tests.support.harness import call, control, pick

MARCH = {"start_date": "2026-03-01", "end_date": "2026-03-31"}


@pytest.fixture
def view(books):
    seat = {"account_id": "ana", "seat_id": "s1"}
    books.control(control("c", account_id="ana", seat_id="s1"))
    books.send(
        call(
            "a",
            at=1773099000000,
            protocol_type="openai",
            input_tokens=4,
            status="error",
            request_id="r",
            **seat,
        ),
        call("b", at=1773099000001, protocol_type="openai", input_tokens=6, request_id="r", **seat),
        call("c", at="2026-03-31T23:59:59Z", protocol_type="anthropic", input_tokens=20, **seat),
        call("abnormal", virtual_key_id="k", account_id="eve", seat_id="s1", input_tokens=5),
        call("bo's", account_id="bo", seat_id="s2", protocol_type="openai", input_tokens=1),
        call("elsewhere", org_id="personal", input_tokens=100, protocol_type="gemini", **seat),
    )

    def rows(name, keys, **params):
        found = books.get(f"/v1/usage/{name}", **MARCH | params)
        return [pick(row, f"{keys} total_tokens request_count") for row in found]

    return rows


def test_personal_views_cover_every_org_that_the_token_may_read(view):
    assert view("personal/timeline", "date", seat_id="s1") == [
        ("2026-03-01", 100, 1),
        ("2026-03-09", 10, 1),
        ("2026-03-31", 20, 1),
    ]
    assert view(
        "personal/by-protocol/timeline", "date protocol_type", seat_id="s1", org_id="default"
    ) == [
        ("2026-03-09", "openai", 10, 1),
        ("2026-03-31", "anthropic", 20, 1),
    ]
    totals = [("gemini", 100, 1), ("anthropic", 20, 1), ("openai", 10, 1)]
    assert view("personal/by-protocol/total", "protocol_type", account_id="ana") == totals
    assert view("personal/by-protocol/total", "protocol_type", org_id="personal") == totals[:1]


def test_an_admin_reads_only_its_own_org(books, view):
    rows = books.as_("admin").get("/v1/usage/personal/timeline", seat_id="s1", **MARCH)

    assert [row["total_tokens"] for row in rows] == [10, 20]


def test_days_are_in_the_callers_zone(view):
    asked = {"seat_id": "s1", "org_id": "default", "tz": "Asia/Tokyo"}

    assert view("personal/timeline", "date", **asked) == [("2026-03-10", 10, 1)]


def test_the_ranking_adds_up_to_the_timeline_under_org_billing(view):
    def ranking(**params):
        return view("master/ranking", "account_id seat_id", org_id="default", **params)

    assert sum(row[1] for row in view("master/timeline", "date", org_id="default")) == 36
    assert ranking() == [("ana", "s1", 30, 2), ("bo", "s2", 1, 1)]
    assert ranking(scope="org_billing", limit="all")[1:] == [("", "s1", 5, 1), ("bo", "s2", 1, 1)]
    assert ranking(scope="org_billing", limit=1, offset=1) == [("", "s1", 5, 1)]
    assert view("master/by-protocol/total", "protocol_type", org_id="default") == [
        ("anthropic", 20, 1),
        ("openai", 11, 2),
        ("", 5, 1),
    ]


def test_ranges(books, view):
    def days(**params):
        return [
            r["date"][5:]
            for r in books.get("/v1/usage/master/timeline", org_id="default", **params)
        ]

    assert days(end_date="2026-03-31") == ["03-01", "03-09", "03-31"]
    assert days(end_date="2026-04-01") == ["03-09", "03-31"]
    assert days(start_date="0001-01-01", end_date="9999-12-31") == ["03-01", "03-09", "03-31"]
    assert days(start_date="2026-03-31", end_date="2026-03-01") == days() == []


def test_dollars_are_written_as_exact_digits(books, view):
    response = books.request("GET", "/v1/usage/master/ranking", org_id="default", **MARCH)

    assert '"amount_micros":60,"cost_micros":60,"cost_usd":0.000060}' in response.text


def test_bad_parameters_are_refused(books):
    for route, params in [
        ("personal/timeline", {}),
        ("master/timeline", {}),
        ("master/timeline", {"org_id": "a", "start_date": "null"}),
        ("master/ranking", {"org_id": "a", "limit": "all\n"}),
        ("master/timeline", {"org_id": "a", "start_date": "03/01/2026"}),
        ("master/ranking", {"org_id": "a", "limit": "junk"}),
    ]:
        response = books.request("GET", f"/v1/usage/{route}", **params)
        assert (response.status_code, response.json()["code"]) == (400, "INVALID_PARAMS")
