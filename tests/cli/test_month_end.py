import json
import re
import shlex
from pathlib import Path

from tests.support.harness import call, ms

PAGE = Path(__file__).parents[2] / "docs" / "month-end.md"
USAGE = (
    "usage_date_utc,model_version,api_key,usage_input_tokens_no_cache,usage_output_tokens\n"
    "2026-11-03,claude-haiku-4-5,k,1000000,0\n"
)
COST = "usage_date_utc,model,cost_usd\n2026-11-02,Claude Opus 4.6,9.97\n2026-11-02,Storage,0.03\n"


def test_the_manuals_commands(books, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("usage.csv").write_text(USAGE)
    Path("cost.csv").write_text(COST)
    cli("directory", "set", "account", "ana", "--team", "research", "--since", "2026-01-01")
    opus = {"provider_code": "anthropic", "model": "claude-opus-4-6", "billable_amount": "9.97"}
    books.now_ms = ms("2026-11-03T00:00Z")
    books.send(call("a", "2026-11-02T10:00:00Z", account_id="ana", **opus))
    printed = {}

    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S):
        for line in block.splitlines():
            if " ID " in line:
                line = line.replace(
                    "ID", json.loads(cli("imports", "list", "--json").out)["items"][0]["id"]
                )
            command, *rest = shlex.split(line)[1:]
            printed[command] = cli(command, *rest).out

    assert "1 added" in printed["import"]
    assert "The books explain 99.7% of this bill" in printed["reconcile"]
    assert "9.97" in printed["statement"]
    assert Path("focus.csv").read_text().count("claude-opus-4-6") == 2
    november = json.loads(cli("statement", "--month", "2026-11", "--json").out)
    assert (november["is_final"], november["lines"][-1]["balance_micros"]) == (True, -9_970_000)
