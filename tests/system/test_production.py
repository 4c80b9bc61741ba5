"""Follows the manual's page on production, with real programs and a mock provider."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

import httpx2
import pytest

from tests.support import fork_server
from tests.support.manual import ROOT, blocks, replaced
from tests.support.postgres import free_port
from tests.support.processes import COMMAND, wait_until
from tests.support.provider.server import BUSY_KEY, Provider
from tests.support.services import nginx, program, running

PAGE = "production.md"


class Shell:
    """Runs the page's lines. Meterbook's own are forked, which a real shell could not do."""

    def __init__(self, stack, folder, replacements):
        self._stack, self._folder, self._replacements = stack, folder, replacements
        self._env = os.environ | {"METERBOOK_CATALOGUE_URL": "none"}

    def save(self, name, text):
        (self._folder / name).write_text(replaced(text, self._replacements))

    def follow(self, heading):
        script = replaced("".join(blocks(PAGE, heading, "sh")), self._replacements)
        for line in script.replace("\\\n", "").splitlines():
            if found := re.fullmatch(r"export (\w+)=(?:\$\((.*)\)|(.*))", line):
                self._env[found[1]] = found[3] or self._run(found[2]).strip()
            elif line.endswith("&"):
                self._start(line[:-1])
            elif " > " in line:
                command, name = line.split(" > ")
                (self._folder / name).write_text(self._run(command))
            else:
                self._run(line)

    def _words(self, line):
        name, *words = shlex.split(re.sub(r"\$(\w+)", lambda name: self._env[name[1]], line))
        return [*(COMMAND if name == "meterbook" else [program(name)]), *words]

    def _run(self, line):
        options = {"stdout": subprocess.PIPE, "env": self._env, "cwd": self._folder}
        process = fork_server.start(self._words(line), **options)
        with process.stdout:
            printed = process.stdout.read().decode()
        assert process.wait(60) == 0, line
        return printed

    def _start(self, line):
        process = fork_server.start(self._words(line), env=self._env, cwd=self._folder)
        self._stack.callback(process.wait, 60)
        self._stack.callback(process.terminate)


def answer(url, **params):
    try:
        response = httpx2.get(url, params=params, verify=False)  # which spares loading the roots
    except httpx2.TransportError:
        return None
    return response.is_success and response.json()


@pytest.mark.parametrize("engine", ["postgresql"])
def test_from_nothing_to_a_grafana_panel(settings, tmp_path):
    def query(expression):
        found = answer(f"{at[9090]}/api/v1/query", query=expression)
        return [float(each["value"][1]) for each in found["data"]["result"]] if found else []

    def values_of(panel):
        expressions = (each["expr"].replace("$__rate_interval", "5m") for each in panel["targets"])
        return [value for each in expressions for value in query(each)]

    def rules():
        groups = answer(f"{at[9090]}/api/v1/rules")["data"]["groups"]
        return Counter((rule["health"], rule["state"]) for g in groups for rule in g["rules"])

    ports = {usual: free_port() for usual in (27200, 27201, 27202, 27300, 9090)}
    at = {usual: f"http://127.0.0.1:{port}" for usual, port in ports.items()}
    replacements = {f":{usual}": f":{port}" for usual, port in ports.items()}
    replacements["postgresql://meterbook:PASSWORD@db.example.com/meterbook"] = settings.database
    replacements |= {"interval: 15s": "interval: 1s", ": 1m": ": 2s"}
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    with ExitStack() as stack:
        provider = stack.enter_context(closing(Provider()))
        replacements["https://api.openai.com"] = provider.url
        replacements["https://login.example.com"] = provider.url
        replacements["https://alerts.example.com"] = provider.url
        shell = Shell(stack, tmp_path, replacements)
        shell.save("deploy/prometheus.yaml", (ROOT / "deploy/prometheus.yaml").read_text())

        shell.save("meterbook.toml", blocks(PAGE, "The server", "toml")[0])
        shell.follow("The server")
        assert wait_until(lambda: answer(f"{at[27300]}/ui/sso/offered"), every=0.2) is True

        shell.save("proxy.yaml", blocks(PAGE, "Two proxies", "yaml")[0])
        shell.save("openai-1.key", BUSY_KEY)
        shell.save("openai-2.key", "good")
        shell.follow("Two proxies")
        wait_until(lambda: all(answer(f"{at[n]}/ready") for n in (27201, 27202)), every=0.2)
        stack.enter_context(running(nginx(tmp_path, ports), ports[27200]))

        # Prometheus goes first, so that it sees the counters rise.
        shell.follow("Prometheus and Grafana")
        wait_until(lambda: query("up") == [1] * 4, every=0.3)
        shell.save("books.yaml", blocks(PAGE, "Budgets from git", "yaml")[0])
        shell.follow("Budgets from git")
        shell.follow("A first call")

        wait_until(lambda: query("sum(meterbook_spend)") == [0.00009], every=0.3)
        wait_until(lambda: query("sum(proxy_calls_total)") == [2], every=0.3)
        panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
        shown = {
            panel["title"]: wait_until(partial(values_of, panel), every=0.3) for panel in panels
        }
        wait_until(lambda: rules() == {("ok", "inactive"): 10, ("ok", "pending"): 1}, every=0.3)

    assert shown["Calls, by upstream"][0] > 0
    assert shown["Latency, 95th percentile"][0] > 0
    assert shown["Requests this month"] == shown["Provider keys that rest"] == [1]
    assert shown["Tokens this month"] == [300]
    assert shown["The ten fullest budgets"] == pytest.approx([0.00009 / 200, 0.00009 / 5_000])
