import json

from tests.support.harness import Caller, call, pick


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
