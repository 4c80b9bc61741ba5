"""Teams by date, fixed costs, and statements for one party."""

import csv
import io
import json
import re
import shlex
from urllib.parse import unquote

import msgspec
import pytest

from meterbook.core.budgets.budget import Matcher
from meterbook.core.budgets.policy import OrgPolicy
from meterbook.core.calendar import calendar_for
from meterbook.ops.proxies.policy import blocking_policies
from tests.support.harness import call, ms, pick
from tests.support.manual import ROOT

MARCH = {"start": "2026-03-01", "end": "2026-04-01"}


def join(books, since="2026-01-01", **teams):
    entries = [{"kind": "account", "id": id_, "team": team} for id_, team in teams.items()]
    books.post("/v1/directory", entries=entries, since=since)


def spends(account, amount, at="2026-03-01T10:00:00Z", **more):
    return call(f"{account} {at} {more}", at, account_id=account, billable_amount=amount, **more)


def charged(caller, month="2026-03", names="group kind spend_micros", **params):
    lines = caller.get("/v1/statement", month=month, **params)["lines"]
    return [pick(line, names) for line in lines if line["spend_micros"] is not None]


def fixed(books, cost_id, amount_micros, **fields):
    fields = {"from_month": "2026-03"} | fields
    books.put(f"/v1/fixed-costs/{cost_id}", amount_micros=amount_micros, **fields)


def test_the_manuals_teams_add_up_to_all_that_the_company_paid(books, cli):
    early, late = "2026-11-15T23:59:59Z", "2026-11-16T00:00:00Z"
    books.now_ms = ms("2026-12-01")
    books.send(
        spends("ana", "60", early),
        spends("ana", "15", late),
        spends("bob", "25", early),
        spends("bob", "75", late, subscription=True, input_tokens=9_000),
        spends("ana", "0", early, model="llama", input_tokens=1_500, output_tokens=500),
        spends("ana", "0", late, model="llama", input_tokens=1_000),
    )
    page = (ROOT / "docs" / "chargeback.md").read_text(encoding="utf-8")
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).splitlines()

    *_, table, sheet, seats = [cli(*shlex.split(line)[1:]).out for line in commands]

    assert charged(books, "2026-11", "group plan fixed_cost spend_cents", by="team") == [
        ("research", "api", None, 60_00),
        ("research", "api", "gpu-server", 600_00),
        ("support", "api", None, 40_00),
        ("support", "api", "coding-plan", 30_00),
        ("support", "api", "gpu-server", 300_00),
        ("support", "subscription", None, 75_00),
        (None, "api", None, 1_030_00),
        (None, "subscription", None, 75_00),
    ]
    assert table.startswith("Example Ltd, 2026-11")
    assert ("1,030.00" in table, "alance" in table) == (True, False)
    rows = csv.DictReader(io.StringIO(sheet.lstrip("\ufeff")))
    assert [pick(r, "issuer group kind output_tokens spend") for r in rows if r["spend"]] == [
        ("Example Ltd", "llama", "usage", "500", "0.000000"),
        ("Example Ltd", "llama", "fixed", "", "600.000000"),
        ("Example Ltd", "m", "usage", "0", "60.000000"),
        ("Example Ltd", "(all)", "total", "500", "660.000000"),
    ]
    assert re.search(r"coding-plan +bob .* 30\.00+ +1 +75\.00", seats)
    assert (books.amount(), books.balances()["ana"]) == (175_000_000, -75_000_000)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql", "clickhouse"])
