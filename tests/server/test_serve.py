"""`meterbook serve` as real processes, over real sockets."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support.harness import SERVICE_TOKEN, Caller, call, pick
from tests.support.processes import COMMAND, environment, is_alive, wait_until

METRICS = (
    "ingest_events_accepted_total 2.0",
    "ingest_events_duplicated_total 1.0",
    "ingest_events_rejected_total 1.0",
    "projector_events_projected_total 2.0",
    "projector_events_retry_total 0.0",
    "projector_events_dead_letter_total 0.0",
    "projector_scan_duration_seconds_count 1.0",
)


@pytest.mark.from_nothing
@pytest.mark.cold_start
def test_from_an_event_to_an_answer_and_a_clean_stop(serve, settings):
    server = serve()
    server.price()
    events = [call(name, org_id="tenant", output_tokens=3) for name in ("a", "b", "a", "")]

    server.collect(*events)
    server.catch_up()

    assert server.amount(org_id="tenant") == 60
    assert pick(server.client.get("/health").json(), "status queue_depth") == ("ok", 0)
    metrics = server.client.get("/metrics").text
    assert set(METRICS) <= set(metrics.splitlines())
    assert "tenant" not in metrics
    beside = subprocess.run([*COMMAND, "verify"], env=environment(settings), capture_output=True)
    assert beside.returncode == 0

    pipeline = server.child_pid()
    assert (server.stop(), is_alive(pipeline)) == (0, False)
    assert {line["level"] for line in server.logs()} == {"info"}


def test_what_was_acknowledged_outlives_a_kill(serve):
    collector = serve("--roles", "collector")
    collector.collect(call("a", billable_amount="1"))
    assert collector.refusal("GET", "/v1/stats/overview")[0] == 404
    collector.kill()

    server = serve()
    server.catch_up()

    assert server.amount() == 1_000_000


def test_a_batch_under_way_is_finished_before_the_server_stops(serve):
    server = serve()
    body = json.dumps({"events": [call("a")]}).encode()
    head = (
        f"POST /v1/usage-events:batch HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {SERVICE_TOKEN}\r\nExpect: 100-continue\r\n\r\n"
    )
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    with socket.create_connection(address) as connection, connection.makefile("rb") as answer:
        connection.sendall(head.encode())
        assert b"100 Continue" in answer.readline()
        server.process.terminate()
        wait_until(is_closed)
        connection.sendall(body)
        assert b'"accepted":1' in answer.read()
    assert server.process.wait(60) == 0


def test_a_sender_that_closes_each_connection_still_sees_an_early_refusal(serve):
    url = serve("--roles", "collector").url + "/v1/usage-events:batch"

    for token, status in ((SERVICE_TOKEN, 400), ("wrong", 401)):
        request = Request(url, b" " * 17 * 2**20, {"Authorization": f"Bearer {token}"})
        with pytest.raises(HTTPError) as refused:
            urlopen(request)
        with refused.value as response:
            assert response.status == status


def test_neither_process_outlives_the_other(serve):
    def is_unhealthy_without_its_child():
        with suppress(ProcessLookupError):
            os.kill(server.child_pid(), signal.SIGKILL)  # again, if it has been replaced already
        return server.client.get("/health").status_code == 503

    server = serve()
    first = server.child_pid()

    wait_until(is_unhealthy_without_its_child)
    server.collect(call("a"))
    server.catch_up()

    second = server.child_pid()
    assert (second != first, server.client.get("/health").status_code) == (True, 200)
    server.kill()
    wait_until(lambda: not is_alive(second))


@pytest.mark.from_nothing
def test_the_first_start_makes_a_token_and_keeps_only_its_digest(serve, settings):
    first = serve(SERVICE_TOKEN="")
    token = first.printed(r"shown this once: (\S+)")
    assert first.refusal("GET", "/v1/stats/overview")[0] == 401
    first.stop()

    second = serve(SERVICE_TOKEN="")

    assert Caller(second.client, token).totals()["requests"] == 0
    assert "mbk_" not in second.output() + json.dumps(first.logs())
    assert not [f for f in Path(settings.data).iterdir() if token.encode() in f.read_bytes()]


def test_a_port_in_use_is_one_line(serve):
    taken = serve("--roles", "query").url.removeprefix("http://")

    second = serve("--listen", taken, wait=False)

    assert second.process.wait(60) == 1
    assert second.output() == f"error: cannot listen on {taken}: Address already in use\n"
