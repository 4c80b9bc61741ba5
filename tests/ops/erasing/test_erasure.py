"""Erasing a person. What is left of them is looked for in every byte, and no total may change."""

import json
import subprocess
import sys

import boto3
import pytest

from meterbook.ops.alerts.alerting import Alerting
from meterbook.storage import places
from tests.support.harness import ALWAYS, Caller, call, control, pick
from tests.support.processes import environment
from tests.support.remains import found_in
from tests.support.services import s3_server

HER = "zora.quill@example.com"
HERS = (HER, "Zora Quill", "quill-laptop", "zq-key-7", "sess-zq-41", "novel-zq-draft", "zq-topic")
OTHERS = ("bo@example.com", "Bo Lind", "shared-project", "shared-tag", "sess-bo-1")
MARCH = {"start": "2026-03-01", "end": "2026-04-01"}


def hers(event_id, at, **fields):
    own = {"account_id": HER, "session_id": "sess-zq-41", "project": "novel-zq-draft"}
    tags = {"topic": "zq-topic", "kind": "shared-tag"}
    return call(event_id, at, **own | {"tags": tags, "output_tokens": 100} | fields)


CALLS = [
    hers("old", "2026-03-01T10:00:00Z", ttft_ms=5, latency_ms=50),
    hers("shared", "2026-03-02T10:00:00Z", project="shared-project", response_id="resp-1"),
    hers(f"{HER}:17", "2026-07-01T10:00:00Z", request_id=f"by-{HER}"),
    hers("keyed", "2026-07-02T10:00:00Z", virtual_key_id="zq-key-7", note=f"for {HER}"),
    hers("late", "2026-07-03T10:00:00Z", status="canceled", output_tokens=None),
    hers("unpriced", "2026-07-03T11:00:00Z", model="new"),
    hers("future", "2026-09-01T10:00:00Z"),
    call(
        "his",
        "2026-03-03T10:00:00Z",
        account_id="bo@example.com",
        project="shared-project",
        session_id="sess-bo-1",
        tags={"kind": "shared-tag", "reviewer": HER},
        output_tokens=7,
    ),
]


def fill(books):
    """She is in the directory, keys, tokens, a budget, an alert, the archive and a closed month."""
    people = [(HER, "Zora Quill"), ("bo@example.com", "Bo Lind")]
    entries = [{"kind": "account", "id": id_, "name": name, "team": "red"} for id_, name in people]
    books.post("/v1/directory", entries=entries)
    books.control(control("c", "zq-key-7", account_id=HER))
    terms = {"project": "novel-zq-draft", "tags": {"topic": "zq-topic"}}
    books.post("/v1/keys", account_id=HER, name="quill-laptop", cap_micros=5_000_000, **terms)
    limit = {"period": "total", "action": "block", "limit_micros": 1_000}
    books.put("/v1/budgets/all", **limit, where={"account": [HER]})
    books.send(*CALLS)
    books.collect(CALLS[3] | {"output_tokens": 101})
    assert books.entry("gift", "topup", 9_000, account_id=HER, reason="Zora Quill's").is_success
    refund = books.entry("back", "refund", 300, event_id="old", reason=f"asked by {HER}")
    assert refund.is_success, refund.text
    books.as_("admin", account_id=HER).post("/v1/tokens", role="viewer", label="x")
    books.post("/v1/statement/close", month="2026-03")
    Alerting(books.db, books.clock).step()
    books.archive("2026-04-01")


def figures(books):
    statements = [books.get("/v1/statement", month=month) for month in ("2026-03", "2026-07")]
    return (
        books.totals(),
        books.totals(team="red"),
        books.totals(project="shared-project"),
        [
            sorted(str(pick(line, "kind spend_micros balance_micros")) for line in each["lines"])
            for each in statements
        ],
        sorted(books.balances().values()),
        [pick(entry, "entry_id kind spend_delta_micros") for entry in books.entries()],
    )


@pytest.fixture
def stores(engine, request):
    names = {"sqlite": [], "postgresql": ["postgres"], "clickhouse": ["postgres", "clickhouse"]}
    return {name: request.getfixturevalue(name) for name in names[engine]}


