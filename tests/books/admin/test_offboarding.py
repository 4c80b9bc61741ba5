from msgspec import convert

from meterbook.core.budgets.policy import People
from meterbook.core.digests import secret_digest
from tests.support.harness import Caller, call, ms, pick

PAGE = {"X-Meterbook-Page": "1"}


def works(caller):
    return caller.request("GET", "/ui/viewer").status_code != 401


def test_offboarding_covers_all_that_a_person_has_or_made_until_they_are_restored(
    open_with, cli, tmp_path
):
    books, provider_key = open_with(key_sign_in=True), secret_digest("sk-her-own")
    books.send(call("e", virtual_key_id=provider_key, account_id=provider_key))
    assignment = {"key": provider_key, "effective_from": "2026-01-01", "commit": True}
    books.post("/v1/keys/assign", account_id="ana", **assignment)
    admin, others = books.as_("admin", account_id="ana"), books.as_("admin", account_id="bo")
    unnamed, sender = admin.as_("admin"), admin.as_("ingest", label="CI")
    hers = [admin, unnamed, unnamed.as_("viewer"), admin.as_("user", account_id="bo")]
    hers += [books.as_("service", account_id="ana"), others.as_("viewer", account_id="ana")]

    def sign_in():
        return books.client.post("/ui/session", json={"token": "sk-her-own"}, headers=PAGE)

    assert sign_in().status_code == 204
    ended = books.post("/v1/accounts/offboard", account_id="ana")

    assert pick(ended, "keys tokens sign_ins other_keys") == (0, 6, 1, [provider_key])
    assert [pick(t, "label made_by") for t in ended["tokens_to_rotate"]] == [("CI", "ana")]
    assert [works(caller) for caller in (*hers, others, sender)] == [False] * 6 + [True] * 2
    assert sign_in().status_code == 401
    people = convert(books.get("/v1/proxy/policy")["people"]["default"], People)
    owners = [people.owner_of(provider_key, "", ms("2026-01-01") + step) for step in (-1, 0)]
    assert (owners, people.offboarded) == (["", "ana"], {"ana"})
    for path, more in (("/v1/keys", {}), ("/v1/tokens", {"role": "viewer"})):
        assert books.refusal("POST", path, {"account_id": "ana"} | more)[0] == 409
    assert "offboarded" in cli("tokens", "link", "--role", "user", "--account", "ana").err
    (file := tmp_path / "staff.csv").write_text("id,deleted\nana,false\nbo,false\n")
    assert cli("keys", "create", "--staff", file).err == "Skipped ana, who is offboarded.\n"
    assert [key["account_id"] for key in books.all("/v1/keys")] == ["bo"]

    cli("directory", "set", "account", "ana", "--restored")

    assert books.all("/v1/audit")[0]["action"] == "account.restore"
    assert (sign_in().status_code, works(admin)) == (204, False)
    assert works(books.as_("user", account_id="ana"))


def test_the_state_is_checked_at_each_use(books):
    token = books.post("/v1/tokens", role="viewer", account_id="ana")["token"]
    books.client.post("/ui/session", json={"token": token}, headers=PAGE)

    for deleted in (True, False):
        books.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "deleted": deleted}])
        is_signed_in = books.client.get("/ui/viewer", headers=PAGE).status_code == 200
        assert (works(Caller(books.client, token)), is_signed_in) == (not deleted, not deleted)


def test_a_name_in_the_wrong_case_never_passes_for_done(books, cli):
    books.post("/v1/keys", account_id="mixed@example.com")
    attempts = [cli("offboard", "Mixed@example.com")]
    assert books.refusal("POST", "/v1/accounts/offboard", {"account_id": "nobody"})[0] == 400
    books.post("/v1/directory", entries=[{"kind": "account", "id": "Mixed@example.com"}])
    attempts.append(cli("offboard", "Mixed@example.com"))

    assert [(ran.code, "'mixed@example.com'" in ran.err) for ran in attempts] == [(1, True)] * 2
    assert books.get("/v1/proxy/policy")["people"]["default"]["offboarded"] == []
