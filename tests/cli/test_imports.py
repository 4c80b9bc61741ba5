"""Importing the same calls twice, and undoing."""

import json
from contextlib import closing
from hashlib import sha256
from unittest.mock import patch

import pytest

from meterbook.ops.importing.destinations import Books
from tests.ingest.sources.coding_tools import reply, session, totals, write
from tests.support.harness import SERVICE_TOKEN, call, pick
from tests.support.upstream import Upstream, plain

ROWS = "event_time,model,output_tokens\n2026-03-01 10:00:07,m,100\n2026-03-02 11:00:09,m,200\n"


@pytest.fixture
def load(cli, tmp_path):
    def load(content, *options):
        (tmp_path / "calls.csv").write_text(content, encoding="utf-8")
        return cli("import", tmp_path / "calls.csv", *options)

    return load


def undo_as_told(cli, ran, *more):
    return cli(*ran.out.splitlines()[-1].partition(": meterbook ")[2].split(), *more)


def test_an_archived_import_is_undone_and_imported_again(books, cli, load):
    ran = load(ROWS)
    books.archive("2026-04-01")

    preview = undo_as_told(cli, ran)
    assert ("-0.003000" in preview.out, books.amount()) == (True, 3_000)
    undo_as_told(cli, ran, "--commit")
    assert pick(books.totals(), "requests total_tokens amount_micros") == (0, 0, 0)
    load(ROWS)

    assert pick(books.totals(), "requests amount_micros") == (2, 3_000)
    assert [kind for kind, *_ in books.postings()] == ["charge"] * 2 + ["correction"] * 2 + [
        "charge"
    ] * 2
    listed = json.loads(cli("imports", "list", "--json").out)["items"]
    assert [pick(each, "name state added") for each in listed] == [
        ("calls.csv", "standing", 2),
        ("calls.csv", "undone", 2),
    ]
    assert books.requests()[0]["executions"][0]["import_id"] == listed[0]["id"]


def test_what_another_import_holds_stays_and_what_was_only_revised_goes_back(books, cli, load):
    header = "event_id,revision,event_time,model,output_tokens\n"
    first = load(header + "a,0,2026-03-01,m,1\nb,0,2026-03-01,m,10\n")
    second = load(header + "a,0,2026-03-01,m,1\nb,1,2026-03-01,m,30\nc,0,2026-03-01,m,100\n")

    result = json.loads(undo_as_told(cli, second, "--commit", "--json").out)

    assert (pick(result, "removed reverted kept"), books.amount()) == ((1, 1, 1), 110)
    load(header + "b,1,2026-03-01,m,30\n")
    undo_as_told(cli, first, "--commit")
    assert books.amount() == 300


@pytest.mark.parametrize(
    "again", [[ROWS, "--set", "project=search"], [ROWS.replace(":07", "").replace(":09", "")]]
)
def test_a_repeat_under_other_ids_is_refused_and_can_replace_the_earlier_one(books, load, again):
    earlier = load(ROWS).out.split()[-1]

    refused = load(*again)
    assert (refused.code, earlier in refused.err, books.amount()) == (1, True, 3_000)
    replaced = load(*again, "--replace")

    assert (books.amount(), "Warning" in replaced.err) == (3_000, False)


def days_of(first, last, time="10:00:07", more=""):
    rows = (f"2026-03-{day:02} {time},m,{day}{more}" for day in range(first, last + 1))
    return "\n".join(["event_time,model,output_tokens" + (more and ",account"), *rows])


