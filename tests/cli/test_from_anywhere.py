"""A command does the same over HTTP as beside the books."""

import re
import shlex

import pytest
from typer.main import get_command

from meterbook.cli.main import app
from tests.support.harness import SERVICE_TOKEN, call

MARCH = "--start 2026-03-01 --end 2026-04-01"
FILES = {
    "staff.csv": "id,name,team\nana,Ana,R&D\nbo,Bo,ops\n",
    "bill.csv": "day,model,amount\n2026-03-01,m,0.01\n",
    "books.yaml": "prices: [{model: y, effective_from: 2026-01-01, input: 0.1, output: 0}]",
    "prices.toml": '[[prices]]\nmodel = "x"\neffective_from = 2026-01-01\ninput = 0.1\noutput = 4',
}
CHANGES = {
    "directory load staff.csv": "Changed 2;",
    "directory set account Bo --name 'Bo B'": "Changed 1;",
    "keys create --staff staff.csv --model 'gpt-*' --cap 5": "mb",
    "keys assign k --account Ana --from 2026-01-01": "would move",
    "prices load prices.toml": "Added 1 price",
    "apply books.yaml --commit": '    input: "0.1"',
    "prices catalogue --multiplier 1.1": "Multiplier: 1.1",
    "ledger settle --commit": "Booked +0.000004",
    "ledger topup Ana 12.50": "+12.500000 for ana",
    "ledger refund a 0.0001": "+0.000100 for ana",
    "budgets set 'R&D é?' --limit 5 --where team='R&D'": "Set the budget",
    "channels set hook --webhook http://127.0.0.1:9/ --alert budget.threshold": "whsec_",
    "bills load bill.csv --provider acme": "Stored 0.010000",
    "markups set m --multiplier 2 --effective-from 2026-04-01 --where account=Ana": "markup",
    "fixed-costs set seat --amount 20 --from-month 2026-03 --account Ana": "seat",
    "dead-letters replay": "Replayed 0",
    "close --month 2026-03": "Closed 2026-03",
    "offboard bo": "Ended 1 key",
    "erase bo": "would offboard",
}
READINGS = [
    *(
        f"{what} list"
        for what in ["budgets", "channels", "bills", "directory", "prices", "holds", "imports"]
    ),
    *(f"{what} list" for what in ["reviews", "dead-letters", "sign-ins", "tokens", "keys"]),
    *("markups list", "fixed-costs list"),
    *(f"report {MARCH} {view}" for view in ("", "--by team,model", "--kinds", "--compare")),
    f"report {MARCH} --by day --tz Asia/Tokyo --where 'account=(the org)' --where account=Ana",
    *("report --forecast", "keys list --issued", "ledger balances", "ledger entries --limit 2"),
    *("audit", "alerts", "quotas", "reconcile --month 2026-03 --provider acme"),
    "statement --month 2026-03 --account ''",
]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_commands_reach_a_server(serve, cli, tmp_path, monkeypatch):
    def remote(line, token=SERVICE_TOKEN):
        return cli(*shlex.split(line), "--to", server.url, "--token", token, "--data", "none")

    def timeless(ran):
        assert ran.code == 0, ran.err
        return re.sub(r'"(\w+_at|as_of|\w*lag\w*)": [^\n]*', "", ran.out)

    server = serve()
    server.price()
    server.collect(
        call("a", account_id="ana", output_tokens=100),
        call("b", model="x", output_tokens=1, virtual_key_id="k"),
    )
    server.catch_up()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    for line, said in CHANGES.items():
        assert said in timeless(remote(line)), line
    server.catch_up()
    files = [f"export ledger {MARCH} --basis occurred", "statement --month 2026-03 --csv"]
    files.append("export ledger --after 0 -o feed.csv")
    for line in (*READINGS, *(f"{line} --json" for line in READINGS), *files, "ledger explain a"):
        assert timeless(remote(line)) == timeless(cli(*shlex.split(line))), line
    feed = "export ledger --after 1 -o feed.csv"
    assert int(remote(feed).out) == int(cli(*feed.split()).out) > 1
    key_id = next(key["id"] for key in server.all("/v1/keys") if key["account_id"] == "ana")
    for line in (f"keys edit {key_id} --clear cap", f"keys rotate {key_id} --overlap 1h"):
        assert remote(line).code == 0, line
    assert remote("budgets remove 'R&D é?'").code == 0
    assert f"cap-{key_id}" not in remote("budgets list").out

    own = remote("tokens create --role user --account Ana").out.strip()
    assert re.search(r"Total +1 +0.000900", remote(f"report {MARCH}", own).out)
    assert "403: a token with the role user may not" in remote("ledger topup ana 1", own).err
    assert "401" in remote("budgets list", "wrong").err
    assert "did you mean 'ana'" in remote("ledger topup ANA 1").err
    assert not (tmp_path / "none").exists()
    monkeypatch.setenv("METERBOOK_TO", server.url)
    assert "needs --token" in cli("audit").err
    monkeypatch.setenv("METERBOOK_TOKEN", own)
    assert "403" in cli("audit").err


def test_only_commands_that_need_the_books_themselves_cannot_name_a_server():
    top = get_command(app).commands.values()
    commands = [c for each in top for c in getattr(each, "commands", {"": each}).values()]

    local = {c.name for c in commands if not {"to", "token"} <= {each.name for each in c.params}}

    assert local == {
        *("up", "demo", "serve", "proxy"),
        *("verify", "rebuild", "archive", "backup", "restore"),
    }
