import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from meterbook.ingest.sources.coding_tools.tools import TOOLS
from meterbook.ingest.sources.fields import derived_id
from meterbook.ops.importing.following import read_new_logs
from tests.ingest.sources.coding_tools import item, reply, session, totals, write
from tests.support.harness import pick
from tests.support.processes import Process, environment, wait_until


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in re.findall(r"\$(\w+)", str([tool.folders for tool in TOOLS.values()])):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOGNAME", "ana")
    return tmp_path / "home"


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize("readme", ["README.md", "README.zh.md"])
def test_a_readmes_first_command_prints_the_month_of_three_tools(readme, cli, home, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = (Path(__file__).parents[2] / readme).read_text("utf-8")
    command, shown = re.findall(r"```\w+\n(.*?)```", "\n".join(page.split("\n")[:30]), re.S)[:2]
    # 100,000 tokens in and 20,000 out: $0.30 + $0.30, and $0.015 for 50,000 from the cache.
    claude = reply(20_000, usage={"input_tokens": 100_000, "cache_read_input_tokens": 50_000})
    claude["message"]["model"] = "claude-sonnet-4-5"
    write(home / ".claude/projects/shop/a.jsonl", claude)
    write(home / ".claude.json", {"oauthAccount": {"billingType": "stripe_subscription"}})
    # The same for these two: $0.125 + $0.20.
    context = item("turn_context", model="gpt-5")
    write(home / ".codex/sessions/a.jsonl", *session("c"), context, totals(100_000, 20_000))
    gemini = {"type": "gemini", "model": "gemini-2.5-pro", "timestamp": claude["timestamp"]}
    gemini["tokens"] = {"input": 100_000, "output": 20_000}
    write(home / ".gemini/tmp/shop/chats/session-a.jsonl", {"sessionId": "g"}, gemini)

    ran = cli(*command.removeprefix("scripts/meterbook").split())

    assert (ran.code, "0.650000    0.615000" in shown) == (0, True)
    assert shown in ran.out, ran.out


def test_a_bare_import_finds_both_tools_reports_and_settles_growth_late(books, cli, home):
    assert "there are no logs in" in cli("import").err
    log = write(home / ".claude/projects/shop/a.jsonl", reply(5), reply(5))
    write(home / ".claude.json", {"oauthAccount": {"billingType": "stripe_subscription"}})
    history = [totals(1_000, 100), totals(1_000, 100, 1), totals(2_500, 300, 2)]
    write(home / ".codex/sessions/2026/rollout-p.jsonl", *session("p"), *history)

    first = cli("import")
    write(log, reply(200), mode="a")
    fork = [*session("c", forked_from_id="p"), *history, totals(3_000, 350, 3)]
    write(home / ".codex/archived_sessions/rollout-c.jsonl", *fork)
    cli("import")

    month = next(line.split() for line in first.out.splitlines() if line.startswith("2026-03 "))
    assert month[-2:] == ["0.008000", "0.000070"]
    assert "imports undo imp-" in first.out.splitlines()[-1]
    assert books.postings(plan="subscription") == [
        ("charge", "ana", 70),
        ("late_settlement", "ana", 1_950),
    ]
    assert pick(books.totals(plan="api", project="shop"), "requests amount_micros") == (3, 9_500)
    assert "Read 0 new calls" in cli("import").out
    shutil.rmtree(Path(books.settings.data) / "imports")
    assert "0 added, 4 already there" in cli("import").out
    assert "SECRET" not in str(books.stored_json())


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_dry_run_a_range_or_a_restore_hides_nothing_from_the_next_import(cli, home, tmp_path):
    def requests():
        return json.loads(cli("report", "--start", "2026-03-01", "--json").out)["totals"][
            "requests"
        ]

    write(home / ".claude/projects/a.jsonl", reply(1, "a", "1"), reply(1, "b", "2", second=60))
    assert "2 sound" in cli("import", "--dry-run").out
    assert "must be later" in cli("import", "--since", "2026-04-01", "--until", "2026-03-01").err
    cli("import", "--until", "2026-03-01T10:00:30Z")
    cli("backup", tmp_path / "backup")
    assert (requests(), cli("import").code, requests()) == (1, 0, 2)

    for each in (tmp_path / "data").glob("meterbook.db*"):
        each.unlink()
    cli("restore", tmp_path / "backup")

    assert (requests(), cli("import").code, requests()) == (1, 0, 2)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_logs_go_to_a_server_after_a_wrong_token_and_as_they_grow(serve, cli, home, settings):
    server = serve()
    server.price()
    token = server.post("/v1/tokens", role="ingest", org_id="acme")["token"]
    log = write(home / ".claude/projects/a.jsonl", reply(5))
    sending = ["import", "--to", server.url, "--data", home / "data", "--set", "account=bo"]

    refused = cli(*sending, "--org", "acme", "--token", "wrong")
    assert (refused.code, "check --token" in refused.err) == (1, True)
    env = environment(settings, METERBOOK_TOKEN=token)
    watching = Process(home / "watch", [*sending, "--org", "acme", "--watch"], env)
    try:
        wait_until(lambda: server.amount(org_id="acme", account="bo") == 70)
        write(log, reply(200), mode="a")
        wait_until(lambda: server.amount(org_id="acme") == 2_020)
    finally:
        assert watching.stop() == 0

    (source,) = server.diagnostics()["sources"]
    assert pick(source, "status contiguous_seq") == ("ok", 3)
    assert not (home / "data/meterbook.db").exists()
    elsewhere = cli(*sending, "--token", token)
    assert (elsewhere.code, "is --org the token's org?" in elsewhere.err) == (1, True)
    assert (
        cli(
            *sending, "--token", server.post("/v1/tokens", role="ingest", org_id="default")["token"]
        ).code
        == 0
    )
    wait_until(lambda: server.amount() == 2_020)


def test_logs_are_followed_on_their_terms_until_their_import_is_undone(books, cli, home):
    def read_new():
        return read_new_logs(books.db, books.settings, notes.append)

    def limits(second, used):
        window = {"used_percent": used, "window_minutes": 300, "resets_in_seconds": 60}
        given = {"primary": window, "plan_type": "plus"}
        return item("event_msg", second, type="token_count", info=None, rate_limits=given)

    notes, log = [], write(home / ".claude/projects/a.jsonl", reply(5))
    other = write(home / ".codex/sessions/a.jsonl", *session("s"), limits(0, 10))
    (home / ".factory/sessions").mkdir(parents=True)
    assert read_new() == 0
    ran = cli("import", "--set", "account=bo", "--since", "2026-01-01")
    assert "Found Droid in" in ran.out

    write(log, reply(7, "msg_2"), mode="a")
    write(other, limits(30, 12.5), mode="a")
    write(home / ".pi/agent/sessions/a.jsonl", "never imported")
    assert (read_new(), read_new(), books.amount(account="bo")) == (1, 0, 160)
    (quota,) = json.loads(cli("quotas", "--json").out)["items"]
    assert (quota["upstream"], quota["plan"]) == ("codex (bo)", "plus")
    assert pick(quota["windows"][0], "used_percent minutes resets_at") == (
        12.5,
        300,
        "2026-03-01T10:01:30Z",
    )

    cli("imports", "undo", ran.out.split()[-1], "--commit")
    write(log, reply(9, "msg_3"), mode="a")
    assert (read_new(), books.amount(), notes) == (0, 0, [])


@pytest.mark.parametrize("engine", ["sqlite"])
def test_the_released_state_still_knows_a_fork_whose_parent_is_gone(books, cli, home):
    parent = write(home / ".codex/sessions/p.jsonl", *session("p"), totals(1_000, 100))
    cli("import")
    (state,) = (Path(books.settings.data) / "imports").glob("*.state")
    likeness = derived_id("at", [1_000, 0, 0, 100, 0])
    with closing(sqlite3.connect(state.with_suffix(".db"))) as db, db:
        db.execute(
            "CREATE TABLE calls (id, rank, revision, likeness, owner, parent, event, is_sent)"
        )
        sent = derived_id("codex", "p", [1_000, 0, 0, 100, 0])
        db.execute("INSERT INTO calls VALUES (?, 0, 0, ?, 'p', NULL, NULL, 1)", (sent, likeness))
    state.unlink()
    parent.unlink()
    fork = [*session("c", forked_from_id="p"), totals(1_000, 100), totals(1_010, 101)]
    write(home / ".codex/sessions/c.jsonl", *fork)

    assert ("Read 1 new call:" in cli("import").out, books.amount()) == (True, 3_030)