def test_a_move_takes_only_later_calls_with_it(books):
    moved, who = "2026-03-31T10:07:30.500Z", "o'ne"
    books.now_ms = ms("2026-03-31T20:00Z")
    join(books, **{who: "red"})
    books.put("/v1/budgets/teams", period="month", action="block", each="team", limit_micros=10**7)
    books.send(spends(who, "5"), spends(who, "2", "2026-03-31T10:07:30.499Z"))
    books.send(spends(who, "1", moved))
    join(books, moved, **{who: "blue"})
    red, blue = (books.as_("viewer", team=team) for team in ("red", "blue"))

    for is_archived in (False, True):
        rows = books.get("/v1/stats/analysis", by="team", **MARCH)["rows"]
        budgets = books.all("/v1/budgets")
        for found in (
            [pick(row, "team amount_micros") for row in rows],
            [pick(budget, "value spent_micros") for budget in budgets],
            charged(books, names="group spend_micros", by="team")[:2],
            [("red", red.amount()), ("blue", blue.amount(account=who))],
        ):
            assert dict(found) == {"red": 7_000_000, "blue": 1_000_000}, is_archived
        assert [len(each) for each in (red.requests(), blue.requests(), blue.entries())] == [
            2,
            1,
            1,
        ]
        assert blue.request("GET", "/v1/exports/executions", **MARCH).text.count("\n") == 2
        assert charged(blue, account=who)[-1] == (None, "total", 1_000_000)
        books.archive("2026-04-01")
    with books.db.read() as tx:
        sent = msgspec.json.encode(blocking_policies(tx, None)["default"])
    policy = msgspec.json.decode(sent, type=OrgPolicy)
    at_the_proxy = Matcher(policy.budgets, policy.all_teams, calendar_for("UTC"))
    pools = [at_the_proxy.pools((who, "api"), ms(moved) + step) for step in (-1, 0)]
    assert [pool.value for (pool,) in pools] == ["red", "blue"]
    first = red.requests()[-1]["executions"][0]["event_id"]
    assert blue.refusal("GET", "/ui/explanation", event_id=first)[0] == 403
    moves = [entry for entry in books.all("/v1/audit") if entry["action"] == "account.move"]
    assert [pick(entry["details"], "from to") for entry in moves] == [("red", "blue")]


def test_a_partys_own_statement_is_its_line_on_the_orgs(books):
    people = {"ana": "red", "bob": "blue", "cy": "研究"}
    join(books, **people)
    for who in people:
        for model in ("m", "n"):
            books.send(spends(who, "0.0525", model=model, input_tokens=1, tags={"customer": who}))
    fixed(books, "gpu", 1_000_000, split_by="tokens")
    books.post("/v1/directory", entries=[{"kind": "org", "id": "default", "name": "Example"}])

    for kind in ("account", "team", "tag.customer"):
        *lines, total = charged(books, names="group spend_micros spend_cents", by=kind)
        assert total == (None, 1_315_000, 132)
        for party in {line[0] for line in lines}:
            names = "spend_micros spend_cents"
            *own, own_total = charged(books, names=names, by="model", **{kind: party})
            on_the_orgs = [line[1:] for line in lines if line[0] == party]
            for parts in (own, on_the_orgs):
                assert tuple(map(sum, zip(*parts, strict=True))) == own_total

    ana = books.as_("user", account_id="ana")
    file = ana.request("GET", "/v1/statement", month="2026-03", by="model", format="jsonl")
    *_, total, _ = map(json.loads, file.text.splitlines())
    # Users see money only, unless `users_see_tokens` is on.
    assert pick(total, "issuer party spend_micros pending") == ("Example", "ana", 438_334, 0)
    assert not total.keys() & {"input_tokens", "unpriced"}
    for asked in ({"account": "bob"}, {"team": "red"}, {"by": "team"}):
        assert ana.refusal("GET", "/v1/statement", month="2026-03", **asked)[0] == 403
    file = books.request("GET", "/v1/statement", month="2026-03", team="研究", format="csv")
    assert unquote(file.headers["content-disposition"]).endswith("2026-03-研究-by-use.csv")


