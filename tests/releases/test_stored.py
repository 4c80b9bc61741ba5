"""Books written by an earlier commit open whole in this one."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.processes import COMMAND, environment

# One commit for each released version. HEAD shows that the harness itself works.
RELEASES = ["HEAD"]
ROOT = Path(__file__).parents[2]
CALLS = """\
event_time,account_id,model,request_id,request_status,input_tokens,output_tokens
2026-03-01 10:00,ana,gpt-4o-mini,r,error,1000,
2026-03-01 10:01,ana,gpt-4o-mini,r,success,2000,300
2026-04-01 00:00,bo,unknown,,success,5,5
"""
QUESTIONS = [
    ("report", "--start", "2026-03-01T09:59:59Z", "--end", "2026-05-01", "--by", "account,model"),
    ("ledger", "balances"),
    ("ledger", "entries"),
]


def holds(new, old):
    """A later version may add to an answer, but may change nothing that was there."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_stored_opens_whole(commit, settings, cli, tmp_path):
    def old(*arguments):
        env = environment(settings, PYTHONPATH=str(tmp_path / "old/src"))
        return subprocess.run(
            [*COMMAND, *arguments], env=env, capture_output=True, check=True
        ).stdout

    source = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if source.returncode:
        pytest.skip(f"the commit {commit} is not in this checkout")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as files:
        files.extractall(tmp_path / "old", filter="data")
    (tmp_path / "calls.csv").write_text(CALLS)
    old("import", "calls.csv")
    old("ledger", "topup", "ana", "5")
    old("archive", "--before", "2026-04-01")
    answers = [json.loads(old(*question, "--json")) for question in QUESTIONS]

    assert "0 added, 3 already there" in cli("import", "calls.csv").out
    assert holds([json.loads(cli(*question, "--json").out) for question in QUESTIONS], answers)
    assert (answers[0]["totals"]["amount_micros"], cli("verify").code) == (630, 0)
