import json

import pytest

from tests.support.harness import call, ms, pick

ANA = {"account_id": "ana"}


def budget(books, name="b", **fields):
    usual = {"period": "month", "action": "block", "limit_micros": 1_000}
    books.put(f"/v1/budgets/{name}", **usual | fields)


def test_spend_is_the_books_own_by_occurrence_in_the_books_zone(open_with):
    books = open_with(timezone="Asia/Tokyo")
    books.price()
    books.now_ms = ms("2026-08-05T00:00:00Z")  # a Wednesday
    books.send(
        call("july", at="2026-07-31T14:59:59.999Z", output_tokens=1),
        call("saturday", at="2026-07-31T15:00:00Z", output_tokens=2),
        call("monday", at="2026-08-02T15:00:00Z", output_tokens=4),
        call("today", at="2026-08-04T15:00:00Z", output_tokens=8),
        call("on a plan", at="2026-08-04T15:00:00Z", output_tokens=16, subscription=True),
    )
    books.entry("r", "refund", 5, event_id="today")
    for period in ("day", "week", "month", "total"):
        budget(books, period, period=period)
    budget(books, "plan", where={"plan": ["subscription"]})

    assert {b["id"]: pick(b, "spent_micros resets_at") for b in books.all("/v1/budgets")} == {
        "day": (75, "2026-08-06T00:00:00+09:00"),
        "week": (115, "2026-08-10T00:00:00+09:00"),
        "month": (135, "2026-09-01T00:00:00+09:00"),
        "total": (145, None),
        "plan": (160, "2026-09-01T00:00:00+09:00"),
    }


def test_each_value_has_the_default_or_its_override_and_a_user_sees_their_own(books, cli):
    books.now_ms = ms("2026-08-11T00:00:00Z")
    books.send(
        call("a", at="2026-08-02T00:00:00Z", output_tokens=50, tags={"customer": "x"}, **ANA),
        call("b", at="2026-08-02T00:00:00Z", output_tokens=1, account_id="bo"),
    )
    budget(books, each="account", overrides={"cy": 7})
    budget(books, "tagged", where={"tag.customer": ["x"]})

    listed = books.all("/v1/budgets", limit=2)

    # Half went in ten days, so the rest lasts ten more.
    assert [pick(b, "id value limit_micros left_micros runs_out_at") for b in listed] == [
        ("b", "ana", 1_000, 500, "2026-08-21T00:00:00Z"),
        ("b", "bo", 1_000, 990, None),
        ("b", "cy", 7, 7, None),
        ("tagged", None, 1_000, 500, "2026-08-21T00:00:00Z"),
    ]
    own = books.as_("user", **ANA).all("/v1/budgets")
    assert [pick(b, "id value spent_micros budget") for b in own] == [("b", "ana", 500, None)]
    (line,) = cli("budgets", "list", "--json").out.splitlines()
    assert json.loads(line)["items"][0]["id"] == "b"


def test_a_balance_shows_what_is_left(books):
    books.entry("t", "topup", 100, **ANA)
    books.send(call("a", output_tokens=3, **ANA))
    books.put("/v1/budgets/prepaid", period="balance", action="block")

    assert [pick(b, "value limit_micros left_micros") for b in books.all("/v1/budgets")] == [
        ("ana", None, 70)
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"where": {"model": ["m"]}}, "use alias"),
        ({"each": "outcome"}, "cannot know"),
        ({"where": {"colour": ["red"]}}, "is not a dimension"),
        ({"overrides": {"ana": 1}}, "need `each`"),
        ({"limit_micros": None}, "limit_micros: is required"),
        ({"limit_micros": -1}, "limit_micros"),
        ({"channels": ["none"]}, "no channel"),
        ({"period": "balance"}, "a balance has no limit"),
    ],
)
@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_budget_that_could_not_be_kept_is_refused(books, fields, cause):
    body = {"period": "month", "action": "block", "limit_micros": 1} | fields

    status, message = books.refusal("PUT", "/v1/budgets/b", body)

    assert (status, cause in message) == (400, True), message


def test_a_person_is_told_which_spent_budgets_stop_them_and_none_of_their_figures(books):
    people = [{"kind": "account", "id": name, "team": "red"} for name in ("ana", "bo")]
    books.post("/v1/directory", entries=people)
    books.send(
        call("a", "2026-08-01", output_tokens=1, project="p", **ANA),
        call("b", "2026-08-01", output_tokens=100, project="q", account_id="bo"),
    )
    ana, outsider = books.as_("user", **ANA), books.as_("user", account_id="cy")
    budget(books, "people", each="account")
    budget(books, "projects", each="project")
    budget(books, "warning", action="alert")
    assert ana.get("/ui/refusals") == []

    budget(books, "project", period="total", limit_micros=10, where={"project": ["p"]})
    budget(books, "team", period="day", where={"team": ["red"]})
    budget(books, "prepaid", period="balance", limit_micros=None, where={"team": ["red"]})

    assert ana.get("/ui/refusals") == [
        {"whose": "balance", "stops_all": True, "until": None},
        {"whose": "team", "stops_all": True, "until": "2026-08-02T00:00:00Z"},
        {"whose": "org", "stops_all": False, "until": None},
    ]
    assert [each["whose"] for each in outsider.get("/ui/refusals")] == ["org"]
    for team, causes in ("red", ["team", "org"]), ("blue", ["org"]):
        told = books.as_("viewer", team=team).get("/ui/refusals")
        assert [each["whose"] for each in told] == causes
