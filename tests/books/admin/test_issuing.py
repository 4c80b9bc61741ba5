import json

import msgspec
import pytest

from meterbook.books.admin.budgets import BudgetRequest, set_budget
from meterbook.core.budgets.policy import Policy
from meterbook.core.digests import secret_digest as digest
from meterbook.core.errors import BadInput
from meterbook.core.scope import SERVICE
from meterbook.core.times import now_ms
from tests.support.harness import Caller, call, control, pick


def test_a_key_is_shown_once_stored_hashed_and_listed_with_its_last_use(books):
    key = books.post("/v1/keys", account_id="ana", name="laptop", models=["gpt-*"], rpm=5)
    books.send(call("a", virtual_key_id=key["id"], credential_id="any", output_tokens=1))

    (listed,) = books.all("/v1/keys")

    assert key["token"].startswith("mb-")
    stored = [books.sql(f"SELECT * FROM {table}") for table in ("issued_keys", "audit_trail")]
    assert key["token"] not in str([stored, listed])
    assert pick(listed, "id account_id name state models rpm last_used_at") == (
        *(key["id"], "ana", "laptop", "active", ["gpt-*"], 5),
        "2026-03-01T10:00:00Z",
    )
    assert books.postings() == [("charge", "ana", 10)]


def test_a_key_is_rotated_under_its_id_expires_and_is_revoked(books):
    key = books.post("/v1/keys", account_id="ana", expires_at="2026-08-02")
    path = f"/v1/keys/{key['id']}"

    rotated = books.post(f"{path}/rotate")
    books.now_ms += 86_400_000
    expired = books.all("/v1/keys")[0]["state"]
    books.delete(path)

    assert (rotated["id"], rotated["token"] != key["token"]) == (key["id"], True)
    assert (expired, books.all("/v1/keys")[0]["state"]) == ("expired", "revoked")
    assert books.refusal("POST", f"{path}/rotate")[0] == 409
    assert books.as_("admin", "b").refusal("DELETE", path)[0] == 404
    assert [c["action"] for c in books.all("/v1/audit") if c["subject"] == key["id"]] == [
        "key.revoke",
        "key.rotate",
        "key.create",
    ]


def test_people_manage_their_own_keys_only_if_that_is_allowed(open_with):
    closed, books = open_with(), open_with(users_make_keys=True)
    theirs = books.post("/v1/keys", account_id="bo")
    ana = books.as_("user", account_id="ana")

    own = ana.post("/v1/keys", account_id="ana")

    assert [key["id"] for key in ana.all("/v1/keys")] == [own["id"]]
    assert ana.refusal("POST", "/v1/keys", {"account_id": "bo"})[0] == 403
    assert ana.refusal("DELETE", f"/v1/keys/{theirs['id']}")[0] == 403
    assert ana.refusal("POST", f"/v1/keys/{theirs['id']}/rotate")[0] == 403
    elsewhere = closed.as_("user", account_id="ana")
    assert elsewhere.refusal("POST", "/v1/keys", {"account_id": "ana"})[0] == 403
    ana.delete(f"/v1/keys/{own['id']}")


def test_a_staff_file_gives_each_person_one_key_however_often_it_is_loaded(books, cli, tmp_path):
    (file := tmp_path / "staff.csv").write_text("ID;Name;Team\nana;Ana;red\n\nbo;Bo;blue\n")

    first = json.loads(cli("keys", "create", "--staff", file, "--cap", "50", "--json").out)
    again = cli("keys", "create", "--staff", file)

    assert [key["account_id"] for key in first["items"]] == ["ana", "bo"]
    assert again.out == "Everyone in the file has a key already.\n"
    assert [b["limit_micros"] for b in books.all("/v1/budgets")] == [50_000_000] * 2