@pytest.mark.parametrize(
    "again",
    [
        [days_of(10, 20), "--set", "project=search"],
        [days_of(10, 20, "10:00")],
        [days_of(10, 20, more=",ana")],
    ],
    ids=["another option", "no seconds", "another column"],
)
def test_a_file_that_repeats_one_row_under_another_id_is_refused(books, load, again):
    earlier = load(days_of(1, 10)).out.split()[-1]

    refused = load(*again)
    assert f"{earlier} has some of these rows, such as that of 2026-03-10 10:00" in refused.err
    assert (refused.code, books.amount()) == (1, 550)

    assert (load(*again, "--replace").code, books.amount()) == (0, 2_100)


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize("column", ["billable_amount", "units.images", "web_search_requests"])
def test_one_repeated_row_with_no_tokens_is_found_too(books, load, column):
    first, later = (days_of(*days).replace("output_tokens", column) for days in ((1, 10), (10, 20)))
    load(first)

    codes = [load(later, "--set", "project=p", *more).code for more in ([], ["--replace"])]

    assert (codes, books.totals()["requests"]) == ([1, 0], 20)
    load(first, "--set", "account=bo", "--replace", "--since", "2026-03-09")
    assert books.totals()["requests"] == 22


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_repeat_is_found_in_a_grown_file_a_wider_range_another_org_and_the_queue(books, load):
    def in_org(content, org_id):
        return content.replace("\n", f",{org_id}\n").replace(org_id, "org_id", 1) + f",{org_id}"

    later = days_of(10, 20), "--set", "project=search"
    load(days_of(1, 10, more=",ana"))
    assert load(days_of(1, 12, more=",ana").replace("m,9,ana", "m,9,")).code == 1
    assert [load(*later, *more).code for more in (["--since", "2026-03-11"], [])] == [0, 1]

    assert load(in_org(days_of(1, 10), "acme")).code == 0
    assert load(in_org(later[0], "acme"), *later[1:]).code == 1

    with patch.object(Books, "project"):
        load(days_of(21, 25))
    assert load(days_of(25, 30), *later[1:]).code == 1
    assert (books.amount(org_id="default"), books.amount(org_id="acme")) == (3_250, 550)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_row_with_the_same_counts_at_another_second_or_of_another_account_is_booked(books, load):
    files = days_of(1, 10, more=",ana"), days_of(10, 20, more=",bo"), days_of(20, 30, "10:00:08")

    assert [load(each).code for each in files] == [0, 0, 0]
    assert books.amount() == 550 + 1_650 + 2_750


@pytest.mark.parametrize("engine", ["sqlite"])
def test_what_only_looks_like_a_repeat_is_booked(books, load):
    load(ROWS, "--until", "2026-03-02")
    load(ROWS, "--since", "2026-03-02")
    for more in (["--anyway"], []):
        assert load(ROWS, "--set", "account=bo", *more).code == 0
    for cost in "12":
        load(f"event_time,billable_amount\n2026-03-01,{cost}\n")

    assert books.amount() == 3_000 + 3_000 + 3_000_000


@pytest.mark.parametrize("engine", ["sqlite"])
def test_rows_that_share_little_but_their_minute_are_no_repeat(load):
    others = {
        "account,units.images": ("ana,3", "bo,9"),
        "model,billable_amount": ("dall-e,20", "sora,20"),
        "account,outcome": ("ana,error", "bo,error"),
        "event_id,output_tokens": ("a,1", "b,1"),
    }
    for day, (columns, rows) in enumerate(others.items(), 1):
        for row in rows:
            ran = load(f"event_time,{columns}\n2026-03-0{day},{row}\n")
            assert (row, ran.code, ran.err) == (row, 0, "")

    grown = "event_time,account,units.images\n2026-03-01,ana,3\n2026-03-09,ana,1\n"
    assert "nothing was booked" in load(grown, "--set", "project=p").err


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_row_whose_ok_was_taken_for_a_failure_is_the_same_row(books, load):
    row = b'{"event_time":1772323200000,"model":"m","output_tokens":100,"request_status":"ok"}'
    as_released = {"status": "ok", "source": "table", "output_tokens": 100}
    books.send(call(f"row-{sha256(row).hexdigest()[:24]}-1", "2026-03-01T00:00Z", **as_released))

    load("event_time,model,output_tokens,outcome\n2026-03-01,m,100,ok\n2026-03-02,m,1,ok\n")

    assert pick(books.totals(), "requests failed amount_micros") == (2, 1, 1_010)
    assert (books.diagnostics()["conflicts"], books.breaches()) == (0, [])


def test_a_correction_of_one_row_does_not_advise_undoing_all_the_others(books, load):
    load(ROWS)

    ran = load(ROWS.partition("2026-03-02")[0], "--set", "account=ana", "--replace")

    assert (books.balances(), "Warning" in ran.err) == ({"": -2_000, "ana": -1_000}, False)


def test_a_file_that_has_only_grown_gives_no_warning(load):
    load(ROWS)

    assert "Warning" not in load(ROWS + "2026-03-03,m,5\n").err


