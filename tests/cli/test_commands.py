import json

import pytest

from meterbook.cli.main import app, run
from tests.support.harness import call, control, pick, sample_data

MARCH = ("--start", "2026-03-01", "--end", "2026-04-01")


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content)
        return name

    return write


def words(ran):
    assert ran.code == 0, ran.err
    return [line.split() for line in ran.out.splitlines()]


def test_a_real_trace(cli):
    trace = sample_data("trace-azure-2023-conv.csv")
    columns = (
        "event_time=TIMESTAMP",
        "input_tokens=ContextTokens",
        "output_tokens=GeneratedTokens",
    )
    command = ("import", trace, *(f"--map={c}" for c in columns), "--set", "model=gpt-4o-mini")
    micros = 0
    for line in trace.read_text().splitlines()[1:]:
        _, prompt, reply = line.split(",")
        micros += round(int(prompt) * 15 + int(reply) * 60, -2) // 100  # half to even

    assert "19,366 added" in cli(*command).out
    assert "0 added, 19,366 already there" in cli(*command).out
    report = words(cli("report", "--start", "2023-11-16", "--end", "2023-11-18"))
    assert ["Total", "19,366", "22,361,870", "4,088,665", f"5.{micros - 5_000_000}"] in report
    assert cli("verify").code == 0


def test_import_reports_bad_rows_and_loads_the_rest(books, cli, file):
    rows = (
        "event_time,output_tokens,note\n" + "2026-03-01,1,\n" * 2 + "1999-01-01,1,\n2026-04-01,5,\n"
    )
    command = ("import", file("calls.csv", rows), "--set", "model=m", "--org", "acme")

    assert "3 sound, none stored" in cli(*command, "--dry-run").out
    assert books.diagnostics()["head_seq"] == 0
    ran = cli(*command, "--until", "2026-04-01")

    assert (ran.code, books.amount(org_id="acme")) == (1, 20)
    assert ran.err.splitlines() == [
        "Columns not used: 'note'",
        "line 4: event_time: is before the year 2000 (a number counts milliseconds)",
    ]
    assert "1 added, 2 already there, 1 rejected" in cli(*command).out


def test_report_as_a_table_and_as_json(books, cli):
    books.send(
        call("a", output_tokens=100, account_id="ana"),
        call("b", output_tokens=1, model="[red]\x1b[2J"),
        call("c", model="silent"),
    )

    table = words(cli("report", *MARCH, "--by", "model"))
    as_json = json.loads(cli("report", *MARCH, "--where", "account=ana", "--json").out)

    assert table[2:5] == [
        ["m", "1", "0", "100", "0.001000"],
        ["[red]\\x1b[2J", "1", "0", "1", "unpriced"],
        ["silent", "1", "0", "0", "unmeasured"],
    ]
    assert as_json == books.get("/v1/stats/overview", start=MARCH[1], end=MARCH[3], account="ana")


def test_pricing_a_model_afterwards(books, cli, file):
    books.send(call("a", model="ours", input_tokens=1_000, account_id="ana"))
    toml = '[[prices]]\nmodel = "ours"\neffective_from = 2026-01-01\ninput = 0.1\noutput = "4"\n'

    assert "Added 1 price" in cli("prices", "load", file("prices.toml", toml)).out
    assert words(cli("prices", "list"))[3][:4] == ["2", "ours", "2026-01-01T00:00:00+00:00", "0.1"]
    assert "would book +0.000100 on 1 execution" in cli("ledger", "settle").out
    assert books.amount() == 0
    assert "Booked +0.000100" in cli("ledger", "settle", "--commit").out

    cli("prices", "load", file("prices.toml", toml.replace("0.1", "0.3")))
    assert "Booked +0.000200" in cli("ledger", "reprice", *MARCH, "--commit").out
    assert ["input_tokens", "1,000", "0.3", "1,000,000", "300"] in words(
        cli("ledger", "explain", "a")
    )
    assert "Multiplier: 1.2\n" in cli("prices", "catalogue", "--multiplier", "1.20").out


