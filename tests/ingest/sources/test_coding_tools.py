import json
import os
import sqlite3
from contextlib import closing
from itertools import permutations

import msgspec
import pytest
import zstandard

from meterbook.core.events.usage import usage_of
from meterbook.ingest.sources.coding_tools import reading
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.scanning import Scan
from meterbook.ingest.sources.coding_tools.tools import Place
from tests.ingest.sources.coding_tools import at, item, reply, session, totals, write

HISTORY = [totals(1_000, 100, 1), totals(1_000, 100, 2), totals(2_500, 300, 3)]
COPIED = [totals(1_000, 100, 50), totals(2_500, 300, 50)]


@pytest.fixture
def scan(tmp_path):
    """Gives the events that are new in a file or a folder."""
    saved = tmp_path / "saved.state"

    def new_events(tool, path=tmp_path):
        state = ScanState(saved)
        found = Scan([Place(tool, path)], state, new_events.notes.append)
        events = list(found.events(lambda _: None))
        state.save()
        return events

    new_events.notes, new_events.forget = [], saved.unlink
    return new_events


def counts(events):
    return sorted((event.input_tokens, event.output_tokens) for event in events)


def doubts(events):
    return [(event.price_context or {}).get("doubt") for event in events]


def test_claude_codes_compaction_is_charged_as_the_proxy_charges_it(scan, books, tmp_path):
    passes = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3_500},
        {"type": "message", "input_tokens": 20_000, "output_tokens": 1_000},
    ]
    write(tmp_path / "a.jsonl", reply(1_000, usage={"input_tokens": 20_000, "iterations": passes}))
    books.price(input="4", output="20")

    books.send(*msgspec.to_builtins(scan("claude-code")))

    assert books.amount() == 890_000


def test_claude_codes_repeats_and_copies_count_once_at_their_fullest(scan, tmp_path):
    write(tmp_path / "b.jsonl", reply(5), reply(200, second=1), reply(5), reply(7, request="req_2"))
    write(tmp_path / "resumed.jsonl", reply(5, sessionId="s2"))
    side = {"isSidechain": True}
    write(tmp_path / "a/side.jsonl", reply(999, request="new", **side), reply(3, "own", **side))
    progress = {"type": "progress", "data": {"message": reply(4, "own")}}
    synthetic = reply(0, "x") | {"message": {"model": "<synthetic>", "usage": {}}}
    write(tmp_path / "c.jsonl", progress, synthetic, {"type": "user", "message": {"content": "hi"}})

    assert (counts(scan("claude-code")), scan.notes) == ([(10, 4), (10, 7), (10, 200)], [])


def test_behind_a_relay_that_reuses_one_id_blocks_merge_and_calls_do_not(scan, tmp_path):
    def block(output, second, uuid, parent, tokens_in=10):
        usage = {"input_tokens": tokens_in}
        return reply(output, "same", None, second, usage, uuid=uuid, parentUuid=parent)

    result = {"type": "user", "uuid": "c", "parentUuid": "b", "toolUseResult": {}}
    lines = [block(1, 0, "a", None), block(2, 1, "b", "a"), result, block(3, 2, "d", "c")]
    lines += [block(4, 3, "e", "d", tokens_in=20), block(5, 4, "g", "f", tokens_in=20)]
    write(tmp_path / "a.jsonl", *lines)
    write(tmp_path / "copy.jsonl", *lines)

    assert counts(scan("claude-code")) == [(10, 3), (20, 4), (20, 5)]


@pytest.mark.parametrize(
    "message", ["chatcmpl-68c2f1a09be3d47c55e01b7a", "0b9e6a52-7c1d-4f3e-9a48-d2c5b7e1f604"]
)
def test_another_providers_reply_counts_once_though_its_blocks_differ(scan, tmp_path, message):
    empty = reply(0, message, None, 0, {"input_tokens": 0})
    wrapped = {"type": "progress", "data": {"message": reply(9, message, None, 2)}}
    write(tmp_path / "a.jsonl", empty, reply(9, message, None, 1), wrapped)
    write(tmp_path / "b.jsonl", *(reply(n, "msg_" + "0" * 24, None, n) for n in (1, 2)))

    assert counts(scan("claude-code")) == [(10, 1), (10, 2), (10, 9)]