def test_logs_of_proxied_calls_add_nothing_and_come_back_after_an_undo(books, cli, tmp_path):
    write(tmp_path / "a.jsonl", reply(100), reply(7, "msg_2", "req_2"))
    books.send(call("p", source="proxy", response_id="msg_1", input_tokens=10, output_tokens=100))
    arguments = ["import", tmp_path / "a.jsonl", "--format", "claude-code"]

    ran = cli(*arguments)
    assert (books.amount(), books.amount(session="s1", project="shop")) == (1_110, 1_110)
    undo_as_told(cli, ran, "--commit")
    assert (books.amount(), books.amount(session="s1")) == (1_020, 0)
    cli(*arguments)
    assert books.amount() == 1_110


def test_a_log_with_no_response_ids_counts_once_beside_the_proxy(books, cli, tmp_path):
    def logged(day):
        said = {"type": "gemini", "model": "m", "tokens": {"input": 10, "output": 100}}
        lines = [said | {"id": n, "timestamp": f"{day}T10:0{n}:00Z"} for n in "0123456"]
        log = write(tmp_path / f"{day}.jsonl", {"sessionId": day}, *lines)
        assert "twice" not in cli("import", log, "--format", "gemini-cli").err

    def proxied(day):
        same = {"source": "proxy", "client": "gemini-cli", "input_tokens": 10, "output_tokens": 100}
        # The first is the log's first. Each of the others differs from the log's in one way.
        changes = [{}, {"client": "codex"}, {"session_id": "other"}, {"model": "x"}]
        changes += [{"output_tokens": 99}, {"input_tokens": 9, "cache_read_input_tokens": 1}]
        changes += [{"at": f"{day}T10:06:30Z", "occurred_at": f"{day}T10:06:11Z"}]
        for n, change in enumerate(changes):
            times = {"at": f"{day}T10:0{n}:20Z", "occurred_at": f"{day}T10:0{n}:01Z"}
            books.send(call(f"{day}-{n}", response_id=f"{day}-{n}", **same | times | change))

    for day, order in {"2026-03-02": (logged, proxied), "2026-03-03": (proxied, logged)}.items():
        for report in order:
            report(day)
        assert books.totals(day)["requests"] == 13
        assert books.totals(day, source="proxy", session=day)["requests"] == 1

    write(tmp_path / "a.jsonl", *session("s"), totals(1_000, 100))
    counts = {"input_tokens": 1_000, "output_tokens": 100, "response_id": "r"}
    books.send(call("p", source="proxy", client="codex", session_id="s", **counts))
    cli("import", tmp_path / "a.jsonl", "--format", "codex")
    assert books.totals("2026-03-01")["requests"] == 1


def test_a_sessions_totals_are_approximate_where_the_proxy_saw_their_model(books, cli, tmp_path):
    used = {"m": {"usage": {"inputTokens": 10, "outputTokens": 1}, "requests": {"count": 2}}}
    ended, days = {"type": "session.shutdown", "data": {"modelMetrics": used}}, ("01", "02")
    books.send(call("p", source="proxy", client="openai-node", output_tokens=1))

    for day in days:
        log = write(tmp_path / f"{day}.jsonl", ended | {"timestamp": f"2026-03-{day}T10:00:00Z"})
        cli("import", log, "--format", "copilot-cli")

    assert [books.totals(f"2026-03-{day}")["approximate"] for day in days] == [2, 0]


def test_an_import_to_a_server_is_undone_there_by_an_admin(serve, cli, load, tmp_path):
    server = serve()
    server.price()
    token = server.post("/v1/tokens", role="ingest", org_id="default")["token"]
    to = ["--to", server.url, "--data", tmp_path / "laptop"]
    import_id = load(ROWS, *to, "--token", token).out.split()[-5]
    server.catch_up()

    assert "403" in cli("imports", "undo", import_id, "--commit", *to, "--token", token).err
    assert cli("imports", "undo", import_id, "--commit", *to, "--token", SERVICE_TOKEN).code == 0
    assert server.amount() == 0
    assert "calls.csv" in cli("imports", "list", *to, "--token", SERVICE_TOKEN).out
    assert server.collect(call("late", import_id=import_id))["rejected"] == 1


