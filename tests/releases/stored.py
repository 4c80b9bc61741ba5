"""Has a released version write everything that it can store."""

import json
import subprocess
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import text

from meterbook.storage.archive import Archive
from meterbook.storage.database import Database
from tests.ingest.sources import coding_tools as logs
from tests.protocols.replies import CHAT
from tests.support.harness import ALWAYS, call, control
from tests.support.processes import Server, environment
from tests.support.upstream import RunningProxy, config_for, plain

MAY = "2026-05-02T10:00:00Z"
ANA = {"account_id": "ana", "virtual_key_id": "k", "ttft_ms": 20, "latency_ms": 900}
ARCHIVED = [
    call("try", status="error", request_id="r", http_status_code=429, **ANA),
    call("retry", request_id="r", input_tokens=1_000, cache_read_input_tokens=500, **ANA),
    call("cut", status="canceled", project="last", **ANA),
    call("catalogue", model="gpt-4o-mini", output_tokens=1_000, project="over", account_id="bo"),
    call("unpriced", model="unknown", input_tokens=5, subscription=True),
]
RECENT = [
    call("cut", status="canceled", revision=1, output_tokens=300),
    call("reported", MAY, billable_amount="1.25", project="over", web_search_requests=2, **ANA),
    call("held", MAY, output_tokens=7, credential_id="other", **ANA),
    call("dead", "2099-01-01T00:00:00Z"),
]
WAITING = [
    call("waiting", MAY, output_tokens=100, **ANA),
    call("retry", revision=1, input_tokens=2_000, cache_read_input_tokens=500),
]
TABLE = "event_time,account_id,model,input_tokens,output_tokens\n2026-04-01 00:00,cy,m,5,5\n"
IMPORTS = [("import", "calls.csv"), ("import", "logs", "--format", "claude-code")]

_RAGGED = {"start": "2026-03-01T09:59:59Z", "end": "2026-05-02T10:00:01Z"}
_LISTS = "stats/events stats/latency ledger/entries"
_SETTINGS = "ledger/balances prices tokens reviews dead-letters directory"
_QUESTIONS = [
    *((f"/v1/{route}", ALWAYS) for route in _LISTS.split()),
    *((f"/v1/{route}", {}) for route in _SETTINGS.split()),
    *((f"/v1/stats/{route}", _RAGGED) for route in ("overview", "health")),
    *(
        ("/v1/stats/analysis", _RAGGED | {"by": by})
        for by in ("project", "team,model", "seat,tier")
    ),
    *(("/ui/explanation", {"event_id": event_id}) for event_id in ("retry", "catalogue")),
]


class Stored(NamedTuple):
    answers: list
    exports: list
    user_token: str
    metrics: set


def answers_of(server, month, **basis):
    """The first release takes no `basis`, and goes by booking time."""
    questions = [*_QUESTIONS, ("/v1/statement", {"month": month, "by": "project", **basis})]
    answers = [server.get(route, **params) for route, params in questions]
    return [{name: value for name, value in each.items() if name != "meta"} for each in answers]


def exports_of(server):
    return [
        server.request("GET", f"/v1/exports/{what}", **_RAGGED).text.splitlines()
        for what in ("requests", "executions")
    ]


def metrics_of(server):
    lines = server.client.get("/metrics").text.splitlines()
    return {line.split()[2] for line in lines if line.startswith("# TYPE")}


def write_with(release, settings, upstream, folder, month):
    """It also leaves `backup`, `calls.csv`, `logs` and a proxy's `wal` in the folder."""
    command, env = [release / ".venv/bin/meterbook"], environment(settings)

    def run(*arguments):
        subprocess.run([*command, *arguments], env=env, cwd=folder, check=True, capture_output=True)

    def serve(name, *arguments):
        return closing(
            Server(folder / name, ["serve", "--listen", "127.0.0.1:0", *arguments], env, command)
        )

    (folder / "calls.csv").write_text(TABLE)
    logs.write(folder / "logs/a.jsonl", logs.reply(5, usage={"cache_read_input_tokens": 70}))
    compacted = {"iterations": [{"type": "compaction", "input_tokens": 50}]}
    logs.write(folder / "logs/b.jsonl", logs.reply(5, "msg_2", "req_2", usage=compacted))
    with serve("whole") as server:
        server.ready().price()
        _leave_room_for_two_projects(settings)
        server.control(control("c", account_id="ana", credential_id="own"))
        server.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "team": "red"}])
        user_token = server.post("/v1/tokens", role="user", account_id="ana")["token"]
        for arguments in IMPORTS:
            run(*arguments)
        server.collect(*ARCHIVED)
        server.catch_up()
        run("archive", "--before", "2026-05-01")
        server.collect(*RECENT)
        server.catch_up()
        server.entry("t", "topup", 5_000_000, account_id="ana")
        server.entry("r", "refund", 250_000, event_id="reported")
        run("archive", "--before", "2026-05-01")  # which seals May, and keeps it in the database
        run("backup", "backup")
        stored = Stored(
            answers_of(server, month), exports_of(server), user_token, metrics_of(server)
        )
    with serve("collector", "--roles", "collector") as server:
        server.ready().collect(*WAITING)

    (folder / "proxy.yaml").write_text(json.dumps(config_for(upstream)))
    with closing(RunningProxy(folder / "proxy", folder / "proxy.yaml", env, command)) as proxy:
        upstream.replies.append(plain(CHAT | {"model": "m"}))
        proxy.ready().client.post("/openai/v1/chat/completions", json={})
    return stored


def _leave_room_for_two_projects(settings):
    rows = [{"value": str(n)} for n in range(9_998)]
    with closing(Database(settings.database_url, Archive(settings.folder))) as db, db.write() as tx:
        adding = text("INSERT INTO dimension_values VALUES ('default', 'project', :value)")
        tx.connection.execute(adding, rows)
