"""What a release with issued keys and budgets stored opens whole, and is still enforced."""

import json
import subprocess
from contextlib import ExitStack, closing

import pytest

from meterbook.core.times import now_ms
from tests.protocols.replies import CHAT
from tests.releases import stored as old
from tests.releases.installing import RELEASES
from tests.releases.test_stored import assert_holds
from tests.support.harness import ALWAYS, Caller, call, pick
from tests.support.processes import Server, environment, wait_out_the_turn, wait_until
from tests.support.upstream import RunningProxy, Upstream, config_for, plain

# 100 tokens in and 20 out, at the test price.
CALL_MICROS = 400


def answers_of(server):
    lists = "keys tokens directory alerts audit ledger/balances"
    return [
        *(server.all(f"/v1/{route}") for route in lists.split()),
        *(server.requests(), server.entries(), server.totals() | {"rpm": None}),
        server.get("/ui/explanation", event_id="retry"),
        server.get("/v1/stats/analysis", by="team,tag.customer", **ALWAYS)["rows"],
        [budget | {"runs_out_at": None} for budget in server.all("/v1/budgets")],
    ]


def ask(proxy, key):
    body, headers = {"model": "m", "max_tokens": 20}, {"Authorization": f"Bearer {key['token']}"}
    return proxy.client.post("/openai/v1/chat/completions", json=body, headers=headers).status_code


def issue_keys(server):
    """Ana's has a cap of one call, made as the release made one. Cy's is revoked."""
    terms = {"ana": {"models": ["m"], "tags": {"customer": "x"}}, "bo": {"rpm": 9}, "cy": {}}
    ana, bo, cy = (server.post("/v1/keys", account_id=name, **own) for name, own in terms.items())
    cap = {"period": "month", "action": "block", "where": {"key": [ana["id"]]}}
    server.put(f"/v1/budgets/cap-{ana['id']}", limit_micros=CALL_MICROS, **cap)
    watch = {"period": "total", "action": "alert", "where": {"team": ["blue"]}, "thresholds": [100]}
    server.put("/v1/budgets/blue", limit_micros=2 * CALL_MICROS, **watch)
    server.delete(f"/v1/keys/{cy['id']}")
    return ana, bo, cy


# The backup is restored into SQLite, so the migration runs on both databases.
@pytest.mark.parametrize("engine", ["postgresql"])
@pytest.mark.from_nothing
@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
def test_keys_caps_and_alerts_outlive_an_upgrade(
    release, settings, serve, open_with, cli, tmp_path
):
    command, env = [release / ".venv/bin/meterbook"], environment(settings, REAL="real")

    def start_proxy(name, server, *command):
        upstreams = [{"name": "openai", "protocol": "openai", "base_url": upstream.url}]
        upstreams[0]["api_key_env"] = "REAL"
        (file := tmp_path / "proxy.yaml").write_text(
            json.dumps(config_for(upstream, server.url, upstreams=upstreams))
        )
        return stack.enter_context(closing(RunningProxy(tmp_path / name, file, env, *command)))

    with ExitStack() as stack:
        upstream = stack.enter_context(closing(Upstream()))
        upstream.replies += [plain(CHAT | {"model": "m"})] * 3
        was = Server(tmp_path / "was", ["serve", "--listen", "127.0.0.1:0"], env, command)
        stack.enter_context(closing(was)).ready().price()
        was.post("/v1/directory", entries=[{"kind": "account", "id": "bo", "team": "blue"}])
        ana, bo, cy = issue_keys(was)
        lead_token = was.post("/v1/tokens", role="viewer", team="blue")["token"]
        was.collect(*old.ARCHIVED[:3], call("cut", status="canceled", revision=1, output_tokens=3))
        wait_out_the_turn(of_seconds=3_600)  # when delivered events leave the WAL
        proxy = start_proxy("old proxy", was, command).ready()
        assert ask(proxy, ana) == 200
        wait_until(lambda: len(was.all("/v1/alerts")) == 2)
        subprocess.run([*command, "backup", "backup"], env=env, cwd=tmp_path, check=True)
        answers = answers_of(was)
        was.stop()
        assert ask(proxy, bo) == 200  # which stays in the WAL
        proxy.events(2)
        proxy.kill()

        server = serve()
        assert_holds(answers_of(server), answers)
        proxy = start_proxy("new proxy", server).ready()
        lead = Caller(server.client, lead_token)
        wait_until(lambda: lead.amount() == CALL_MICROS)
        assert [ask(proxy, key) for key in (ana, bo, cy)] == [402, 200, 401]
        # By the time of a new alert, the spent cap has been looked at again.
        wait_until(lambda: server.all("/v1/alerts")[0]["data"]["budget_id"] == "blue")
        told = [pick(alert["data"], "threshold spent_micros") for alert in server.all("/v1/alerts")]
        assert told == [(100, 2 * CALL_MICROS), (100, CALL_MICROS), (80, CALL_MICROS)]
    assert cli("verify").code == 0

    data, database = str(tmp_path / "restored"), f"sqlite:///{tmp_path}/restored.db"
    assert cli("restore", "backup", "--data", data, "--database", database).code == 0
    books = open_with(data=data, database=database)
    books.now_ms = now_ms()
    assert_holds(answers_of(books), answers)