def test_closing_fixes_the_fixed_costs_and_erasure_changes_no_total(books):
    ana = "ana@example.com"
    join(books, **{ana: "red", "bob": "blue"})
    books.send(spends(ana, "1", project="hers"), spends("bob", "3"))
    books.send(spends("bob", "9", subscription=True))
    fixed(books, f"seat of {ana}", 20, account_id=ana)
    fixed(books, "fee", 100, split_by="spend", to_month="2026-03")
    fixed(books, "own", 7, split_by="spend", where={"project": ["hers"], "account": [ana]})
    fixed(books, "idle", 5, split_by="tokens", where={"team": ["blue"], "model": ["none"]})
    books.post("/v1/statement/close", month="2026-03")
    books.delete("/v1/fixed-costs/idle")
    fixed(books, f"seat of {ana}", 30, account_id=ana)
    assert books.get("/v1/fixed-costs/fee")["to_month"] == "2026-03"

    for is_erased in (False, True):
        shares = [
            sorted((team, n) for team, kind, n in charged(books, m, by="team") if kind == "fixed")
            for m in ("2026-02", "2026-03", "2026-04")
        ]
        assert shares == [
            [],
            [("", 5), ("blue", 75), ("red", 7), ("red", 20), ("red", 25)],
            [("", 7), ("red", 30)],
        ]
        assert (ana in books.stored_text()) != is_erased
        if not is_erased:
            books.post("/v1/accounts/erase", account_id=ana, commit=True)


def test_a_fixed_cost_that_makes_no_sense_is_refused(books):
    for cause, fields in {
        "account_id, split_by": {},
        "account_id, split_by: give one": {"account_id": "ana", "split_by": "spend"},
        "where: is for a shared cost": {"account_id": "ana", "where": {"model": ["m"]}},
        "where: 'colour' is not": {"split_by": "spend", "where": {"colour": ["red"]}},
        "to_month: is before": {"account_id": "ana", "to_month": "2026-02"},
    }.items():
        body = {"amount_micros": 1, "from_month": "2026-03"} | fields
        status, message = books.refusal("PUT", "/v1/fixed-costs/x", body)
        assert (status, message[: len(cause)]) == (400, cause)
    assert books.refusal("DELETE", "/v1/fixed-costs/x")[0] == 404


def test_a_file_of_settings_sets_and_prunes_fixed_costs(books):
    fixed(books, "old", 1, split_by="spend")
    seat = {"id": "seat", "amount_micros": 5, "from_month": "2026-03", "account_id": "ana"}

    for changes in (2, 0):
        applied = books.post("/v1/apply", fixed_costs=[seat], commit=True, prune=True)
        assert len(applied["differences"]) == changes
    assert charged(books) == [("ana", "fixed", 5), (None, "total", 5)]
    books.post("/v1/accounts/erase", account_id="ana", commit=True)
    assert ('"ana"' in books.stored_text(), charged(books)[-1]) == (False, (None, "total", 5))


def test_rankings_sessions_and_an_exported_breakdown_tell_subscriptions_apart(books):
    def used(who, tokens, **more):
        at, own = "2026-07-30T10:00Z", {"account_id": who, "session_id": who}
        return call(f"{who}{tokens}", at, output_tokens=tokens, **own, **more)

    books.send(used("ana", 100), used("ana", 20, subscription=True), used("bo", 3))
    asked = {"by": "account", "plans": "apart"}
    exported = books.request("GET", "/v1/exports/breakdown", format="jsonl", **asked).text

    for rows in (
        books.get("/v1/stats/rankings", **asked)["rows"],
        books.get("/ui/sessions")["rows"],
        map(json.loads, exported.splitlines()),
    ):
        found = [pick(row, "amount_micros subscription_micros") for row in rows]
        assert found == [(1_200, 200), (30, 0)]


def test_a_new_fixed_cost_that_no_open_month_would_have_is_refused(books):
    books.send(call("a", account_id="ana", output_tokens=1))
    seat = {"amount_micros": 5, "from_month": "2026-03", "account_id": "ana"}
    books.put("/v1/fixed-costs/old", **seat)
    books.post("/v1/statement/close", month="2026-03")
    seat["to_month"] = "2026-03"

    assert books.put("/v1/fixed-costs/old", **seat)["to_month"] == "2026-03"
    assert books.refusal("PUT", "/v1/fixed-costs/new", seat) == (
        409,
        "to_month: 2026-03 is closed, so nobody would be charged this cost",
    )
