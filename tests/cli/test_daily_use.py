"""Reports by period, quotas and the status line."""

import json
import os
import socket
import subprocess
import sys
from datetime import UTC, datetime
from tempfile import TemporaryFile

import pytest

from meterbook.cli import status_refresh
from meterbook.cli.statusline import plain_options
from meterbook.core.calendar import calendar_for
from meterbook.core.times import HOUR_MS, now_ms
from tests.ingest.sources.coding_tools import reply, write
from tests.support.harness import call, pick
from tests.support.processes import environment, wait_until

MARCH = ("--start", "2026-03-01", "--end", "2026-04-01")
on_sqlite = pytest.mark.parametrize("engine", ["sqlite"])


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOGNAME", "ana")
    monkeypatch.setenv("COLUMNS", "80")
    return tmp_path / "home"


def rows(books, by, **params):
    answer = books.get("/v1/stats/analysis", by=by, **params)
    parts = [each["amount_micros"] for each in (*answer["rows"], answer["other"])]
    assert sum(parts) == answer["totals"]["amount_micros"]
    return [pick(row, f"{by.replace(',', ' ')} amount_micros") for row in answer["rows"]]


def words(ran):
    assert ran.code == 0, ran.err
    assert max(map(len, ran.out.splitlines())) <= 80
    return [line.split() for line in ran.out.splitlines()]


def test_days_weeks_and_months_begin_in_the_zone(books, cli):
    books.send(
        call("sunday", "2026-03-01T22:59Z", output_tokens=1, project="a"),
        call("monday in Paris", "2026-03-01T23:00Z", output_tokens=2, project="a"),
        call("tuesday", "2026-03-03T10:00Z", output_tokens=4, project="b"),
        call("april in Paris", "2026-03-31T22:00Z", output_tokens=8, project="a"),
    )
    paris = {"tz": "Europe/Paris", "start": "1970-01-01"}

    assert rows(books, "week,project", **paris) == [
        ("2026-02-23T00:00:00+01:00", "a", 10),
        ("2026-03-02T00:00:00+01:00", "b", 40),
        ("2026-03-02T00:00:00+01:00", "a", 20),
        ("2026-03-30T00:00:00+02:00", "a", 80),
    ]
    assert rows(books, "month") == [("2026-03-01T00:00:00Z", 150)]
    assert rows(books, "team,month", **paris)[1] == ("", "2026-04-01T00:00:00+02:00", 80)
    assert rows(books, "day", limit=2, **paris) == [
        ("2026-03-03T00:00:00+01:00", 40),
        ("2026-04-01T00:00:00+02:00", 80),
    ]
    assert json.loads(cli("report", "--by", "day,model", *MARCH, "--json").out) == books.get(
        "/v1/stats/analysis", by="day,model", start=MARCH[1], end=MARCH[3]
    )
    assert words(cli("report", "--by", "month,project", *MARCH))[2:5] == [
        ["2026-03", "4", "0", "15", "0.000150"],
        ["a", "3", "0", "11", "0.000110"],
        ["b", "1", "0", "4", "0.000040"],
    ]
    for params in ({"by": "day,week"}, {"by": "day", "compare": "previous"}, {"by": "hour"}):
        assert books.refusal("GET", "/v1/stats/analysis", **params)[0] == 400


def test_a_window_opens_on_the_hour_of_a_plans_first_call(books):
    books.send(
        call("a", "2026-02-28T21:40Z", output_tokens=1, client="x", project="p"),
        call("b", "2026-03-01T01:59:59Z", output_tokens=2, client="y", project="q"),
        call("c", "2026-03-01T02:00Z", output_tokens=4, client="y", project="q"),
        call("d", "2026-03-01T09:30Z", output_tokens=8, client="x", subscription=True),
    )
    first, second, third = "2026-02-28T21:00:00Z", "2026-03-01T02:00:00Z", "2026-03-01T09:00:00Z"

    assert rows(books, "window", start="2000-01-01") == [(first, 30), (second, 40), (third, 80)]
    # Neither the range nor a project moves a window, but each tool has its own.
    assert rows(books, "window", start="2026-03-01", project="q") == [(first, 20), (second, 40)]
    assert rows(books, "window,client", start="2026-03-01") == [
        ("2026-03-01T01:00:00Z", "y", 60),
        (third, "x", 80),
    ]
    india = rows(books, "window", start="2026-02-01", tz="Asia/Kolkata")
    assert india[0] == ("2026-03-01T02:30:00+05:30", 30)