def test_a_side_threads_copy_without_the_requests_id_counts_once(scan, tmp_path):
    message = "msg_01Xq7TbK2mWc9RzL4nVd8HsP"
    write(tmp_path / "a.jsonl", reply(5, message, None, isSidechain=True), reply(9, message))

    assert counts(scan("claude-code")) == [(10, 9)]


def test_what_one_reply_of_claude_code_says(scan, tmp_path):
    advice = {"type": "advisor_message", "model": "big", "input_tokens": 7, "output_tokens": 8}
    usage = {
        "cache_read_input_tokens": 500,
        "cache_creation": {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600},
        "server_tool_use": {"web_search_requests": 2},
        "speed": "fast",
        "iterations": [{"type": "message", "input_tokens": 10}, advice],
    }
    write(
        tmp_path / "a.jsonl",
        {"cwd": "/home/ana/shop"},
        reply(5, usage=usage, cwd="/home/ana/shop/x"),
    )

    main, advisor = scan("claude-code")

    assert usage_of(main)[:8] == (10, 500, 1_000, 5, 0, 600, 2, "measured")
    assert (main.project, main.service_tier) == ("shop", "fast")
    assert (advisor.model, advisor.output_tokens, advisor.request_id) == ("big", 8, main.request_id)


@pytest.mark.parametrize("keys", [[], ["its end"]])
def test_a_plan_goes_by_the_log_and_else_by_the_sign_in_since_it_began(scan, tmp_path, keys):
    def route(kind):
        return f'{{"type":"api-request-route","provider":"firstParty","credential":"{kind}"}}\n'

    account = {"billingType": "stripe_subscription", "subscriptionCreatedAt": at(5)}
    config = {"oauthAccount": account, "customApiKeyResponses": {"approved": keys}}
    write(tmp_path / ".claude.json", config)
    logs = tmp_path / ".claude/projects"
    write(logs / "a.jsonl", route("key"), reply(1, "a", second=9), route("login"), reply(2, "b"))
    write(logs / "a/subagents/agent-x.jsonl", reply(3, "c", second=9))
    write(logs / "old.jsonl", reply(4, "d"), reply(5, "msg_bdrk_1", second=9), reply(6, second=9))

    events = sorted(scan("claude-code", logs), key=lambda e: e.output_tokens)

    assert [e.output_tokens for e in events if e.subscription] == [2, 6]
    assert doubts(events) == [None] * 5 + ["unknown_plan" if keys else None]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_claude_codes_calls_through_a_cloud_are_on_that_clouds_bill(scan, books, tmp_path):
    lines = [reply(998, name, name) for name in ("msg_1", "msg_bdrk_1", "msg_vrtx_1")]
    for line in lines:
        line["message"]["model"] = "claude-haiku-4-5-20251001"
    write(tmp_path / "a.jsonl", *lines)

    books.send(*msgspec.to_builtins(events := scan("claude-code")))

    totals = [books.totals(provider=name) for name in ("anthropic", "aws", "google")]
    figures = [(each["amount_micros"], each["approximate"]) for each in totals]
    assert figures == [(5_000, 0), (5_500, 1), (5_000, 1)]
    assert {event.revision for event in events} == {1_008}


def test_gemini_clis_plan_is_in_doubt_from_before_its_settings_changed(scan, tmp_path):
    settings = write(tmp_path / "settings.json", {"selectedAuthType": "oauth-personal"})
    os.utime(settings, (0, 1_772_359_205))  # 10:00:05
    said = {"type": "gemini", "tokens": {"input": 1}}
    write(tmp_path / "tmp/a.jsonl", *(said | {"timestamp": at(second)} for second in (0, 9)))

    assert doubts(scan("gemini-cli", tmp_path / "tmp")) == ["unknown_plan", None]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_qwen_code_is_approximate_where_cache_writes_have_a_rate(scan, books, tmp_path):
    said = {"type": "assistant", "timestamp": at(0), "usageMetadata": {"promptTokenCount": 9}}
    models = ("claude-sonnet-4-5", "gpt-4o")
    write(tmp_path / "a.jsonl", *(said | {"uuid": m, "model": m} for m in models))

    books.send(*msgspec.to_builtins(scan("qwen-code")))

    assert [books.totals(model=model)["approximate"] for model in models] == [1, 0]


