import json
from hashlib import sha256

from tests.support.harness import call, control, ms, pick

KEY = sha256(b"sk-the-clear-key").hexdigest()
PAGE = {"X-Meterbook-Page": "1"}


def used(event_id, day, tokens, key=KEY, **fields):
    fields = {"virtual_key_id": key, "account_id": key, "output_tokens": tokens} | fields
    return call(event_id, f"2026-03-{day:02}T10:00:00Z", **fields)


def assign(books, account, day, key=KEY, **fields):
    fields = {"commit": True, "effective_from": f"2026-03-{day:02}"} | fields
    return books.post("/v1/keys/assign", key=key, account_id=account, **fields)


def test_past_spend_moves_by_previewed_corrections_and_later_calls_follow(books):
    books.send(used("before", 1, 1), used("after", 10, 20), used("other", 10, 300, "k2"))
    books.entry("r", "refund", 50, event_id="after")
    moved = [{"from_account_id": KEY, "executions": 1, "amount_micros": 150}]
    assert (assign(books, "ana", 5, commit=False)["moved"], len(books.entries())) == (moved, 4)

    assert [assign(books, "ana", 5)["moved"] for _ in range(2)] == [moved, []]
    books.send(used("late, early", 2, 4), used("next", 11, 500), used("after", 10, 30, revision=1))

    assert books.postings()[4:] == [
        ("correction", KEY, -150),
        ("correction", "ana", 150),
        ("charge", KEY, 40),
        ("charge", "ana", 5_000),
        ("late_settlement", "ana", 100),
    ]
    assert books.balances() == {KEY: -50, "ana": -5_250, "k2": -3_000}
    assert (books.diagnostics()["open_reviews"], books.totals(account="ana")["requests"]) == (0, 2)


def test_a_later_owner_keeps_their_time_and_a_mistake_can_be_mended(books):
    books.send(*(used(f"e{day}", day, day) for day in (1, 10, 20)))
    assign(books, "bo", 15)
    first = assign(books, "wrong", 1, limit=1)
    assign(books, "wrong", 1, cursor=first["next_cursor"])
    assert books.balances() == {KEY: 0, "wrong": -110, "bo": -200}

    assign(books, "ana", 1)

    assert books.balances() == {KEY: 0, "wrong": 0, "ana": -110, "bo": -200}


def test_calls_in_a_later_owners_time_stay_with_the_accounts_that_they_named(books):
    books.now_ms = ms("2026-03-01")
    key = books.post("/v1/keys", account_id="app", names_accounts=True)["id"]
    books.now_ms = ms("2026-04-01")
    assign(books, "bo", 15, key)
    books.send(used("a", 10, 1, key, account_id="app"), used("b", 20, 20, key, account_id="acme"))

    assign(books, "acme", 5, key)

    assert books.balances() == {"app": 0, "acme": -210}


def test_it_closes_the_keys_reviews_but_not_an_admins_decision(books):
    books.control(control("c", KEY, since="2026-06-01T00:00:00Z"))
    books.send(used("open", 1, 1), used("decided", 1, 20))
    books.post("/v1/reviews/resolve", event_id="decided", to="org")

    assign(books, "ana", 1)

    assert (books.balances(), books.all("/v1/reviews")) == ({"": -200, "ana": -10}, [])


def test_the_command_finds_a_key_in_any_spelling_and_never_stores_a_clear_one(books, cli):
    books.send(used("e", 10, 1))
    books.post("/v1/directory", entries=[{"kind": "key", "id": KEY, "name": "CI"}])
    options = ("--account", "ana", "--from", "2026-03-01")

    for given in (KEY, f"{KEY[:12]}...", f"{KEY[:12]}…", "CI", "sk-the-clear-key"):
        assert json.loads(cli("keys", "assign", given, *options, "--json").out)["key"] == KEY
    unknown = cli("keys", "assign", "sk-never-used", *options, "--commit")
    done = cli("keys", "assign", "sk-the-clear-key", *options, "--commit")

    assert (unknown.code, "sk-never" in unknown.err) == (1, False)
    assert "Moved 0.000010 on 1 execution to ana" in done.out
    assert ("sk-" in books.stored_text(), KEY in books.stored_text()) == (False, True)
    assert cli("keys", "list").out.split("\n")[2].split()[:2] == ["CI", "ana"]


def test_the_holder_of_a_key_sees_its_spend_if_the_operator_allows(books, open_with):
    def sign_in(node, key):
        return node.client.post("/ui/session", json={"token": key}, headers=PAGE).status_code

    def read(node, route, **params):
        return node.client.get(
            f"/v1/{route}", params={"start": "2026-01-01"} | params, headers=PAGE
        )

    books.send(used("a", 1, 1), used("b", 10, 20), used("c", 10, 300, "k2", account_id="ana"))
    assign(books, "ana", 5)
    allowing = open_with(key_sign_in=True)
    assert [sign_in(books, "sk-the-clear-key"), sign_in(allowing, KEY)] == [401, 401]
    assert sign_in(allowing, "sk-the-clear-key") == 204

    totals = read(allowing, "stats/overview").json()["totals"]
    assert (pick(totals, "requests amount_micros"), "total_tokens" in totals) == ((2, 210), False)
    assert [r["amount_micros"] for r in read(allowing, "stats/events").json()["items"]] == [200, 10]
    assert read(allowing, "stats/overview", key="k2").status_code == 403
    assert allowing.client.get("/v1/ledger/balances", headers=PAGE).status_code == 403
    books.client.cookies = {"meterbook": allowing.client.cookies["meterbook"]}
    assert read(books, "stats/overview").status_code == 401