def test_offboarding_ends_keys_tokens_and_sign_ins(books, cli):
    books.now_ms = now_ms()  # the command goes by the real clock
    for account in ("ana", "ana", "bo"):
        books.post("/v1/keys", account_id=account)
    token = books.post("/v1/tokens", role="user", org_id="default", account_id="ana")["token"]
    books.client.post("/ui/session", json={"token": token}, headers={"X-Meterbook-Page": "1"})
    assert [s["account_id"] for s in books.all("/v1/sign-ins")] == ["ana"]

    ran = cli("offboard", "ana")

    assert ran.out == "Ended 2 keys, 1 token and 1 sign-in.\n"
    assert Caller(books.client, token).refusal("GET", "/v1/stats/overview")[0] == 401
    assert {(k["account_id"], k["state"]) for k in books.all("/v1/keys")} == {
        ("ana", "revoked"),
        ("bo", "active"),
    }
    assert books.all("/v1/sign-ins") == []


def test_the_audit_trail_names_who_changed_what(books):
    made = books.post("/v1/tokens", role="admin", org_id="default", label="ops")
    admin = Caller(books.client, made["token"])
    admin.entry("t", "topup", 5, account_id="ana")
    admin.put("/v1/budgets/b", period="day", action="alert", limit_micros=7)

    trail = books.all("/v1/audit")

    assert [change["action"] for change in trail] == [
        "budget.set",
        "ledger.topup",
        "token.create",
        "price.add",
    ]
    assert made["id"] in trail[0]["actor"]
    assert trail[0]["details"]["limit_micros"] == 7
    assert len(admin.all("/v1/audit")) == 3
    assert [change["org_id"] for change in books.as_("admin", "b").all("/v1/audit")] == ["b"]


def patch(caller, key, **changes):
    answer = caller.request("PATCH", f"/v1/keys/{key['id']}", changes)
    return answer.json() if answer.status_code == 200 else answer.status_code


def give(books, key, account, since="2026-08-01"):
    books.post("/v1/keys/assign", key=key, account_id=account, effective_from=since, commit=True)


def spend(books, key, account, tokens, at="2026-08-01T10:00:00Z"):
    fields = {"virtual_key_id": key["id"], "account_id": account, "output_tokens": tokens}
    books.send(call(f"e{tokens}", at, **fields))


def caps(caller):
    return [pick(b, "limit_micros spent_micros") for b in caller.all("/v1/budgets")]


def at_proxy(books, key):
    """The key's owner, its expiry and the terms that are set."""
    _, _, owner, expires_ms, terms = books.get("/v1/proxy/policy")["keys"][digest(key["token"])]
    return owner, expires_ms, {name: value for name, value in (terms or {}).items() if value}


def test_a_key_is_edited_field_by_field(books, cli):
    key = books.post("/v1/keys", account_id="ana", cap_micros=50, rpm=5, expires_at="2030-01-01")
    books.put(
        f"/v1/budgets/cap-{key['id']}",
        **books.all("/v1/budgets")[0]["budget"] | {"thresholds": [9]},
    )

    edited = patch(books, key, name="CI", models=["m"], cap_micros=70, rpm=None)

    fields = "name models rpm cap_micros expires_at"
    assert pick(edited, fields) == ("CI", ["m"], None, 70, "2030-01-01T00:00:00Z")
    assert books.all("/v1/budgets")[0]["budget"]["thresholds"] == [9]
    for bad in ({"cap_micros": -1}, {"expires_at": 0}, {"account_id": "bo"}, {"tags": {"A": "b"}}):
        assert patch(books, key, name="lost", **bad) == 400
    options = ("--clear", "cap", "--clear", "expires", "--failover", "a=b", "--json")
    by_command = json.loads(cli("keys", "edit", key["id"], *options).out)
    assert pick(by_command, fields) == ("CI", ["m"], None, None, None)
    assert at_proxy(books, key) == ("ana", None, {"models": ["m"], "failover": {"a": ["b"]}})
    assert caps(books) == []


def test_a_key_and_its_cap_are_made_together_or_not_at_all(books, cli, tmp_path, monkeypatch):
    (file := tmp_path / "staff.csv").write_text("id,team\nana,red\nbo,red\n")
    monkeypatch.setattr("meterbook.books.admin.budgets.BUDGETS_MAX", 1)

    for options in (("--cap", "-1"), ("--cap", "9999999999"), ("--expires", "1970-01-01")):
        assert cli("keys", "create", "--account", "ana", *options).code == 1
    assert "at most 1 budgets" in cli("keys", "create", "--staff", file, "--cap", "5").err

    assert [books.all(f"/v1/{what}") for what in ("keys", "budgets", "directory")] == [[], [], []]


