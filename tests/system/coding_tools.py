"""The real Claude Code and Codex, through the proxy to a mock, and then their logs imported.

It runs in a network namespace with loopback alone, and prints the totals as JSON.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from tests.protocols import replies as r
from tests.support.processes import COMMAND
from tests.support.upstream import Reply, Upstream, config_for, plain, sse


def answer(handler):
    path, name = handler.path.partition("?")[0], secrets.token_hex(12)
    if path.endswith("/messages"):
        start = r.MESSAGE_START["message"] | {"id": f"msg_{name}", "model": "claude-sonnet-4-5"}
        events = sse({"type": "message_start", "message": start}, *r.MESSAGE_TEXT, *r.MESSAGE_END)
        return Reply(events, headers={"request-id": f"req_{name}"})
    if path.endswith("/responses") and handler.command == "POST":
        item = r.RESPONSE["output"][0] | {"role": "assistant", "id": "m1"}
        done = r.RESPONSE | {"id": f"resp_{name}", "model": "gpt-5"}
        return Reply(
            sse(
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": done},
            )
        )
    return plain({}, 426 if path.endswith("/responses") else 404)


def main(programs, home):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "METERBOOK_DATA": str(home / "data")}

    def run(*arguments, check=True, stderr=None):
        return subprocess.run(
            arguments,
            env=env,
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=check,
            stderr=stderr,
            timeout=90,
        ).stdout

    def totals(*more):
        return json.loads(run(*COMMAND, "report", "--json", *more))

    with closing(Upstream()) as upstream:
        upstream.replies += [answer] * 100
        (home / "proxy.yaml").write_text(json.dumps(config_for(upstream)))
        with subprocess.Popen(
            [*COMMAND, "up", "--config", home / "proxy.yaml"],
            env=env,
            stdout=subprocess.PIPE,
            text=True,
        ) as server:
            try:
                url = next(
                    m[1]
                    for line in server.stdout
                    if (m := re.search(r"proxy is listening on (\S+)", line))
                )
                env |= {
                    "ANTHROPIC_BASE_URL": f"{url}/anthropic",
                    "ANTHROPIC_API_KEY": "k",
                    "CODEX_API_KEY": "k",
                }
                codex = ["--skip-git-repo-check", "-c", f"openai_base_url={url}/openai/v1"]
                tools = [
                    [programs / "claude", "-p", "Hello", "--model", "claude-sonnet-4-5"],
                    [programs / "codex", "exec", *codex, "-m", "gpt-5", "Hello"],
                ]
                for tool in tools:
                    run(*tool)
                run(*COMMAND, "budgets", "set", "cap", "--limit", "0.000001")
                time.sleep(2)  # a budget reaches the proxy within this time
                told = [run(*tool, check=False, stderr=subprocess.STDOUT) for tool in tools]
            finally:
                server.terminate()
    proxied = totals()["totals"]
    run(*COMMAND, "import")
    both = totals("--by", "client,session")
    env["METERBOOK_DATA"] = str(home / "logs alone")
    run(*COMMAND, "import")
    theirs = json.loads(run(programs / "ccusage", "daily", "--json", "--offline"))["totals"]
    print(
        json.dumps(
            {
                "told": told,
                "proxied": proxied,
                "both": both,
                "logs": totals()["totals"],
                "ccusage": theirs,
            }
        )
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