@pytest.mark.from_nothing
@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_time_with_no_zone_is_in_the_zone_of_the_books_that_it_is_sent_to(serve, load, tmp_path):
    server = serve("--timezone", "Asia/Tokyo")
    token = server.post("/v1/tokens", role="ingest", org_id="default")["token"]
    to = ["--to", server.url, "--token", token, "--data", tmp_path / "laptop"]

    load(ROWS, *to)
    load(ROWS.replace("03-0", "04-0"), *to, "--timezone", "Europe/Paris")
    server.catch_up()

    times = sorted(each["occurred_at"] for each in server.requests())
    assert [at[5:13] for at in times] == ["03-01T01", "03-02T02", "04-01T08", "04-02T09"]

    server.stop()
    refused, kept = load(ROWS, *to), load(ROWS.replace(",m,", "Z,m,"), *to)
    assert (refused.code, "give --timezone" in refused.err, refused.out) == (1, True, "")
    assert ("2 for the server" in kept.out, "the calls are kept" in kept.err) == (True, True)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_an_older_server_is_sent_nothing(load):
    with closing(Upstream()) as older:
        older.replies += [plain({"message": "this node has no such route"}, 404)]
        ran = load(ROWS, "--to", older.url, "--token", "t")

    assert (ran.code, [seen.path for seen in older.seen]) == (1, ["/v1/imports/describe"])
    assert "of this version; upgrade it" in ran.err


@pytest.mark.parametrize("has_ids", [True, False])
def test_replacing_takes_back_only_the_rows_held_again_and_keeps_their_refunds(
    books, load, has_ids
):
    def table(*rows):
        lines = [f"2026-03-01 10:{n:02},m,{account},{tokens},e{n}" for n, account, tokens in rows]
        last = "event_id" if has_ids else "note"
        return "\n".join([f"event_time,model,account_id,output_tokens,{last}", *lines])

    load(table(*((n, "ana", 100) for n in range(40))))
    books.entry("r", "refund", 300, event_id=books.requests()[-1]["executions"][0]["event_id"])
    corrections = table((0, "bo", 100), (1, "ana", 150), (50, "ana", 1))

    preview = load(corrections, "--replace", "--dry-run")
    assert ("holds 2 again" in preview.err, "-0.001700" in preview.err) == (True, True)
    assert books.amount() == 39_700
    load(corrections, "--replace")

    assert books.balances() == {"ana": -(38_000 + 1_500 + 10), "bo": -700}


def test_replacing_logs_keeps_those_that_the_tool_has_deleted(books, cli, tmp_path):
    logs = ("import", tmp_path / "logs", "--format", "claude-code")
    write(tmp_path / "logs/old.jsonl", reply(5))
    write(tmp_path / "logs/new.jsonl", reply(7, "msg_2", "req_2"))
    cli(*logs)
    (tmp_path / "logs/old.jsonl").unlink()

    cli(*logs, "--set", "account=a", "--replace")

    assert [books.totals(**of)["output_tokens"] for of in ({}, {"account": "a"})] == [12, 7]


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_exported_executions_give_other_books_the_same_totals(
    books, cli, open_with, tmp_path, ending
):
    books.put("/v1/markups/all", multiplier="1.3", effective_from="2026-01-01")
    writes = {"cache_creation_input_tokens": 90, "cache_creation_1h_input_tokens": 40}
    books.send(
        call("-a", output_tokens=7, subscription=True, tags={"x": "=1;+2"}, project="@p", **writes),
        call("try", status="error", http_status_code=429, request_id="r", account_id="007"),
        call("retry", billable_amount="1.25", revision=2, request_id="r", account_id="007"),
        call("unpriced", model="unknown", input_tokens=5, source="proxy", response_id="x"),
        call("unsure", input_tokens=5, units={"input_audio_seconds": 1.5}, request_count=3),
        call("cut", status="canceled", output_tokens=3, usage_quality="partial"),
        call("no", status="rejected"),
    )
    books.entry("r", "refund", 1_000_000, event_id="retry")
    file, data = tmp_path / f"calls.{ending}", tmp_path / "other"
    cli("export", "executions", "--start", "2026-01-01", "-o", file)

    assert "0 added, 7 already there" in cli("import", file).out
    assert "7 added" in cli("import", file, "--data", data, "--timezone", "UTC").out

    other = open_with(data=str(data), database=None)
    for of in ({}, {"plan": "subscription", "tag.x": "=1;+2", "project": "@p"}, {"account": "007"}):
        here, there = (each.totals(**of) for each in (books, other))
        assert here["requests"] > 0
        assert there == here | {"charge_micros": here["amount_micros"], "refund_micros": 0}
    assert (books.diagnostics()["conflicts"], other.breaches()) == (0, [])
