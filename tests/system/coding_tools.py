"""The real Claude Code and Codex, through the proxy to a mock.

It runs in a network namespace with loopback alone, and prints what it found as JSON. The story
`keys` runs them on issued keys, and `logs` imports their logs afterwards. `agents.py` has more.
"""

import json
import os
import re
import secrets
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.protocols import replies as r
from tests.proxy.closed.site import Site
from tests.support.processes import COMMAND
from tests.support.provider.calls import PLAN_TOKEN
from tests.support.templates import Templates
from tests.support.upstream import Reply, Upstream, config_for, plain, sse
from tests.system.agents import agents, all_three, fleet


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


class Tap(BaseRequestHandler):
    """Stands before the proxy, and notes each request that gets an error."""

    def handle(self):
        with socket.create_connection(self.server.proxy) as proxy, suppress(ConnectionError):
            other, asked = {self.request: proxy, proxy: self.request}, None
            while chunk := (side := select.select(list(other), [], [])[0][0]).recv(65_536):
                other[side].sendall(chunk)
                if request := re.match(rb"([A-Z]+ \S+) HTTP/1", chunk):
                    asked = request[1].decode()
                elif error := re.match(rb"HTTP/1.1 ([45]\d\d)", chunk):
                    self.server.errors.append((asked, int(error[1])))


def keys(programs, home):
    with ExitStack() as stack:
        site = Site(stack, home, Templates(home))
        tap = ThreadingTCPServer(("127.0.0.1", 0), Tap)
        tap.proxy, tap.daemon_threads = site.proxy.url.removeprefix("http://").split(":"), True
        threading.Thread(target=tap.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{tap.server_address[1]}"

        def run(command, **variables):
            """`{key}` in a variable stands for a new key, which has a cap."""
            key, folder = site.issue(cap=50 * 10**6), home / site.new("home")
            folder.mkdir()
            env = {name: value.format(key=key.token) for name, value in variables.items()}
            env |= {"PATH": os.environ["PATH"], "HOME": str(folder)}
            site.provider.served.clear()
            tap.errors = []
            ran = subprocess.run(
                command, env=env, cwd=folder, input="", capture_output=True, text=True, timeout=90
            )

            def booked():
                rows = site.server.get("/v1/stats/analysis", by="plan", account=key.account)["rows"]
                return {row["plan"]: row["amount_micros"] for row in rows if row["amount_micros"]}

            with suppress(AssertionError):
                site.settles(lambda: sum(booked().values()), site.provider.bill(), seconds=10)
            return {
                "code": ran.returncode,
                "output": ran.stdout + ran.stderr,
                "refused": tap.errors,
                "credentials": sorted({c.credential for c in site.provider.served if c.micros}),
                "bill": site.provider.bill(),
                "booked": sum(booked().values()),
                "plans": sorted(booked()),
            }

        claude = [programs / "claude", "-p", "Hello", "--model", "claude-sonnet-4-5"]
        run_claude = partial(run, claude, ANTHROPIC_BASE_URL=f"{url}/anthropic")
        codex = [programs / "codex", "exec", "--skip-git-repo-check", "-m", "gpt-5", "Hello", "-c"]
        provider = (
            f'model_providers.meterbook={{name="Meterbook", base_url="{url}/openai/v1", '
            'requires_openai_auth=true, env_http_headers={X-Meterbook-Key="METERBOOK_KEY"}}'
        )
        return {
            "claude on an issued key": run_claude(ANTHROPIC_API_KEY="{key}"),
            "claude on a plan": run_claude(
                CLAUDE_CODE_OAUTH_TOKEN=PLAN_TOKEN,
                ANTHROPIC_CUSTOM_HEADERS="X-Meterbook-Key: {key}",
            ),
            "codex on an issued key": run(
                [*codex, f"openai_base_url={url}/openai/v1"], CODEX_API_KEY="{key}"
            ),
            "codex on its own key": run(
                [*codex, provider, "-c", "model_provider=meterbook"],
                CODEX_API_KEY="my-own",
                METERBOOK_KEY="{key}",
            ),
        }


def logs(programs, home):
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
    found = {"told": told, "proxied": proxied, "both": both, "ccusage": theirs}
    return found | {"logs": totals()["totals"]}


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    story = {each.__name__: each for each in (keys, logs, agents, fleet, all_three)}[sys.argv[1]]
    print(json.dumps(story(*map(Path, sys.argv[2:]))))
