import json

from tests.support.harness import call, control, ms, pick

TODAY = "2026-08-01T10:00:00Z"


def cut(event_id, micros, account="ana", at=TODAY, **fields):
    """A call that the proxy saw no usage of."""
    usual = {"source": "proxy", "hold_micros": micros, "account_id": account}
    return call(event_id, at, "canceled", **usual | fields)


def budget(books, name="b", **fields):
    usual = {"period": "month", "action": "block", "limit_micros": 1_000}
    books.put(f"/v1/budgets/{name}", **usual | fields)


def held(books):
    listed = books.all("/v1/budgets")
    return {pick(b, "id value"): b["held_micros"] for b in listed if b["held_micros"]}


def holds(caller):
    return [pick(hold, "id held_micros") for hold in caller.all("/v1/holds", limit=2)]


def test_a_hold_counts_under_each_budget_of_its_call_until_the_period_ends(books):
    books.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "team": "red"}])
    books.entry("t", "topup", 100, account_id="cy")
    books.send(
        cut("july", 1, at="2026-07-31T23:59:59Z"),
        cut("tagged", 2, tags={"customer": "x"}, virtual_key_id="k", request_id="r"),
        cut("bo's", 4, "bo", request_path="/v1/responses"),
        cut("prepaid", 8, "cy", at="2026-06-01T00:00:00Z"),
        cut("on a plan", 16, subscription=True),
        cut("no proxy's", 32, source="api"),
        cut("elsewhere", 64, org_id="other"),
    )
    assert holds(books) == []
    budget(books, "teams", each="team")
    budget(books, "tag", period="day", where={"tag.customer": ["x"]})
    books.put("/v1/budgets/cash", period="balance", action="block", where={"account": ["cy"]})

    assert held(books) == {
        ("teams", "red"): 2,
        ("teams", ""): 4,
        ("tag", None): 2,
        ("cash", "cy"): 8,
    }
    assert [b["left_micros"] for b in books.all("/v1/budgets")] == [92, 998, 996, 998]
    assert (books.amount(), books.balances()) == (0, {"cy": 100})
    everyones = [("prepaid", 8), ("bo's", 4), ("tagged", 2)]
    assert holds(books) == holds(books.as_("viewer")) == everyones
    assert holds(books.as_("viewer", team="red")) == [("tagged", 2)]
    assert holds(books.as_("viewer", team="blue")) == []
    assert books.as_("user", account_id="bo").all("/v1/holds")[0]["endpoint"] == "/v1/responses"
    assert books.as_("user", account_id="ana").all("/v1/holds") == [
        {"id": "tagged", "request_id": "r", "occurred_at": TODAY, "account_id": "ana"}
        | {"key": "k", "model": "m", "endpoint": "", "held_micros": 2}
    ]

    books.now_ms = ms("2026-09-01T00:00:00Z")

    assert (held(books), holds(books)) == ({("cash", "cy"): 8}, [("prepaid", 8)])


def test_a_hold_follows_its_call_and_ends_when_the_cost_is_known(books):
    budget(books, each="account")
    books.control(control("c", account_id="ana"))
    books.send(
        cut("measured", 100),
        cut("narrowed", 200),
        cut("witnessed", 400, response_id="resp_1"),
        cut("moved", 50, virtual_key_id="k"),
        cut("at once", 7),
        cut("at once", None, revision=1, output_tokens=1),
    )
    assert held(books) == {("b", "ana"): 750}

    books.send(
        cut("measured", None, revision=2, output_tokens=2),
        cut("measured", 100, revision=1),
        cut("narrowed", 20, revision=1),
        call("log", TODAY, source="codex", response_id="resp_1", output_tokens=4, account_id="ana"),
    )
    books.post(
        "/v1/keys/assign", key="k", account_id="bo", effective_from="2026-07-01", commit=True
    )

    assert holds(books) == [("moved", 50), ("narrowed", 20)]
    assert [pick(b, "value spent_micros held_micros") for b in books.all("/v1/budgets")] == [
        ("ana", 70, 20),
        ("bo", 0, 50),
    ]


def test_a_call_that_enters_the_totals_late_holds_in_its_own_period(books):
    budget(books)
    books.control(control("c", account_id="ana", credential_id="own"))
    doubtful = {"virtual_key_id": "k", "credential_id": "other"}
    books.send(cut("now", 1, **doubtful), cut("july", 20, at="2026-07-31T00:00:00Z", **doubtful))
    assert held(books) == {}

    for event_id in ("now", "july"):
        books.post("/v1/reviews/resolve", event_id=event_id, to="org")

    assert (held(books), holds(books)) == ({("b", None): 1}, [("now", 1)])


def test_undoing_an_import_gives_a_call_the_hold_that_it_has_without_it(books):
    budget(books)
    imported = {"import_id": "imp-0123456789ab"}
    books.send(cut("measured", 100), cut("narrowed", 200), cut("begun", 400, **imported))
    books.send(
        cut("measured", None, revision=1, output_tokens=1, **imported),
        cut("narrowed", 20, revision=1, **imported),
        cut("begun", 40, revision=1),
    )
    assert held(books) == {("b", None): 60}

    books.post(f"/v1/imports/{imported['import_id']}/undo", commit=True)

    assert dict(holds(books)) == {"measured": 100, "narrowed": 200, "begun": 40}


def test_an_admin_releases_a_hold_once_and_its_usage_is_still_booked(books, cli):
    budget(books, period="total")
    books.send(cut("a", 100), cut("b", 250_000), call("plain"))
    admin = books.as_("admin")

    admin.delete("/v1/holds/a")
    admin.delete("/v1/holds/a")
    books.send(cut("a", 90, revision=1))

    assert holds(books) == [("b", 250_000)]
    releases = [each for each in books.all("/v1/audit") if each["action"] == "hold.release"]
    assert [pick(each, "subject details") for each in releases] == [("a", {"held_micros": 100})]
    assert books.refusal("DELETE", "/v1/holds/plain")[0] == 404
    assert books.as_("admin", "other").refusal("DELETE", "/v1/holds/b")[0] == 404
    books.send(cut("a", None, revision=2, output_tokens=3))
    assert books.amount() == 30

    assert json.loads(cli("holds", "list", "--json").out)["items"] == books.all("/v1/holds")
    assert cli("holds", "list").out.split()[-1] == "0.250000"
    top, _, row = (line.split() for line in cli("budgets", "list").out.splitlines())
    assert (top[5:7], row[4:6]) == (["Spent", "Held"], ["0.000030", "0.250000"])
    ran = cli("holds", "release", "none", "b", "a")
    assert ran.out == "Released b.\nReleased a.\n"
    assert (ran.code, "no hold 'none'" in ran.err, held(books)) == (1, True, {})
