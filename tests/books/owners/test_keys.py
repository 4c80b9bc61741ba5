from meterbook.books.owners.keys import keys_of, owners_of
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
    owners = {issued: "ana", handed_on: "bo", "managed": "bo", "plain": "ana", "rewritten": "bo"}
    tomorrow_ms = books.now_ms + 86_400_000

    with books.db.read() as tx:
        asked = [*owners, "gateway's", "backend", "unknown"]
        assert owners_of(tx, "default", asked, tomorrow_ms) == owners
        assert keys_of(tx, "default", ["ana"], tomorrow_ms) == {issued, "plain"}
        assert owners_of(tx, "other", asked, tomorrow_ms) == {}
