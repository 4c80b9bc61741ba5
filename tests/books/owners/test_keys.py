from tests.support.harness import call, control


def test_every_kind_of_key_has_one_owner(books):
    def used(key, *accounts, **fields):
        return [
            call(f"{key}{n}", f"2026-03-0{n}", virtual_key_id=key, account_id=account, **fields)
            for n, account in enumerate(accounts, 1)
        ]

    in_file = {"source_id": "proxy@one", "virtual_key_hash": "0" * 64}
    issued, handed_on = (books.post("/v1/keys", account_id="ana")["id"] for _ in range(2))
    books.post(
        "/v1/keys/assign", key=handed_on, account_id="bo", effective_from="2026-07-01", commit=True
    )
    books.delete(f"/v1/keys/{handed_on}")
    books.control(control("c", "managed", account_id="bo"))
    books.send(
        *used("plain", "ana"),
        *used("gateway's", "ana", "bo"),
        *used("rewritten", "ana", "bo", **in_file),
        *used("backend", "ana", "bo", "ana", **in_file),
    )
    keys = [issued, handed_on, "managed", "plain", "rewritten", "gateway's", "backend", "unknown"]
    limit = {"period": "total", "action": "alert", "limit_micros": 1}
    for org in ("default", "other"):
        for n, key in enumerate(keys):
            books.put(f"/v1/budgets/{n}", org_id=org, where={"key": [key]}, **limit)
    books.now_ms += 86_400_000

    def owned_by(account, org="default"):
        """A person is shown the budgets of the keys that they own, and that are not revoked."""
        shown = books.as_("user", org, account_id=account).all("/v1/budgets")
        return {keys[int(budget["id"])] for budget in shown}

    assert (owned_by("ana"), owned_by("bo")) == ({issued, "plain"}, {"managed", "rewritten"})
    assert owned_by("ana", "other") == owned_by("bo", "other") == set()
    owners = {key["id"]: key["account_id"] for key in books.all("/v1/keys")}
    assert owners == {issued: "ana", handed_on: "bo"}