def test_a_log_that_grows_is_torn_or_is_rewritten(scan, tmp_path):
    path, second = tmp_path / "a.jsonl", json.dumps(reply(2, "msg_2"))
    write(path, "\ufeff", json.dumps(reply(1)), "\r\n\r\nnot json\r\n", second[:40])
    assert (counts(scan("claude-code")), scan("claude-code")) == ([(10, 1)], [])
    write(path, second[40:], mode="a")
    assert counts(scan("claude-code")) == [(10, 2)]
    write(
        path,
        *(reply(n, f"msg_{n}") for n in (3, 2, 1)),
        reply(-1, "bad"),
        reply(1, "b", timestamp=""),
    )

    assert counts(scan("claude-code")) == [(10, 3)]
    assert [note.partition("a.jsonl, ")[2][:28] for note in scan.notes] == [
        "line 3: is not JSON in UTF-8",
        "line 4: message.usage.output",
    ]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_codex_forks_add_only_their_own_in_whatever_order_they_come(scan, tmp_path, order):
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}
    files = [
        session("p") + HISTORY,
        [*session("a", forked_from_id="p"), *session("p"), *COPIED, totals(3_000, 350, 51)],
        [*session("b", source=spawned), *COPIED, totals(2_600, 310, 51)],
    ]

    events = [e for n in order for e in scan("codex", write(tmp_path / f"{n}.jsonl", *files[n]))]

    assert counts(events) == [(100, 10), (500, 50), (1_000, 100), (1_500, 200)]
    assert ("may_repeat" in doubts(events)) == (order[0] != 0)


def test_codex_copies_count_once_but_equal_calls_of_other_sessions_each(scan, tmp_path):
    plain = write(tmp_path / "a.jsonl", *session("a"), *HISTORY)
    (tmp_path / "old.jsonl.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    for name in "bc":
        write(tmp_path / f"{name}.jsonl", *session(name, forked_from_id="a"), totals(7, 1))
    write(tmp_path / "d.jsonl", *session("d"), HISTORY[0])
    assert counts(scan("codex")) == [(7, 1), (7, 1), (1_000, 100), (1_000, 100), (1_500, 200)]

    write(plain, totals(2_600, 301, 9), totals(40, 2, 10), mode="a")
    assert counts(scan("codex")) == [(40, 2), (100, 1)]
    scan.forget()
    assert len(scan("codex", tmp_path / "old.jsonl.zst")) == 2


def test_codex_markers_compactions_tiers_and_plans(scan, tmp_path):
    def settings(thread, **more):
        kind = "thread_settings_applied"
        return item("event_msg", type=kind, thread_id=thread, thread_settings=more)

    def compaction(name, tokens):
        usage = {"input_tokens": tokens, "output_tokens": 1}
        record = item("token_usage_record", response_id=name, usage=usage, thread_id="c")
        return record, item("compacted", compaction_response_id=name, message="A SECRET")

    local, last = compaction("local", 30), {"input_tokens": 9, "cached_input_tokens": 4}
    write(
        tmp_path / "c.jsonl",
        *session("c", forked_from_id="gone"),
        *(settings("gone"), *COPIED, settings("c", service_tier="fast")),
        *(*compaction("remote", 20), local[0], totals(2_530, 301), local[1]),
        totals(9_999, 301, last=last, rate_limits={"plan_type": "plus"}),
    )

    events = scan("codex")

    assert (counts(events), doubts(events)) == ([(9, 0), (20, 1), (30, 1)], [None] * 3)
    said = (events[-1].service_tier, events[-1].subscription, events[-1].project)
    assert (usage_of(events[-1])[:2], said) == ((5, 4), ("priority", True, "shop"))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_compaction_that_the_totals_cover_counts_once_in_any_order(scan, tmp_path, order):
    lines = [
        item("token_usage_record", response_id="r", usage={"input_tokens": 30, "output_tokens": 1}),
        item("compacted", compaction_response_id="r"),
        totals(1_030, 101),
    ]
    begun = [*session("a", source={"subagent": "review"}), HISTORY[0]]
    write(tmp_path / "a.jsonl", *begun, *(lines[n] for n in order), totals(1_070, 102))

    assert counts(scan("codex")) == [(30, 1), (40, 1), (1_000, 100)]


def test_a_count_may_be_respelled_but_a_null_total_is_not_zero(scan, tmp_path):
    lines = [totals(1_000.0, "100"), totals(None, 100, 1), totals(1_000, 100, 2)]
    write(tmp_path / "a.jsonl", *session("a"), *lines)

    assert counts(scan("codex")) == [(1_000, 100)]


def test_a_compaction_in_the_log_costs_what_the_proxy_would_book(books, cli, tmp_path):
    passes = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3_500},
        {"type": "message", "input_tokens": 20_000, "output_tokens": 1_000},
    ]
    lines = [
        reply(1_000, usage={"input_tokens": 20_000, "iterations": passes}),
        reply(0, "msg_2", usage={"input_tokens": 10**5}),
        reply(1, "msg_3"),
    ]
    for line, model in zip(
        lines,
        ["claude-opus-5-5", "us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-next"],
        strict=True,
    ):
        line["message"]["model"], line["requestId"] = model, model
    write(tmp_path / "a.jsonl", *lines)

    ran = cli("import", tmp_path / "a.jsonl", "--format", "claude-code")

    # 4 and 20. At Bedrock, the regional Haiku costs 1.1.
    assert sorted(each["amount_micros"] for each in books.requests()) == [0, 110_000, 890_000]
    assert "meterbook prices update" in ran.out + ran.err