def test_the_old_token_works_until_the_overlap_ends(books, monkeypatch):
    monkeypatch.setattr("meterbook.ops.proxies.policy.now_ms", books.clock)
    old = books.post("/v1/keys", account_id="ana")
    new = books.post(f"/v1/keys/{old['id']}/rotate", overlap="1h")
    during = books.get("/v1/proxy/policy")

    assert [at_proxy(books, key)[1] for key in (old, new)] == [books.now_ms + 3_600_000, None]
    books.now_ms += 3_600_000
    after = books.get("/v1/proxy/policy", unless=during["version"])
    assert list(after["keys"]) == [digest(new["token"])]
    assert books.refusal("POST", f"/v1/keys/{old['id']}/rotate", {"overlap": "soon"})[0] == 400
    books.delete(f"/v1/keys/{old['id']}")
    assert pick(books.get("/v1/proxy/policy"), "keys revoked") == ({}, [old["id"]])


def test_a_persons_own_keys_share_the_cap_and_terms_that_they_were_given(open_with):
    books = open_with(users_make_keys=True)
    books.price()
    ana = books.as_("user", account_id="ana")
    early = ana.post("/v1/keys", account_id="ana")
    given = books.post("/v1/keys", account_id="ana", cap_micros=900, models=["gpt-*"], rpm=9)
    own = ana.post("/v1/keys", account_id="ana", models=["gpt-5*"])
    for tokens, key in ((1, given), (2, early), (4, own)):
        spend(books, key, "ana", tokens)

    for wider in ({"models": ["*"]}, {"rpm": 10}, {"cap_micros": 901}, {"names_accounts": True}):
        assert ana.refusal("POST", "/v1/keys", {"account_id": "ana"} | wider)[0] == 403
        assert [patch(ana, key, **wider) for key in (given, own)] == [403, 403]
    assert [patch(ana, given, **{field: None}) for field in ("rpm", "cap_micros")] == [403, 403]
    assert pick(patch(ana, own, rpm=3), "rpm cap_micros shares_with") == (3, 900, given["id"])
    ana.delete(f"/v1/keys/{early['id']}")
    ana.delete(f"/v1/keys/{given['id']}")
    patch(books, given, cap_micros=800, rpm=2)
    late = ana.post("/v1/keys", account_id="ana")
    spend(books, late, "ana", 8)

    assert caps(ana) == [(800, 150)]
    assert at_proxy(books, own) == ("ana", None, {"models": ["gpt-5*"], "rpm": 2})
    assert at_proxy(books, late) == ("ana", None, {"models": ["gpt-*"], "rpm": 2})


def test_nobody_gets_past_their_cap_by_editing_revoking_or_making_a_key(open_with):
    books = open_with(users_make_keys=True)
    ana, bo = (books.as_("user", account_id=person) for person in ("ana", "bo"))

    def limits(caller):
        return [pick(b, "period limit_micros") for b in caller.all("/v1/budgets")]

    given = books.post("/v1/keys", account_id="ana", cap_micros=900)
    books.now_ms += 1
    mistake = books.post("/v1/keys", account_id="ana")
    books.delete(f"/v1/keys/{mistake['id']}")
    books.now_ms += 1
    ana.delete(f"/v1/keys/{given['id']}")
    ana.post("/v1/keys", account_id="ana")
    assert limits(ana) == [("month", 900)]

    key = books.post("/v1/keys", account_id="bo")
    for_good = {"period": "total", "action": "block", "where": {"key": [key["id"]]}}
    books.put(f"/v1/budgets/cap-{key['id']}", limit_micros=50, **for_good)
    assert [patch(bo, key, cap_micros=micros) for micros in (None, 10**9, 50)] == [403] * 3

    give(books, key["id"], "cy", since="2026-08-02")
    own = bo.post("/v1/keys", account_id="bo")
    books.now_ms += 2 * 86_400_000
    assert [b["id"] for b in bo.all("/v1/budgets")] == [f"cap-{own['id']}"]
    assert limits(bo) == limits(books.as_("user", account_id="cy")) == [("total", 50)]