@pytest.mark.parametrize("engine", ["sqlite", "postgresql", "clickhouse"])
def test_nothing_of_her_is_left_and_no_total_changes(books, stores):
    fill(books)
    before = figures(books)

    preview = books.post("/v1/accounts/erase", account_id=HER)
    assert pick(preview, "committed executions amount_micros") == (False, 6, 3_700)
    assert pick(preview, "keys sessions projects tag_values") == (2, 1, 1, 1)
    assert found_in(books, HERS, **stores).keys() == set(HERS)

    anonymous = books.post("/v1/accounts/erase", account_id=HER, commit=True)["anonymous_id"]

    assert found_in(books, HERS, **stores) == {}
    assert found_in(books, OTHERS, **stores).keys() == set(OTHERS)
    assert (figures(books), books.amount(account=anonymous)) == (before, 3_700)
    books.archive("2026-08-01")
    if "clickhouse" not in stores:
        books.rebuild()
    assert (figures(books), found_in(books, HERS, **stores)) == (before, {})


@pytest.mark.parametrize("engine", ["sqlite"])
def test_nothing_is_left_in_a_bucket(open_with, monkeypatch):
    with s3_server() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(places, "_client", places._client.__wrapped__)
        books, bucket = open_with(archive_dir="s3://books/archive"), boto3.client("s3")
        books.price()
        fill(books)
        assert any(place.startswith("s3") for place in found_in(books, [HER], bucket=bucket)[HER])

        books.post("/v1/accounts/erase", account_id=HER, commit=True)

        assert (found_in(books, HERS, bucket=bucket), books.breaches()) == ({}, [])
        assert books.raw_event("his")["output_tokens"] == 7
        bucket.close()


def test_what_comes_afterwards_is_counted_once_and_brings_nothing_back(books, stores):
    fill(books)
    token = books.post("/v1/tokens", role="user", account_id=HER)["token"]
    anonymous = books.post("/v1/accounts/erase", account_id=HER, commit=True)["anonymous_id"]

    resent = books.send(*CALLS, CALLS[0] | {"output_tokens": 999})
    books.send(CALLS[4] | {"revision": 1, "output_tokens": 20}, hers("new", "2026-07-09T10:00:00Z"))
    books.send(CALLS[1] | {"event_id": "witness", "source": "litellm"})
    assert books.entry("more", "refund", 100, event_id="old").is_success
    books.price(model="new")
    books.post("/v1/ledger/settle", **ALWAYS, commit=True)

    assert pick(resent, "accepted duplicated") == (0, 9)
    assert books.amount(account=anonymous) == 3_700 + 200 + 1_000 - 100 + 1_000
    assert books.all("/ui/conflicts") == []
    assert Caller(books.client, token).request("GET", "/v1/stats/overview").status_code == 401
    for path, body in (("/v1/keys", {}), ("/v1/tokens", {"role": "user"})):
        assert "erased" in books.refusal("POST", path, body | {"account_id": HER})[1]
    assert found_in(books, HERS, **stores) == {}


def test_only_an_admin_of_her_org_can_and_her_namesake_elsewhere_stays(books):
    books.send(CALLS[0], CALLS[0] | {"org_id": "other"})
    body = {"account_id": HER, "commit": True}

    assert books.as_("viewer").refusal("POST", "/v1/accounts/erase", body)[0] == 403
    assert f"'{HER}'" in books.refusal("POST", "/v1/accounts/erase", {"account_id": HER.title()})[1]
    books.as_("admin").post("/v1/accounts/erase", **body)

    assert (books.amount(account=HER), books.amount(account=HER, org_id="other")) == (0, 1_000)
    assert books.requests(org_id="other")[0]["session"] == "sess-zq-41"


def test_the_command_previews_and_names_the_backups(books, cli, tmp_path):
    fill(books)
    assert cli("backup", tmp_path / "copy").code == 0

    preview, done = cli("erase", HER), cli("erase", HER, "--commit", "--json")

    assert "6 executions" in preview.out
    assert preview.out.endswith(
        f"{tmp_path}/copy\nNothing has changed. To erase them for good, add --commit.\n"
    )
    assert json.loads(done.out)["backups"] == [f"{tmp_path}/copy"]
    assert pick(books.all("/v1/audit")[0], "action")[0] == "account.erase"


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize(
    "point",
    [
        "ops.erasing.erasure:_begin",
        "ops.archive.deleting:write_file",
        "ops.archive.deleting:_note_deleted",
        "ops.erasing.erasure:scrub_rows",
        "ops.erasing.erasure:stored_files",
    ],
)
def test_an_erasure_that_is_killed_is_finished_by_the_next(books, point):
    fill(books)
    before = figures(books)
    command = [sys.executable, "-m", "tests.support.crash", f"meterbook.{point}", "1", "erase", HER]

    killed = subprocess.run(
        [*command, "--commit"], env=environment(books.settings), text=True, capture_output=True
    )

    assert (killed.returncode, figures(books), books.breaches()) == (-9, before, [])
    books.post("/v1/accounts/erase", account_id=HER, commit=True)
    assert (figures(books), found_in(books, HERS)) == (before, {})