def test_ledger_commands(books, cli):
    books.send(call("a", output_tokens=100_000, account_id="ana"))

    for _ in range(2):
        assert cli("ledger", "topup", "ana", "12.50", "--id", "invoice-1").code == 0
    cli("ledger", "adjust", "ana", "-0.000001", "--reason", "rounding")
    cli("ledger", "refund", "a", "0.25")

    assert words(cli("ledger", "balances"))[2] == ["ana", "11.749999"]
    listed = json.loads(cli("ledger", "entries", "--kind", "adjustment", "--json").out)
    assert [pick(e, "balance_delta_micros reason") for e in listed["items"]] == [(-1, "rounding")]
    assert words(cli("ledger", "entries", "--limit", "1"))[2][-2:] == ["-0.250000", "+0.250000"]


def test_token_commands(books, cli):
    token = cli("tokens", "create", "--role", "user", "--account", "ana").out.strip()

    def status():
        headers = {"Authorization": f"Bearer {token}"}
        return books.client.get("/v1/stats/overview", headers=headers).status_code

    assert status() == 200
    cli("tokens", "revoke", words(cli("tokens", "list"))[2][0])
    assert status() == 401


def test_review_and_dead_letter_commands(books, cli):
    books.control(control("c", credential_id="up"))
    books.send(call("held", virtual_key_id="k", credential_id="x", output_tokens=1))
    books.send(call("early", at="2026-08-09", output_tokens=2))

    assert words(cli("reviews", "list"))[2][0] == "held"
    assert "0 reviews; 1 still open" in cli("reviews", "rejudge", "k").out
    assert cli("reviews", "resolve", "held", "--to-account", "bo").out == "Billed 0.000010 to bo.\n"
    assert words(cli("dead-letters", "list"))[2][:2] == ["default", "early"]
    assert cli("dead-letters", "replay", "--force").out == "Replayed 1 event.\n"
    assert books.balances() == {"": -20, "bo": -10}


def test_an_error_is_one_line_that_names_its_cause(cli, file):
    file("junk.db", "not a database " * 100)
    commands = {
        "missing.csv": ("import", "missing.csv"),
        "start": ("report", "--start", "soon"),
        "--from: ": ("keys", "assign", "k", "--account", "ana", "--from", "soon"),
        "colour": ("report", "--where", "colour=red"),
        "month: must be like 2026-11": ("statement", "--month", "11/2026"),
        "must be one of adjustment, charge,": ("ledger", "entries", "--kind", "bill"),
        "Choose from: service, admin, viewer, ingest, proxy, user": ("tokens", "create"),
        "account: none begins with 0123456789ab": ("ledger", "topup", "0123456789ab...", "5"),
        "key: none begins with 0123456789ab": ("report", "--where", "key=0123456789ab…"),
        "--bogus": ("report", "--bogus"),
        "six places": ("ledger", "topup", "ana", "0.0000001"),
        "no such event": ("ledger", "refund", "nothing", "1"),
        "prices[0]": ("prices", "load", file("bad.toml", '[[prices]]\nmodel = "m"')),
        "postgresql://": ("verify", "--database", "mysql://x"),
        "not a database": ("verify", "--database", "sqlite:///junk.db"),
        "Moon": ("import", "junk.db", "--timezone", "Moon"),
    }

    for cause, command in commands.items():
        ran = cli(*command)
        assert (ran.code > 0, ran.err.count("\n"), cause in ran.err) == (True, 1, True), ran.err


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_mistyped_folder_is_pointed_out(cli, tmp_path):
    told = [cli("report", "--data", "typo").err for _ in range(2)]

    assert told[0].startswith(f"There were no books in {tmp_path / 'typo'}, so new ones were begun")
    assert told[1] == ""


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_forgotten_server_gets_no_key_from_new_books(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("METERBOOK_DATA")
    monkeypatch.setattr("meterbook.core.system.settings.user_data_dir", lambda *_, **__: "own")

    ran = cli("keys", "create", "--account", "ana")

    assert (ran.code, "give --to" in ran.err, (tmp_path / "own").exists()) == (1, True, False)
    assert "were begun" in cli("keys", "create", "--account", "ana", "--data", "there").err


def test_commands_about_what_is_there_fail_where_there_are_no_books(cli):
    for command in ("verify", "budgets list", "export ledger", "keys revoke k", "rebuild"):
        ran = cli(*command.split())
        assert (ran.code, ran.err.startswith("error: there are no books in")) == (1, True)


def test_help_cuts_no_summary_at_80_columns(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    for group in [[], *([group.name] for group in app.registered_groups)]:
        run([*group, "--help"])
        assert "..." not in capsys.readouterr().out.split("Commands:")[1]
