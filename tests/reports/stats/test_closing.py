"""Statements by occurrence."""

import json

from meterbook.core.calendar import calendar_for
from meterbook.ops.upgrading.closed_teams import keep_closed_teams
from tests.support.harness import call, ms, pick


def statement(books, month, **params):
    return books.get("/v1/statement", month=month, **params)


def spend(answer):
    lines = [line for line in answer["lines"] if line["kind"] in ("usage", "other_month")]
    return [pick(line, "group kind month spend_micros") for line in lines]


def put_in(books, team, **more):
    books.post(
        "/v1/directory",
        entries=[{"kind": "account", "id": "ana", "team": team, "name": team}],
        **more,
    )


def test_a_closed_statement_never_changes_and_what_comes_late_is_on_the_next(books):
    put_in(books, "old")
    books.send(call("a", "2026-03-31T23:00:00Z", account_id="ana", output_tokens=100))
    put_in(books, "new")
    assert (
        spend(statement(books, "2026-03", by="team")),
        statement(books, "2026-03")["is_final"],
    ) == ([("old", "usage", "2026-03", 1_000)], False)

    books.post("/v1/statement/close", month="2026-03")
    closed = [
        statement(books, month, by=by)
        for month in ("2026-02", "2026-03")
        for by in ("team", "account")
    ]
    books.send(call("b", "2026-02-01T10:00:00Z", account_id="ana", output_tokens=1))
    books.entry("r", "refund", 300, event_id="a")
    put_in(books, "newest", since="2026-01-01")
    books.rebuild(zone=calendar_for("Asia/Tokyo"))
    books.archive("2026-04-01")

    assert [
        statement(books, month, by=by)
        for month in ("2026-02", "2026-03")
        for by in ("team", "account")
    ] == closed
    assert all(each["is_final"] for each in closed)
    assert spend(statement(books, "2026-04", by="team")) == [
        ("old", "other_month", "2026-02", 10),
        ("old", "other_month", "2026-03", -300),
    ]
    assert spend(statement(books, "2026-05")) == []


def test_a_closed_month_never_changes_by_booking_time_either(books):
    def booked(month):
        return statement(books, month, basis="booked", by="team")

    books.now_ms = ms("2026-03-31T20:00Z")
    put_in(books, "old")
    books.send(call("a", "2026-02-10T10:00:00Z", account_id="ana", output_tokens=100))
    books.now_ms = ms("2026-04-02")
    books.post("/v1/statement/close", month="2026-03")
    closed = booked("2026-03")

    books.entry("r", "refund", 300, event_id="a")
    put_in(books, "new", since="2026-01-01")
    books.rebuild(zone=calendar_for("Asia/Tokyo"))  # where the call was booked in April

    assert booked("2026-03") == closed
    assert (spend(closed), closed["is_final"]) == ([("old", "other_month", "2026-02", 1_000)], True)
    april = booked("2026-04")
    assert spend(april) == [("old", "other_month", "2026-02", -300)]
    assert [line["balance_micros"] for line in april["lines"][-3:]] == [-1_000, 300, -700]


def test_only_a_month_that_has_ended_closes_and_only_once(books):
    assert books.refusal("POST", "/v1/statement/close", {"month": "2026-08"})[0] == 409
    assert [
        books.post("/v1/statement/close", month=m)["changed"]
        for m in ("2026-07", "2026-07", "2026-01")
    ] == [True, False, False]


def test_one_partys_statement_holds_nothing_of_anyone_elses(books):
    put_in(books, "research")
    books.send(
        call("a", account_id="ana", output_tokens=1),
        call("b", account_id="OTHER", project="OTHER", output_tokens=77_777),
    )
    books.entry("t", "topup", 77_777, account_id="OTHER")

    for party in ({"account": "ana"}, {"team": "research"}):
        for by in ("account", "team", "project"):
            for month, basis in (
                ("2026-03", "occurred"),
                ("2026-08", "occurred"),
                ("2026-08", "booked"),
            ):
                answer = books.get("/v1/statement", month=month, basis=basis, by=by, **party)
                assert not any(word in json.dumps(answer) for word in ("OTHER", "777"))
            assert statement(books, "2026-03", by=by, **party)["lines"][-1]["balance_micros"] == -10


def test_months_that_the_last_release_closed_keep_its_teams(books):
    def on(day, *calls, **teams):
        books.now_ms = ms(f"2026-{day}T12:00Z")
        for who, team in teams.items():
            books.post("/v1/directory", entries=[{"kind": "account", "id": who, "team": team}])
        for who, at, tokens in calls:
            books.send(call(who + at, f"2026-{at}T10:00Z", account_id=who, output_tokens=tokens))

    on("02-01", ana="red", cy="")
    on("03-01")
    books.post("/v1/statement/close", month="2026-02")
    on("03-10", ("ana", "02-05", 1), ("bo", "02-05", 10), ("cy", "03-05", 100), ana="blue", bo="x")
    on("04-02", cy="y")
    books.post("/v1/statement/close", month="2026-03")
    books.sql("UPDATE closings SET hides_moves = 1")
    with books.db.write() as tx:
        keep_closed_teams(tx)

    assert spend(statement(books, "2026-03", by="team")) == [
        ("", "other_month", "2026-02", 100),
        ("red", "other_month", "2026-02", 10),
        ("y", "usage", "2026-03", 1_000),
    ]
    assert spend(statement(books, "2026-03", by="team", basis="booked")) == [
        ("", "usage", "2026-03", 1_000),
        ("blue", "other_month", "2026-02", 10),
        ("x", "other_month", "2026-02", 100),
    ]