def buckets(events):
    """Fresh input, cache reads, cache writes, output and reasoning."""
    return sorted(usage_of(event)[:5] for event in events)


def test_other_processes_read_what_this_one_would(scan, tmp_path, monkeypatch):
    write(tmp_path / "a.jsonl", *(reply(n % 2, f"m{n // 2}") for n in range(4_400)), "bad\n")
    write(tmp_path / "b.jsonl", reply(9, "m2199", costUSD="0.25"), reply(7, "x", isSidechain=True))
    write(tmp_path / "c.jsonl", reply(2, "m2198"), reply(3, "m2198", timestamp="1999-01-01"))
    (tmp_path / "d.jsonl").write_bytes(b"\x1f\x8b")
    alone, notes = scan("claude-code"), scan.notes.copy()
    scan.forget()
    monkeypatch.setattr(reading, "WORTH_A_PROCESS_BYTES", 0)

    assert list(map(msgspec.json.encode, scan("claude-code"))) == list(
        map(msgspec.json.encode, alone)
    )
    assert (len(alone), sum(event.output_tokens for event in alone)) == (2_201, 2_198 + 2 + 9 + 7)
    assert (len(notes), scan.notes) == (3, notes * 2)


def test_a_project_is_its_repository(scan, tmp_path):
    def repository(folder, origin=""):
        write(tmp_path / folder / ".git/config", f'[remote "origin"]\n\turl = {origin}\n')
        (tmp_path / folder / "src").mkdir()

    def projects(*folders):
        for folder in folders:
            write(tmp_path / f"{hash(folder)}.jsonl", reply(1, folder, cwd=str(tmp_path / folder)))
            yield scan("claude-code")[0].project

    repository("work/api")
    repository("play/api", "../elsewhere")
    repository("one", "https://ana:secret@example.com/acme/shop.git")
    repository("two", "git@example.com:acme/shop")
    write(tmp_path / "tree/.git", "gitdir: ../work/api/.git/worktrees/tree\n")
    write(tmp_path / "work/api/.git/worktrees/tree/commondir", "../..\n")
    expected = {
        "work/api/src": "api",
        "play/api": "play/api",
        "work/api": "api",
        "play/api/deleted": "play/api",
        "tree": "api",
        "one/src": "acme/shop",
        "two": "acme/shop",
        "gone/blog": "blog",
    }

    assert list(projects(*expected)) == list(expected.values())


