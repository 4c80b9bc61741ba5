"""An erasure reaches all that is the person's, and nothing that is anyone else's."""

import pytest

from tests.ops.archive.test_raw_days import file_all
from tests.ops.erasing.test_erasure import HER
from tests.support.harness import call, control, pick
from tests.support.remains import found_in

LIMIT = {"period": "total", "action": "block", "limit_micros": 10}
MARKUP = {"multiplier": "1.5", "effective_from": "2026-01-01"}


def erase(books, account_id):
    return books.post("/v1/accounts/erase", account_id=account_id, commit=True)["anonymous_id"]


def test_a_number_for_an_id_and_common_words_change_nobody_elses_settings(books):
    books.post("/v1/keys", account_id="1", name="prod")
    books.post("/v1/directory", entries=[{"kind": "account", "id": "cy"}])
    books.put("/v1/markups/tier-1", **MARKUP)
    books.put("/v1/budgets/p", **LIMIT, where={"project": ["prod"]})
    books.put("/v1/channels/c", webhook="http://127.0.0.1:9/prod")
    books.send(
        call("a", account_id="1", tags={"share": "1.5", "reviewer": "cy"}, output_tokens=2),
        call("b", account_id="2", project="prod", output_tokens=2),
    )
    books.entry("invoice-1", "topup", 5, account_id="2", reason="part 1 of 2")

    def theirs():
        stored = [books.sql(f"SELECT * FROM {t}") for t in ("markups", "budgets", "channels")]
        return stored, books.entries(account="2"), books.sql("SELECT id FROM directory")[0]

    before = theirs()
    anonymous = erase(books, "1")

    assert (theirs(), books.amount(account=anonymous)) == (before, 30)


def test_a_plain_id_goes_from_her_own_labels_and_stays_in_another_org(books):
    own = {"account_id": "张伟", "seat_id": "张伟", "output_tokens": 1}
    books.control(control("c", account_id="bo") | {"org_id": "other"})
    books.send(
        call("a", tags={"user": "张伟"}, **own),
        call("b", account_id=HER, tags={"user": HER}, output_tokens=1),
        call("c", org_id="other", account_id=HER, tags={"user": HER}, output_tokens=1),
        call("d", org_id="other", account_id=HER, virtual_key_id="k", output_tokens=1),
    )
    before = (
        books.requests(org_id="other"),
        books.get("/ui/explanation", org_id="other", event_id="d"),
    )

    erase(books, "张伟"), erase(books, HER)

    assert (found_in(books, ["张伟"]), HER in str(books.requests())) == ({}, False)
    after = (
        books.requests(org_id="other"),
        books.get("/ui/explanation", org_id="other", event_id="d"),
    )
    assert after == before


@pytest.mark.parametrize("key", ["zq-key-7", "ab" * 32])
def test_calls_that_name_only_her_key_bring_nothing_back(books, key):
    def keyed(event_id, at="2026-07-01T10:00:00Z", **fields):
        own = {"virtual_key_id": key, "session_id": f"sess-zq-{event_id}", "output_tokens": 1}
        return call(event_id, at, **own | fields)

    books.control(issued := control(f"for-{HER}", key, account_id=HER))
    books.send(keyed("deleted"), keyed("dead", "2026-12-01T00:00:00Z"))
    file_all(books, raw_days=1)

    anonymous = erase(books, HER)
    books.send(keyed("late"), keyed("deleted", output_tokens=5), keyed("deleted", revision=1))
    resent = books.post("/v1/control-events:batch", events=[issued])

    assert (books.amount(account=anonymous), pick(resent, "accepted duplicated")) == (20, (0, 1))
    assert found_in(books, [HER, "sess-zq", "zq-key-7"]) == {}


def test_no_doubt_and_no_old_script_keeps_her_id(books):
    books.control(control("c", account_id=HER))
    books.send(call("a", account_id=HER), call("doubt", account_id="bo", virtual_key_id="k"))
    erase(books, HER)

    for method, path, body in (
        ("PUT", "/v1/budgets/b", LIMIT | {"where": {"account": [HER]}}),
        ("PUT", "/v1/budgets/b", LIMIT | {"each": "account", "overrides": {HER: 1}}),
        ("PUT", "/v1/markups/m", MARKUP | {"where": {"account": [HER]}}),
        ("POST", "/v1/reviews/resolve", {"event_id": "doubt", "to": "account", "account_id": HER}),
        ("POST", "/v1/accounts/offboard", {"account_id": HER, "new": True}),
    ):
        assert "was erased" in books.refusal(method, path, body)[1]
    assert books.entry("t", "topup", 5, account_id=HER).status_code == 409
    assert found_in(books, [HER]) == {}


@pytest.mark.parametrize("event_id", ["", f"{HER}:1"])
def test_her_import_can_be_repeated_corrected_and_undone(books, cli, tmp_path, event_id):
    def load(output_tokens, *options):
        row = f"{event_id},2026-04-01,m,novel-zq,{output_tokens}"
        (tmp_path / "calls.csv").write_text(
            f"event_id,event_time,model,project,output_tokens\n{row}\n"
        )
        assert cli("import", "calls.csv", "--set", f"account_id={HER}", *options).code == 0
        return books.amount()

    load(5)
    books.send(call("bo's", request_path=f"/{HER}/chat", requested_model="for Zora Quill"))
    books.post("/v1/directory", entries=[{"kind": "account", "id": HER, "name": "Zora Quill"}])
    erase(books, HER)

    assert (load(5), load(6, "--replace"), found_in(books, [HER, "novel-zq"])) == (50, 60, {})
    books.post(f"/v1/imports/{books.all('/v1/imports')[0]['id']}/undo", commit=True)
    assert books.amount() == 0
