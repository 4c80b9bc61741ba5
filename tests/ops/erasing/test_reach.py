"""An erasure reaches all that is the person's, and nothing that is anyone else's."""

import json

import pytest
from msgspec.structs import replace

from meterbook.ops.alerts.alerting import Alerting
from meterbook.ops.backups.schedule import BackingUp
from tests.ops.archive.test_raw_days import file_all
from tests.ops.erasing.test_erasure import HER, HERS, hers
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


def test_an_entry_that_named_her_is_still_booked_only_once(books):
    books.post("/v1/directory", entries=[{"kind": "account", "id": HER, "name": "Zora Quill"}])
    books.send(hers("sess-zq-41:1", "2026-07-01T10:00:00Z"))
    refund = {"event_id": "sess-zq-41:1", "reason": f"{HER} looped in sess-zq-41, on zq-topic."}

    def refund_twice():
        return [books.entry(f"to {n}", "refund", 100, **refund).status_code for n in HERS[:2]]

    refund_twice()
    erase(books, HER)

    assert (refund_twice(), books.amount()) == ([200, 200], 800)
    assert books.entry(f"to {HER}", "refund", 5, **refund).status_code == 409
    assert books.entry("new", "refund", 5, event_id="sess-zq-41:1").is_success
    assert found_in(books, HERS) == {}


def test_rules_that_are_named_after_her_stay_apart_and_do_not_alert_again(books):
    books.post("/v1/directory", entries=[{"kind": "account", "id": "zora", "name": "Quill"}])
    books.put("/v1/budgets/cap-zora", **LIMIT, where={"account": ["zora"]})
    books.put("/v1/budgets/cap-quill", **LIMIT, each="account")
    books.send(call("a", account_id="zora", output_tokens=1))
    Alerting(books.db, books.clock).step()

    erase(books, "zora")
    Alerting(books.db, books.clock).step()

    assert (len(books.all("/v1/budgets")), len(books.all("/v1/alerts"))) == (2, 4)
    assert found_in(books, ["zora", "quill"]) == {}


def test_earlier_names_other_witnesses_and_mentions_under_any_name_go(books):
    books.post("/v1/directory", entries=[{"kind": "account", "id": HER, "name": "Özlem Öz"}])
    key = books.post("/v1/keys", account_id=HER, name="zq-old", project="zq-p", tags={"a": "zq-t"})
    assert books.request("PATCH", f"/v1/keys/{key['id']}", {"name": "zq-new"}).is_success
    reply = {"response_id": "r", "session_id": "zq-session", "output_tokens": 1}
    books.send(
        call("hers", account_id=HER, source="proxy", **reply),
        call("witness", source="otel", **reply),
        call("for Özlem Öz", account_id="bo", tags={"role": HER}, more={"source": HER}),
    )

    anonymous = erase(books, HER)

    assert (found_in(books, [HER, "zlem", "zq-"]), books.amount()) == ({}, 10)
    assert books.refusal("POST", "/v1/accounts/erase", {"account_id": anonymous})[0] == 409


def test_a_lost_file_holds_up_nothing_else_and_is_erased_once_it_is_back(books, tmp_path):
    books.control(control("c", "ab" * 32, account_id=HER))
    books.send(call("keyed", virtual_key_id="ab" * 32, note="zq-note"))
    books.archive("2026-04-01")
    (file,) = books.settings.folder.glob("segments/raw-*")
    books.send(hers("later", "2026-04-02T10:00:00Z"))
    books.archive("2026-05-01")
    away = file.rename(tmp_path / "away")

    refusal = books.refusal("POST", "/v1/accounts/erase", {"account_id": HER, "commit": True})

    assert refusal == (503, "all else is erased, but an archived file is missing or damaged")
    assert found_in(books, HERS) == {}
    away.rename(file)
    erase(books, HER)
    assert found_in(books, ["zq-note"]) == {}


def test_every_copy_that_the_books_know_of_is_named(books, cli, engine, monkeypatch, tmp_path):
    books.send(call("a", account_id=HER))
    folder, data = tmp_path / "backups", books.settings.folder
    BackingUp(books.db, books.clock, replace(books.settings, backup_dir=str(folder))).step()
    cli("backup", folder / "monday")
    left = [data / "segments/.restoring-1", *[data / "meterbook.db"] * (engine != "sqlite")]
    left[0].mkdir(parents=True)
    left[-1].touch()

    def named():
        return json.loads(cli("erase", HER, "--json").out)["backups"]

    assert named() == sorted(map(str, [folder, folder / "monday", *left]))
    monkeypatch.setenv("METERBOOK_BACKUP_DIR", str(folder))
    scheduled = folder / "meterbook-20260801T120000Z"
    assert named() == sorted(map(str, [scheduled, folder / "monday", *left]))
