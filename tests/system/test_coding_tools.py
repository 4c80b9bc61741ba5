import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_offline(story, folder, needs=("claude", "codex", "ccusage")):
    programs = os.environ.get("CODING_TOOLS")
    if not (programs and all(Path(programs, each).exists() for each in needs)):
        pytest.skip(f"CODING_TOOLS does not name a folder with {', '.join(needs)}")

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


def test_the_other_real_tools_logs_have_the_tokens_that_they_were_served(tmp_path):
    needs = ("gemini", "opencode", "kilo", "qwen", "pi", "copilot", "openclaw", "ccusage")
    found = run_offline("agents", tmp_path, needs)

    served, booked, theirs = found["served"], found["booked"], found["ccusage"]
    # OpenCode asks for a title first, and keeps no record of that call.
    served["opencode"] = served["opencode"][1:]
    assert booked == {tool: [sum(c) for c in zip(*served[tool], strict=True)] for tool in served}
    # ccusage leaves out Qwen Code's subagents.
    same = sorted(set(served) - {"qwen-code"})
    assert [theirs[tool] for tool in same] == [sum(booked[tool][1:]) for tool in same]
    assert found["projects"] == ["shop"]


def test_real_tools_report_their_own_calls(tmp_path):
    found = run_offline("fleet", tmp_path, ("claude", "codex", "gemini"))

    served = {tool: [sum(c) for c in zip(*s, strict=True)] for tool, s in found["served"].items()}
    assert found["telemetry"] == {f"{tool} ana@example.com": each for tool, each in served.items()}
    # Codex first tries a WebSocket, which the mock refuses.
    assert found["proxied"] == served | {"codex": [2, *served["codex"][1:]]}


def test_real_tools_telemetry_counts_once_beside_the_proxy_and_their_logs(tmp_path):
    found = run_offline("all_three", tmp_path, ("claude", "codex", "gemini"))

    served = {tool: [sum(c) for c in zip(*s, strict=True)] for tool, s in found["served"].items()}
    assert found["booked"] == [served | {"codex": [2, *served["codex"][1:]]}] * 2
    assert found["sources"] == ["proxy"]