def test_gemini_cli_in_both_of_its_formats(scan, tmp_path):
    def message(name, second, **tokens):
        return {"id": name, "timestamp": at(second), "type": "gemini", "model": "m"} | (
            {"tokens": tokens} if tokens else {}
        )

    first = message("a", 0, input=1_000, cached=400, output=250, thoughts=50, tool=7, total=1_307)
    second, chats = message("b", 1, input=10, output=2), tmp_path / "shop/chats"
    write(chats / "session-1.json", json.dumps({"sessionId": "s", "messages": [first]}, indent=2))
    lines = [message("b", 1), second, {"$set": {"messages": [first, second]}}]
    write(chats / "session-1.jsonl", {"sessionId": "s"}, first, *lines)
    write(tmp_path / "shop/.project_root", "/home/ana/shop")
    write(tmp_path / "shop/logs.json", "[]")

    events = scan("gemini-cli")

    assert (buckets(events), scan.notes) == ([(10, 0, 0, 2, 0), (607, 400, 0, 300, 50)], [])
    assert {(event.project, event.session_id) for event in events} == {("shop", "s")}


def test_qwen_code_counts_subagents_and_no_reply_twice(scan, tmp_path):
    def noted(uuid, **more):
        event = {"event.name": "qwen-code.api_response", "response_id": uuid, **more}
        event |= {"input_token_count": 100, "output_token_count": 30, "total_token_count": 130}
        event |= {"cached_content_token_count": 40, "thoughts_token_count": 5}
        line = {"uuid": uuid, "timestamp": at(0), "subtype": "ui_telemetry"}
        return line | {"systemPayload": {"uiEvent": event}}

    def said(uuid, **usage):
        usage |= {"promptTokenCount": 100, "candidatesTokenCount": 30}
        return {"uuid": uuid, "timestamp": at(0), "type": "assistant", "usageMetadata": usage}

    log = write(tmp_path / "chats/a.jsonl", noted("a"), noted("b", subagent_name="memory"))
    first = scan("qwen-code")
    write(log, said("c"), said("d", thoughtsTokenCount=5, totalTokenCount=135), mode="a")
    write(tmp_path / "chats/fork.jsonl", noted("a"), said("c"))

    assert buckets(first) == [(60, 40, 0, 30, 5)] * 2
    assert [(e.response_id, e.tags) for e in first] == [("a", None), ("b", {"agent": "memory"})]
    assert buckets(scan("qwen-code")) == [(100, 0, 0, 35, 5)]


def test_pi_counts_summaries_and_no_fork_twice(scan, tmp_path):
    usage = {"input": 100, "output": 30, "cacheRead": 40, "cacheWrite": 7, "cacheWrite1h": 7}
    message = {"role": "assistant", "provider": "openai-codex", "model": "m", "usage": usage}
    lines = [
        {"type": "message", "id": "a", "timestamp": at(0), "message": message},
        {"type": "compaction", "id": "b", "timestamp": at(1), "usage": {"input": 9, "output": 1}},
    ]
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", {"type": "session", "id": name, "cwd": "/x/shop"}, *lines)

    events = scan("pi")

    assert buckets(events) == [(9, 0, 0, 1, 0), (100, 40, 7, 30, 0)]
    assert {(e.provider_code, e.model, e.subscription, e.session_id) for e in events} == {
        ("openai", "m", True, "a")
    }


def test_copilot_cli_gives_its_calls_and_what_only_its_totals_hold(scan, tmp_path):
    def line(kind, second, **data):
        return {"type": f"session.{kind}", "id": str(second), "timestamp": at(second), "data": data}

    def used(calls):
        return {"inputTokens": 100 * calls, "outputTokens": 30 * calls, "cacheReadTokens": calls}

    def ended(second, calls):
        metrics = {"m": {"requests": {"count": calls}, "usage": used(calls)}}
        return line("shutdown", second, modelMetrics=metrics)

    call = line("usage_record", 2, usage=used(1) | {"model": "m", "apiCallId": "r"})
    write(
        tmp_path / "events.jsonl", line("start", 0, sessionId="s"), ended(1, 2), call, ended(3, 3)
    )

    older, newer = scan("copilot-cli")

    assert buckets([older, newer]) == [(99, 1, 0, 30, 0), (198, 2, 0, 60, 0)]
    assert (older.request_count, older.subscription, newer.response_id) == (2, True, "r")


