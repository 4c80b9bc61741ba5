import gzip
import json
import os
import re
import resource
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import text

from meterbook.core.errors import Unavailable
from tests.support.harness import SERVICE_TOKEN, call, pick
from tests.support.processes import wait_until

BATCH = "/v1/usage-events:batch"
HEAD = f"HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {SERVICE_TOKEN}\r\n"
MIB = 2**20
on_sqlite = pytest.mark.parametrize("engine", ["sqlite"])
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="sets limits on a running process")


def connect(server, sent):
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port), 60)
    connection.sendall(sent.encode())
    return connection


def test_past_the_backlog_ingest_is_refused_and_then_recovers(open_with):
    books = open_with(backlog_max=3)
    books.send(call("done"))
    for _ in range(3):  # duplicates use up ids, but are no backlog
        books.collect(call("a"), call("b"))
    books.collect(call("c"))

    refused = books.request("POST", BATCH, {"events": [call("d")]})
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
    assert pick(books.client.get("/health").json(), "status queue_depth") == ("degraded", 3)

    books.project()
    assert books.collect(call("d"))["accepted"] == 1


def test_a_slow_query_is_stopped(books):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    books.db.read_seconds_max = 0.05

    with pytest.raises(Unavailable), books.db.read() as tx:
        tx.value(text(endless))

    books.db.read_seconds_max = None
    assert books.totals()["requests"] == 0


@on_sqlite
def test_queries_that_take_every_thread_do_not_block_ingest(books, monkeypatch):
    started, done = threading.Semaphore(0), threading.Event()
    monkeypatch.setattr(
        "meterbook.reports.stats.overview.overview", lambda *_: started.release() or done.wait(60)
    )

    with ThreadPoolExecutor(12) as pool:
        for _ in range(12):
            pool.submit(books.request, "GET", "/v1/stats/overview")
        assert all(started.acquire(timeout=60) for _ in range(8))
        receipt, health = books.collect(call("a")), books.client.get("/health")
        done.set()

    assert (receipt["accepted"], health.status_code) == (1, 200)


@on_sqlite
@on_linux
def test_a_full_disk_is_503_and_recovers_alone(serve):
    server = serve()
    server.collect(call("before"))
    server.catch_up()
    pids = [server.process.pid, server.child_pid("projector")]

    for pid in pids:  # no file can be written past its first 64 KiB
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (2**16, resource.RLIM_INFINITY))
    refused = server.request("POST", BATCH, {"events": [call("during")]})
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
    assert (server.client.get("/health").status_code, server.totals()["requests"]) == (503, 1)
    ready = server.client.get("/ready")
    assert (ready.status_code, ready.json()["problem"]) == (503, "storage is unavailable")

    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert [server.client.get(path).status_code for path in ("/health", "/ready")] == [200, 200]
    assert server.collect(call("during"))["accepted"] == 1
    wait_until(lambda: server.totals()["requests"] == 2)


@on_sqlite
def test_slow_clients_time_out_and_a_frozen_child_is_restarted(serve):
    server = serve(METERBOOK_REQUEST_TIMEOUT="1s")
    server.collect(call("a"))
    server.catch_up()
    frozen = server.child_pid()
    os.kill(frozen, signal.SIGSTOP)

    with (
        connect(server, f"POST {BATCH} {HEAD}Content-Length: 99\r\n\r\n{{") as half_a_body,
        connect(server, f"POST {BATCH} {HEAD}") as half_a_head,
    ):
        assert server.client.get("/openapi.json").status_code == 200
        assert half_a_body.recv(4_096).startswith(b"HTTP/1.1 503")
        with suppress(ConnectionResetError):
            assert half_a_head.recv(1) == b""

    wait_until(lambda: server.child_pid() != frozen)
    server.collect(call("b"))
    wait_until(lambda: server.totals()["requests"] == 2)


@on_sqlite
@on_linux
@pytest.mark.cold_start
def test_every_limit_is_refused_under_a_memory_cap(serve):
    def post(body, **headers):
        return server.client.post(BATCH, content=body, headers=server.headers | headers).status_code

    server = serve("--roles", "collector")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(post, [json.dumps({"events": [call("a")]})] * 16)) == {200}
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    in_use = int(re.search(r"VmData:\s+(\d+)", status)[1]) * 1_024
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (in_use + 150 * MIB,) * 2)

    statuses = [
        post(gzip.compress(b" " * 16 * MIB, 1) * 200, **{"Content-Encoding": "gzip"}),
        post(b" " * MIB for _ in range(300)),
        post(b'{"events":[' + b"0," * (8 * MIB - 10) + b"0]}"),
        post(b'{"events":[' + b"[" * 15 * MIB),
        post(b'{"events":[' + b'{"a":' * 3 * MIB),
    ]
    with connect(server, f"GET /health {HEAD}X: {'x' * 200_000}") as long_head:
        assert long_head.recv(4_096).startswith(b"HTTP/1.1 400")

    assert statuses == [400] * 5
    assert server.collect(call("b"))["accepted"] == 1
