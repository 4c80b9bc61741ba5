import json
import re
import shlex
from pathlib import Path

from tests.support.harness import call, ms, pick
from tests.support.manual import ROOT, blocks

BILL = "usage_date_utc,model,cost_usd\n2026-11-02,Claude Opus 4.6,600.00\n"


def test_the_manuals_month(books, cli):
    def run(block):
        ran = {line.split()[1]: cli(*shlex.split(line)[1:]) for line in block.splitlines()}
        assert [each.err for each in ran.values() if each.code] == []
        return {command: each.out for command, each in ran.items()}

    before, after = blocks("reselling.md", "A month", "sh")
    Path("cost.csv").write_text(BILL)
    opus = {"provider_code": "anthropic", "model": "claude-opus-4-6", "at": "2026-11-02T10:00Z"}
    books.now_ms = ms("2026-11-03T00:00Z")

    run(before)
    # At $25 for a million tokens of output.
    books.send(call("req_7", account_id="acme", output_tokens=16_000_000, **opus))
    books.send(call("req_8", account_id="globex", output_tokens=8_000_000, **opus))
    printed = run(after)

    assert "The books explain 100.0% of this bill" in printed["reconcile"]
    page = (ROOT / "docs/reselling.md").read_text()
    rows = re.findall(r"^\| ([^|\n]+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", page, re.MULTILINE)
    assert len(rows) == 2
    for name, *figures in rows:
        row = f"{re.escape(name)} .* " + " +".join(f"{n}0000" for n in figures)
        assert re.search(row, printed["report"])
    assert ("480.00" in printed["statement"], "400" in printed["statement"]) == (True, False)
    focus = cli("export", "focus", "--start", "2026-11-01", "--format", "jsonl").out.splitlines()
    costs = [pick(json.loads(line), "BilledCost ListCost") for line in focus]
    assert [tuple(map(float, each)) for each in costs] == [(400, 400), (200, 200)]
    assert "A markup of 1.1 makes the amount 220.0" in cli("ledger", "explain", "req_8").out
    assert "account=globex" in cli("markups", "list").out
    mistyped = "markups set x --multiplier 2 --effective-from 2026-11-01 --where account=Acme"
    assert "did you mean 'acme'" in cli(*mistyped.split()).err
    assert (cli("markups", "remove", "list").code, len(books.all("/v1/markups"))) == (0, 1)