@pytest.mark.parametrize("tool", ["opencode", "kilo"])
def test_opencode_while_it_runs_after_a_fork_and_beside_its_older_files(scan, tmp_path, tool):
    began_ms = 1_798_710_901_288

    def put(name, created_ms, **tokens):
        data = {"role": "assistant", "modelID": "m", "time": {"created": created_ms}}
        data |= {"tokens": tokens, "path": {"cwd": "/x/shop"}}
        db.execute("REPLACE INTO message VALUES (?, 's', 0, ?)", (name, json.dumps(data)))
        return data | {"id": name}

    with closing(sqlite3.connect(tmp_path / f"{tool}.db", isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE message (id PRIMARY KEY, session_id, time_updated, data)")
        put("msg_2cb863a28001xzrf7vYOoCuX97", began_ms, input=0, output=0)
        older = put("old", began_ms - 1, input=10, output=5, reasoning=2)
        write(tmp_path / "storage/message/s/old.json", json.dumps(older, indent=2))
        assert buckets(scan(tool)) == [(10, 0, 0, 5, 2)]
        tokens = {"input": 600, "output": 250, "reasoning": 50, "total": 1_300}
        for name in ("msg_2cb863a28001xzrf7vYOoCuX97", "msg_2cb865e1d001042YIyVdf1whJd"):
            put(name, began_ms, **tokens, cache={"read": 400})
        db.execute("INSERT INTO message VALUES ('bad', 's', 0, '{')")

        assert (buckets(scan(tool)), scan(tool)) == ([(600, 400, 0, 300, 50)], [])
        assert [note.partition(".db, ")[2] for note in scan.notes] == [
            "row 4: is not JSON in UTF-8"
        ]


def test_amp_in_both_of_its_formats_and_after_a_fork(scan, tmp_path):
    def said(second, **counts):
        usage = {"model": "m", "timestamp": at(second), "cacheReadInputTokens": 400} | counts
        return {"role": "assistant", "messageId": second, "usage": usage}

    first = said(1, inputTokens=10, outputTokens=178, cacheCreationInputTokens=986)
    write(tmp_path / "T-a.json", {"id": "T-a", "messages": [{"role": "user"}, first]})
    write(tmp_path / "T-b.json", {"id": "T-b", "messages": [first, said(2, outputTokens=5)]})
    entry = {"model": "m", "timestamp": at(4), "tokens": {"input": 7, "output": 8}}
    ledger = {"events": [entry | {"toMessageId": 3}, entry]}
    write(tmp_path / "T-c.json", {"id": "T-c", "messages": [said(3)], "usageLedger": ledger})

    events = scan("amp")

    assert [each[:4] for each in buckets(events)] == [
        *[(0, 400, 0, 5), (7, 0, 0, 8)],
        *[(7, 400, 0, 8), (10, 400, 986, 178)],
    ]
    assert (events[0].session_id, scan.notes) == ("T-a", [])


def test_openclaw_as_it_grows_compressed_and_beside_its_older_file(scan, tmp_path):
    def said(name, output):
        message = {"role": "assistant", "model": "m", "usage": {"input": 10, "output": output}}
        return {"type": "message", "id": name, "timestamp": at(output), "message": message}

    def add(seq, entry, is_packed=False):
        text = json.dumps(entry)
        stored = (None, zstandard.compress(text.encode())) if is_packed else (text, None)
        db.execute(
            "INSERT INTO transcript_events VALUES ('s', ?, ?, ?, ?)", (seq, seq * 10**8, *stored)
        )

    header = {"type": "session", "id": "s", "cwd": "/home/ana/shop"}
    write(tmp_path / "s.jsonl.reset.2026-03-01T10-00-00.000Z", header, said("a", 1), said("z", 9))
    with closing(sqlite3.connect(tmp_path / "openclaw-agent.sqlite", isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode=WAL")
        db.execute(
            "CREATE TABLE transcript_events (session_id, seq, created_at, event_json, event_zstd)"
        )
        add(0, header)
        add(1, said("a", 1))
        first = scan("openclaw")
        add(2, said("b", 2), is_packed=True)
        [later] = scan("openclaw")

    assert (counts(first), scan.notes) == ([(10, 1), (10, 9)], [])
    assert (later.output_tokens, later.client, later.project) == (2, "openclaw", "shop")