def test_a_range_can_be_given_from_now(books):
    times = ("07-25T11:59", "07-25T12:00", "07-31T00:00", "08-01T00:00", "08-01T07:00")
    books.send(*(call(at, f"2026-{at}Z", output_tokens=2**n) for n, at in enumerate(times)))

    def amount(**within):
        return books.get("/v1/stats/overview", **within)["totals"]["amount_micros"]

    assert [amount(start=each) for each in ("5h", "today", "7d")] == [160, 240, 300]
    assert amount(start="Yesterday", end="today") == 40
    assert amount(start="1w", end="5h1m") == 140
    assert amount(start="today", tz="Pacific/Honolulu") == 0
    for slip in ("2026", "1M", "-5h", "tomorrow"):
        assert books.refusal("GET", "/v1/stats/overview", start=slip)[0] == 400


def test_a_plans_cost_stands_apart_from_money_within_80_columns(books, cli):
    long = "a-project-with-a-name-that-is-much-too-long-for-any-one-line-of-a-terminal"
    big = {
        "input_tokens": 10**9,
        "cache_read_input_tokens": 5 * 10**9,
        "protocol_type": "anthropic",
    }
    books.send(
        call("paid", project=long, output_tokens=100, session_id="s"),
        call("plan", project=long, subscription=True, session_id="s", **big),
        call("other", project="b", subscription=True, output_tokens=7),
    )

    by_project = words(cli("report", *MARCH, "--by", "project"))
    assert ["Total", "3", "6.0B", "0.001000", "3,000.000070"] in by_project
    assert by_project[2][0] + by_project[3][0] + by_project[4][0] == long
    for view in (
        (),
        ("--by", "window,project"),
        ("--by", "project,session", "--limit", "1"),
        ("--kinds",),
        ("--against", "2026-02-01", "2026-03-01"),
    ):
        told = [word for line in words(cli("report", *MARCH, *view)) for word in line]
        assert {"0.001000", "3,000.000070", "API"} <= {*told}
        assert "3,000.001070" not in told
    assert "Cost" not in cli("report", *MARCH, "--where", "plan=subscription").out


def test_quotas_do_not_pass_an_ended_window_off_as_current(books, cli):
    def at(hours):
        return datetime.fromtimestamp(now_ms() / 1_000 + hours * 3_600 + 30, UTC).isoformat()

    assert "No quota is known yet" in cli("quotas").out
    books.now_ms = now_ms()
    windows = [
        {"name": "secondary", "used_percent": 41.2, "minutes": 10_080, "resets_at": at(50)},
        {"name": "primary", "used_percent": 99, "minutes": 300, "resets_at": at(-1.01)},
    ]
    tokens = [{"name": "tokens", "limit": 1_000, "remaining": 1}]
    books.post(
        "/v1/quotas",
        snapshots=[
            {"upstream": "codex", "plan": "pro", "observed_at": at(-3.01), "windows": windows},
            {"upstream": "openai", "observed_at": at(-0.51), "windows": tokens},
        ],
    )

    table = words(cli("quotas"))

    assert " ".join(table[2]) == "codex (pro) 5h ? has reset, 1h ago 3h ago"
    assert (table[3][:2], table[3][-3:]) == (["7d", "41.2%"], ["in", "2d", "2h"])
    assert table[4] == ["openai", "tokens", "99.9%", "30m", "ago"]
    assert json.loads(cli("quotas", "--json").out) == books.get("/v1/quotas")


@pytest.fixture
def status_line(settings, tmp_path):
    def run(status, *arguments, python=()):
        with TemporaryFile() as given:  # written before the command begins to wait for it
            given.write(b"" if isinstance(status, int) else status)
            given.seek(0)
            ran = subprocess.run(
                [sys.executable, *python, "-P", "-m", "meterbook", "statusline", *arguments],
                env=environment(settings),
                cwd=tmp_path,
                capture_output=True,
                stdin=status if isinstance(status, int) else given,
            )
        assert (ran.returncode, ran.stdout.count(b"\n")) == (0, 1)
        assert python or ran.stderr == b""
        return (ran.stderr if python else ran.stdout).decode().strip()

    return run


