import json
import os
import subprocess
import sys

import pytest


def run_offline(story, folder):
    if not (programs := os.environ.get("CODING_TOOLS")):
        pytest.skip("CODING_TOOLS does not name a folder with claude, codex and ccusage")

    script = [sys.executable, "-m", "tests.system.coding_tools", story, programs, folder]
    return json.loads(subprocess.check_output(["unshare", "--map-root-user", "--net", *script]))


def test_real_coding_tools_work_on_an_issued_key_and_beside_their_own_credential(tmp_path):
    found = run_offline("keys", tmp_path)

    for name, run in found.items():
        assert (name, run["code"], "Hi" in run["output"]) == (name, 0, True), run
        # Claude Code warms up its connection with this request, and ignores the answer.
        refused = [each for each in run["refused"] if each[0] != "HEAD /anthropic/api/hello"]
        assert (name, refused) == (name, [])
        assert (name, run["booked"]) == (name, run["bill"])
        assert run["bill"] > 0
    assert {name: (run["credentials"], run["plans"]) for name, run in found.items()} == {
        "claude on an issued key": (["the-orgs-key"], ["api"]),
        "claude on a plan": (["sk-ant-oat01-plan"], ["subscription"]),
        "codex on an issued key": (["the-orgs-key"], ["api"]),
        "codex on its own key": (["my-own"], ["api"]),
    }


def test_real_coding_tools_count_once_through_the_proxy_and_their_logs(tmp_path):
    found = run_offline("logs", tmp_path)

    assert found["both"]["totals"]["amount_micros"] == found["proxied"]["amount_micros"] > 0
    with_spend = [row for row in found["both"]["rows"] if row["amount_micros"]]
    assert {(row["client"], bool(row["session"])) for row in with_spend} == {
        ("claude-code", True),
        ("codex", True),
    }
    assert found["logs"]["total_tokens"] == found["ccusage"]["totalTokens"]
    assert found["logs"]["amount_micros"] == pytest.approx(
        found["ccusage"]["totalCost"] * 10**6, abs=1
    )
    assert all("the budget cap is spent" in output for output in found["told"]), found["told"]
    rejected = {row["client"]: row["rejected"] for row in found["both"]["rows"] if row["rejected"]}
    # Codex asks twice. Given a 402, it would ask 13 times.
    assert rejected == {"claude-code": 1, "codex": 2}, found["told"]
