"""Statements by booking time."""

import csv
import io
import random

import pytest

from meterbook.reports.stats import planner
from tests.support.harness import call, ms, pick


def lines(books, month, names="group kind month spend_cents balance_micros", **params):
    return [
        pick(line, names)
        for line in books.get("/v1/statement", month=month, basis="booked", **params)["lines"]
    ]


@pytest.fixture
def two_months(books):
    def join(account, team):
        books.post("/v1/directory", entries=[{"kind": "account", "id": account, "team": team}])

    books.now_ms = ms("2026-03-15")
    join("ana", "red")
    books.entry("t", "topup", 10_000_000, account_id="ana")
    books.send(
        call("a", account_id="ana", billable_amount="3", project="site"),
        call("late", account_id="bo"),
    )
    march = books.get("/v1/statement", month="2026-03", basis="booked", by="team")["lines"]

    books.now_ms = ms("2026-04-15")
    join("ana", "blue")
    books.send(
        call("late", revision=1, billable_amount="0.5"),
        call("a", revision=1, status="error", billable_amount="3"),
        call("b", at="2026-04-02", account_id="ana", billable_amount="2", project="site"),
        call("c", at="2026-04-02", account_id="ana", model="?", input_tokens=1),
        call("d", at="2026-04-02", account_id="bo", billable_amount="7", subscription=True),
    )
    books.entry("r", "refund", 1_000_000, event_id="a")
    return march


def test_earlier_months_have_their_own_lines_between_the_balances(books, two_months):
    assert lines(books, "2026-04") == [
        ("ana", "opening_balance", None, None, 7_000_000),
        ("ana", "other_month", "2026-03", -100, 1_000_000),
        ("ana", "usage", "2026-04", 200, -2_000_000),
        ("ana", "closing_balance", None, None, 6_000_000),
        ("bo", "opening_balance", None, None, 0),
        ("bo", "other_month", "2026-03", 50, -500_000),
        ("bo", "usage", "2026-04", 700, -7_000_000),
        ("bo", "closing_balance", None, None, -7_500_000),
        (None, "opening_balance", None, None, 7_000_000),
        (None, "total", None, 150, -1_500_000),
        (None, "total", None, 700, -7_000_000),
        (None, "closing_balance", None, None, -1_500_000),
    ]
    assert books.balances() == {"ana": 6_000_000, "bo": -7_500_000}
    assert lines(books, "2026-04", "group month plan requests unpriced unmeasured", by="project")[
        :3
    ] == [
        ("", "2026-03", "api", 0, 0, -1),
        ("", "2026-04", "api", 1, 1, 0),
        ("", "2026-04", "subscription", 1, 0, 0),
    ]


def test_a_past_month_is_final_only_once_it_is_closed(books, two_months):
    def march():
        answer = books.get("/v1/statement", month="2026-03", basis="booked", by="team")
        return answer["lines"], answer["is_final"]

    assert march() == (two_months, False)
    books.post("/v1/statement/close", month="2026-03")
    books.archive("2026-05-01")
    first_team = [{"kind": "account", "id": "bo", "team": "green"}]
    books.post("/v1/directory", entries=first_team, since="2026-01-01")

    assert march() == (two_months, True)
    assert ("red", "topup", None, None, 10_000_000) in lines(books, "2026-03", by="team")
    assert lines(books, "2026-04", by="team", team="red") == [
        ("red", "opening_balance", None, None, 7_000_000),
        ("red", "other_month", "2026-03", -100, 1_000_000),
        ("red", "usage", "2026-04", 200, -2_000_000),
        ("red", "moved_balance", None, None, -6_000_000),
        ("red", "closing_balance", None, None, 0),
        (None, "opening_balance", None, None, 7_000_000),
        (None, "total", None, 100, -1_000_000),
        (None, "moved_balance", None, None, -6_000_000),
        (None, "closing_balance", None, None, 0),
    ]


def test_the_cents_add_up(books):
    rng = random.Random(1)
    amounts = [f"0.{rng.randrange(30_000):06}" for _ in range(40)] + ["0.004"] * 20
    books.send(
        *(
            call(str(n), at=f"2026-0{7 + n % 2}-01", account_id=f"u{n // 2}", billable_amount=a)
            for n, a in enumerate(amounts)
        )
    )

    *parts, total = [
        line for line in lines(books, "2026-08", "spend_cents spend_micros") if line[1]
    ]

    assert (sum(cents for cents, _ in parts), len(parts)) == (total[0], 60)
    assert abs(total[0] * 10_000 - books.amount()) <= 5_000
    assert all(abs(cents * 10_000 - micros) < 10_000 for cents, micros in parts)


def test_as_a_table_and_as_csv(books, two_months, cli):
    table = cli("statement", "--month", "2026-04", "--basis", "booked").out
    by_api = books.request("GET", "/v1/statement", month="2026-04", basis="booked", format="csv")

    assert ["for", "2026-03", "0", "-1.00", "+1.000000"] in [
        line.split() for line in table.splitlines()
    ]
    assert (
        cli("statement", "--month", "2026-04", "--basis", "booked", "--csv").out.encode()
        == by_api.content
    )
    last = list(csv.DictReader(io.StringIO(by_api.content.decode("utf-8-sig"))))[-1]
    assert pick(last, "group kind balance") == ("(all)", "closing_balance", "-1.500000")
    assert cli("statement", "--month", "2026-13").err.startswith("error: month: ")


def test_a_statement_only_reads(books, two_months, monkeypatch):
    books.now_ms = ms("2026-05-02")
    monkeypatch.setattr(type(books.db), "write", lambda *_, **__: pytest.fail("it wrote"))

    assert lines(books, "2026-04")[-1] == (None, "closing_balance", None, None, -1_500_000)


def test_a_statement_is_streamed_and_has_no_limit_on_accounts(books, monkeypatch):
    monkeypatch.setattr(planner, "GROUPS_MAX", 10)
    books.send(*(call(str(n), account_id=f"{n:03}", billable_amount="1") for n in range(600)))

    response = books.request("GET", "/v1/statement", month="2026-09", basis="booked")

    assert not response.headers.keys() & {"content-length", "content-disposition"}
    *own, _, _, closing = response.json()["lines"]
    assert [line["group"] for line in own[::2]] == [f"{n:03}" for n in range(600)]
    assert closing["balance_micros"] == -600_000_000