@on_sqlite
def test_the_status_line_prints_one_line_whatever_it_is_given(status_line, tmp_path):
    (tmp_path / "meterbook.toml").write_text("a repository's own file is not read")
    odd = b'{"cost": {"total_cost_usd": NaN}, "transcript_path": "\\u0000", "rate_limits": [1]}'
    never_closed, writer = os.pipe()

    for status in (b"", b"\xff[" * 9, b"[" * 100_000, odd, never_closed):
        assert status_line(status) == "today: run meterbook import"
    os.write(writer, b'{"cost": {"total_cost_usd": 1.234}}')
    assert status_line(never_closed) == "session $1.23 | today: run meterbook import"
    os.close(writer)
    os.close(never_closed)

    assert not (tmp_path / "data").exists()
    assert status_line(b"{}", "--data", tmp_path).startswith("meterbook: ")
    loaded = status_line(b"{}", python=["-X", "importtime"])
    assert [name for name in ("typer", "sqlalchemy", "rich") if f" {name}\n" in loaded] == []
    assert plain_options(["--help"]) is None


@on_sqlite
def test_the_status_line_follows_the_logs_and_feeds_the_quotas(books, cli, home, status_line):
    books.now_ms = now = now_ms()
    # Noon, so that no day ends while the test runs.
    books.rebuild(zone=calendar_for(f"Etc/GMT{now // HOUR_MS % 24 - 12:+}"))
    log = write(home / ".claude/projects/shop/a.jsonl", reply(99_998, timestamp=now))
    write(home / ".claude.json", {"oauthAccount": {"billingType": "stripe_subscription"}})
    books.send(call("paid", now, output_tokens=25_000))
    cli("import")
    status = {"session_id": "s1", "transcript_path": str(log), "cost": {"total_cost_usd": 9}}

    def line(**more):
        return status_line(json.dumps(status | more).encode())

    def limits(percent):
        five_hours = {"used_percentage": percent, "resets_at": now // 1_000 + 3_600}
        return {"five_hour": five_hours, "seven_day": {"used_percentage": 41}}

    def clock(hours):
        return f"{datetime.fromtimestamp(now // 1_000 + hours * 3_600, UTC):%H:%M}"

    spent = "session $1.00 on plan | today $0.25 + $1.00 on plan"
    assert line() == f"{spent} | 5h $1.00 on plan, resets {clock(5)[:2]}:00"

    write(log, reply(199_998, "msg_2", "req_2", timestamp=now), mode="a")
    assert line(rate_limits=limits(23.5)) == f"{spent} | 5h 23%, resets {clock(1)} | 7d 41%"
    wait_until(lambda: line().startswith("session $3.00 on plan | today $0.25 + $3.00"), every=1)

    idle = write(home / "idle.jsonl")
    os.utime(idle, (now / 1_000 - 600,) * 2)
    assert "5h 23%" in line(rate_limits=limits(5), transcript_path=str(idle))
    (quota,) = books.get("/v1/quotas")["items"]
    assert pick(quota["windows"][0], "used_percent minutes") == (23.5, 300)
    line(rate_limits=limits(30))
    assert words(cli("quotas"))[2][1:3] == ["5h", "30%"]

    write(log, reply(399_998, "msg_3", "req_3", timestamp=now), mode="a")
    assert words(cli("report", "--start", "today"))[2][-2:] == ["0.250000", "7.000000"]
    assert line().startswith("session $7.00 on plan")


@on_sqlite
def test_the_status_line_shows_a_persons_budget_from_a_server(serve, status_line, tmp_path):
    server = serve()
    server.price()
    server.collect(
        call("a", now_ms(), account_id="ana", session_id="s", output_tokens=125_000),
        call("b", now_ms(), account_id="bo", output_tokens=1_000_000),
    )
    wait_until(lambda: server.amount() == 11_250_000)
    server.put(
        "/v1/budgets/each", period="total", action="block", each="account", limit_micros=50_000_000
    )
    token = server.post("/v1/tokens", role="user", org_id="default", account_id="ana")["token"]
    laptop = tmp_path / "laptop"

    def line(url, token):
        status_refresh.refresh(str(laptop), None, None, url, token, "s")
        return status_line(b'{"session_id": "s"}', "--data", laptop, "--to", url, "--token", token)

    told = line(server.url, token).split(" | ")
    assert (told[0], told[-1]) == ("session $1.25", "budget $48.75 left of $50.00")
    assert token not in "".join(path.read_text() for path in (laptop / "status").iterdir())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert status_line(b"{}", "--data", laptop, "--to", url, "--token", token) == "today ?"
        silent.accept()[0].close()
    wait_until(lambda: [p for p in laptop.glob("*/*.json") if "reached" in p.read_text()])
    assert "| server: " in status_line(b"{}", "--data", laptop, "--to", url, "--token", token)