@pytest.mark.parametrize("by_control_event", [False, True])
def test_all_follows_the_owner_when_a_key_is_assigned(open_with, by_control_event):
    books = open_with(users_make_keys=True)
    books.price()
    teams = {"ana": "red", "bo": "blue"}
    entries = [{"kind": "account", "id": id_, "team": team} for id_, team in teams.items()]
    books.post("/v1/directory", entries=entries)
    key = books.post("/v1/keys", account_id="ana", cap_micros=900, rpm=9)
    ana, bo = (books.as_("user", account_id=person) for person in teams)
    red, blue = (books.as_("viewer", team=team) for team in teams.values())
    narrow, own = (
        books.as_("user", account_id="ana", key=key["id"]),
        ana.post("/v1/keys", account_id="ana"),
    )

    if by_control_event:
        books.control(control("c", key["id"], account_id="bo"))
    else:
        give(books, key["id"], "bo")
    spend(books, key, "bo", 1)
    spend(books, own, "ana", 2)

    for caller, its, micros in ((ana, own, 20), (red, own, 20), (bo, key, 10), (blue, key, 10)):
        assert [each["id"] for each in caller.all("/v1/keys")] == [its["id"]]
        assert caps(caller) == [(900, micros)]
    assert (caps(narrow), narrow.all("/v1/keys")) == ([], [])
    assert [at_proxy(books, k) for k in (key, own)] == [
        (p, None, {"rpm": 9}) for p in ("bo", "ana")
    ]
    for_ana = {"role": "user", "account_id": "ana", "key": key["id"]}
    assert books.refusal("POST", "/v1/tokens", for_ana) == (400, "key: belongs to another account")
    assert ana.refusal("POST", f"/v1/keys/{key['id']}/rotate")[0] == 403
    assert bo.post(f"/v1/keys/{key['id']}/rotate")["account_id"] == "bo"
    books.post("/v1/accounts/offboard", account_id="bo")
    assert books.get("/v1/proxy/policy")["revoked"] == [key["id"]]


def test_a_key_that_names_accounts_bills_them_whatever_becomes_of_it(books):
    key = books.post("/v1/keys", account_id="app", names_accounts=True)
    spend(books, key, "acme", 1)
    spend(books, key, "app", 2)
    give(books, key["id"], "bo")
    spend(books, key, "globex", 4)
    assert books.get("/v1/proxy/policy")["people"]["default"]["controls"] == {}

    patch(books, key, names_accounts=False)
    spend(books, key, "acme", 8)

    assert books.balances() == {"acme": -90, "app": 0, "bo": -20, "globex": -40}
    assert at_proxy(books, key) == ("bo", None, {})


def test_no_stored_budget_or_price_keeps_keys_from_a_proxy(books):
    key = books.post("/v1/keys", account_id="ana", cap_micros=5)
    books.sql("UPDATE budgets SET budget_json = 'torn'")
    books.sql("UPDATE prices SET price_json = '{}'")
    stored = {"lost": "[", "odd": '{"action":"block","period":"era","where":{"project":["p"]}}'}
    for name, as_json in stored.items():
        books.sql("INSERT INTO budgets VALUES ('default', :name, :json)", name=name, json=as_json)

    policy = msgspec.convert(books.get("/v1/proxy/policy"), Policy)

    assert (list(policy.keys), policy.prices) == ([digest(key["token"])], [])
    assert {
        name: (b.limit_micros, b.where) for name, b in policy.orgs["default"].budgets.items()
    } == {
        f"cap-{key['id']}": (0, {"key": [key["id"]]}),
        "odd": (0, {"project": ["p"]}),
    }
    assert ["cannot be read" in b["problem"] for b in books.all("/v1/budgets")] == [True] * 3
    with pytest.raises(BadInput, match="limit_micros"):
        set_budget(
            books.db, SERVICE, "b", BudgetRequest(period="day", action="block", limit_micros=-1)
        )
