"""Whatever a command prints for an id, another command takes back."""

import json

import pytest

from tests.support.harness import call

DIGEST = "3f9a61c2d4e5" + "0" * 52


@pytest.fixture
def calls(books):
    passed_through = {"virtual_key_id": DIGEST, "account_id": DIGEST, "request_id": "r"}
    books.send(
        call("try-1", status="error", **passed_through),
        call("try-2", billable_amount="5", **passed_through),
        call("own", billable_amount="2"),
        call("named", billable_amount="1", account_id="a1", virtual_key_id="k", request_id="twice"),
        call("again", account_id="a2", request_id="twice"),
    )
    books.post("/v1/directory", entries=[{"kind": "account", "id": "a1", "name": "Ana"}])


def spent(cli, where):
    answer = cli("report", "--start", "2026-01-01", "--where", where, "--json").out
    return json.loads(answer)["totals"]["amount_micros"] // 1_000_000


def test_a_report_takes_what_a_report_prints(calls, cli):
    printed = cli("report", "--start", "2026-01-01", "--by", "account,key").out
    amounts = {"key=3f9a61c2d4e5...": 5, "account=(the org)": 2, "key=(none)": 2, "account=Ana": 1}

    assert all(where.partition("=")[2] in printed for where in amounts)
    assert {where: spent(cli, where) for where in amounts} == amounts
    assert spent(cli, "key=3f9a61c2d4e5") == spent(cli, "account=3f9a61c2d4e5…") == 5


def test_changes_go_to_the_whole_id(calls, books, cli):
    assert cli("ledger", "topup", "3f9a61c2d4e5", "8").code == 0
    assert cli("ledger", "refund", "r", "1").code == 0
    assert cli("directory", "set", "key", "3f9a61c2d4e5...", "--name", "CI").code == 0
    cli("tokens", "create", "--role", "user", "--account", "3f9a61c2d4e5...")

    assert books.balances()[DIGEST] == 4_000_000
    assert spent(cli, "key=CI") == 4
    assert books.all("/v1/tokens")[0]["account_id"] == DIGEST


def test_a_request_is_explained_by_any_of_its_ids(calls, books, cli):
    entry_id = books.entries()[0]["entry_id"]

    explained = {cli("ledger", "explain", id_).out for id_ in ("r", "try-1", entry_id)}

    assert ["The request: 5.000000 USD" in text for text in explained] == [True]


def test_an_id_that_fits_several_is_refused(calls, books, cli):
    books.send(call("twin", virtual_key_id=DIGEST[:-1] + "1"))

    assert "more than one begins with" in cli("report", "--where", "key=3f9a61c2d4e5").err
    assert "such as named, again" in cli("ledger", "explain", "twice").err
