import json
import os
import subprocess
import sys

import pytest


def test_real_coding_tools_count_once_through_the_proxy_and_their_logs(tmp_path):
    if not (programs := os.environ.get("CODING_TOOLS")):
        pytest.skip("CODING_TOOLS does not name a folder with claude, codex and ccusage")

    script = [sys.executable, "-m", "tests.system.coding_tools", programs, tmp_path]
    found = json.loads(subprocess.check_output(["unshare", "--map-root-user", "--net", *script]))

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
