"""The examples in each release's manual still run, or the changelog says what to do instead."""

import json
import re
import shlex
from functools import cache
from pathlib import Path

import pytest
import typer

from meterbook.cli.main import app
from meterbook.core.errors import BadInput
from meterbook.core.system.settings import load_settings
from meterbook.proxy.config import read_config
from tests.releases.installing import RELEASES, ROOT
from tests.support.harness import call

pytestmark = pytest.mark.parametrize("engine", ["sqlite"])

# These serve, call other hosts or read the home folder, so only their flags are checked.
ONLY_PARSED = re.compile(
    r"(up|serve|proxy|demo|prices update|bills fetch|channels test)\b|import$|.* --to "
)
FILES = {
    "calls.csv": "When,Prompt\n2026-03-02,5\n",
    "usage.csv": "event_time,model,input_tokens\n2026-03-03,m,5\n",
    "cost.csv": "usage_date_utc,model,cost_usd\n2026-11-02,Claude Opus 4.6,9.97\n",
    "staff.csv": "id,team\nana,research\n",
    "people.csv": "id\nbo\n",
}
# Pages are read by name, but these would end what the others use.
LAST = ("keys revoke", "offboard")


@cache
def program():
    return typer.main.get_command(app)


def examples_in(manual):
    """As (kind, text): each command, each settings file, and each request made with curl."""
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", manual, re.S | re.M):
        if kind in ("toml", "yaml") and not block.startswith("litellm"):
            yield kind, block
        elif block.startswith("curl"):
            yield "curl", block
        elif kind in ("sh", "console"):
            for line in re.findall(r"\bmeterbook ([a-z][^#)\n]*)", block):
                yield "named" if ONLY_PARSED.match(line.strip()) else "command", line.strip()
    for words in re.findall(r"`meterbook ([^`]+)`", manual):
        yield "named", " ".join(words.split())
    for route in re.findall(
        r"`(?:[A-Z]+(?:, | ))*(/v1/(?:stats|usage|ledger)/[a-z/-]+)[`?]", manual
    ):
        yield "route", route


def unknown_in(words):
    """A command in a sentence may lack its values, so only its names are looked up."""
    command = program()
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    flags = {"--help", *(flag for each in command.params for flag in each.opts)}
    is_group = hasattr(command, "commands")
    return " ".join(w for w in words if w not in flags and (is_group or w.startswith("--")))


@pytest.fixture
def failures(books, cli, tmp_path, monkeypatch):
    """Gives a function that follows a manual, and returns what failed with no step to mend it."""
    built, routes = program(), books.get("/openapi.json")["paths"]
    monkeypatch.setattr(typer.main, "get_command", lambda _: built)  # or each run builds it anew
    for name, content in FILES.items():
        Path(name).write_text(content)
    for name in ("OPENAI_API_KEY", "SPARE_KEY"):
        monkeypatch.setenv(name, "key")
    books.send(call("a", account_id="ana", session_id="run", virtual_key_id="3f9a61c2" * 8))
    books.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "team": "research"}])

    def run(line):
        line = re.sub(r" /(backups|new)", rf" {tmp_path}/\1", line)
        line = line.replace("--session ID", "--session run").replace("=Research", "=research")
        line = line.replace("TOKEN_", "TOKEN")
        if " ID" in line:
            listed = books.all("/v1/imports" if line.startswith("imports") else "/v1/keys")
            line = line.replace(" ID", f" {listed[0]['id']}")
        ran = cli(*shlex.split(line))
        return ran.code and (ran.err or ran.out)

    def problem_of(kind, text):
        if kind == "command":
            return run(text)
        if kind == "named":
            return unknown_in(shlex.split(text))
        if kind == "route":
            return text not in routes and "no such route"
        if kind == "curl":
            _, url, *_, body = shlex.split(text)
            receipt = books.request("POST", url[url.index("/v1") :], json.loads(body)).json()
            return not receipt.get("accepted") and str(receipt)
        path = Path("proxy.yaml" if kind == "yaml" else "meterbook.toml")
        if "[[prices]]" in text:
            Path("prices.toml").write_text(text)
            return run("prices load prices.toml")
        path.write_text(text)
        try:
            read_config(path) if kind == "yaml" else load_settings()
        except BadInput as error:
            return str(error)
        finally:
            path.unlink()
        return None

    def failures(manual, changelog):
        examples = sorted(dict.fromkeys(examples_in(manual)), key=lambda e: e[1].startswith(LAST))
        steps = [line for line in changelog.splitlines() if line.startswith("|")]
        return {
            text: problem
            for kind, text in examples
            if (problem := problem_of(kind, text))
            and not any(f"{text.splitlines()[0]}`" in step for step in steps)
        }

    return failures


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_a_released_manuals_examples_still_run(release, failures):
    pages = [release / "README.md", *sorted(release.glob("docs/**/*.md"))]
    manual = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    kinds = {kind for kind, _ in examples_in(manual)}

    assert kinds == {"command", "named", "route", "curl", "toml", "yaml"}
    assert failures(manual, (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")) == {}


def test_an_example_that_no_longer_runs_needs_a_step_that_quotes_it(failures):
    blocks = {"sh": "meterbook report --by gone", "toml": "gone = 1", "yaml": "gone: 1"}
    manual = "".join(f"```{kind}\n{text}\n```\n" for kind, text in blocks.items())
    manual += "`meterbook keys gone`, `meterbook up --gone`, `meterbook up`, `GET /v1/stats/gone`"
    manual += ", `meterbook verify --mended`"

    assert list(failures(manual, "| Run `meterbook verify --mended` | Leave the flag out |")) == [
        *("report --by gone", "gone = 1\n", "gone: 1\n"),
        *("keys gone", "up --gone", "/v1/stats/gone"),
    ]
