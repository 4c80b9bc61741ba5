"""ClickHouse for the tests, behind a relay that can fail.

It is chDB, unless TEST_CLICKHOUSE names a server (`http://USER:PASSWORD@HOST:PORT`). Then
TEST_CLICKHOUSE_CLUSTER names its cluster.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

CLUSTER = os.environ.get("TEST_CLICKHOUSE_CLUSTER", "local")


@contextmanager
def clickhouse_server():
    """Gives its URL."""
    if url := os.environ.get("TEST_CLICKHOUSE"):
        yield url
        return
    command = [sys.executable, Path(__file__).with_name("chdb_front.py")]
    with (
        tempfile.TemporaryDirectory(prefix="meterbook-ch-") as folder,
        subprocess.Popen(
            [*command, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as front,
    ):
        yield f"http://127.0.0.1:{int(front.stdout.readline())}"
        front.kill()


class ClickHouse(ThreadingHTTPServer):
    """One database. `fault` sees each statement, and may say "before", "after" or "twice"."""

    def __init__(self, server_url, cluster=None):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.server_url, self.cluster = server_url, cluster
        self.name, self.fault = f"books_{secrets.token_hex(4)}", lambda _: None
        self.statements, self.refusals = [], []
        user, at, _ = urlsplit(server_url).netloc.rpartition("@")
        self.url = f"http://{user}{at}127.0.0.1:{self.server_port}/{self.name}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def sql(self, statement):
        answer = httpx2.post(self.server_url, content=statement, timeout=600, trust_env=False)
        assert answer.status_code == 200, (statement, answer.text)
        return answer.text.split()

    def drop(self):
        on_cluster = f" ON CLUSTER '{self.cluster}'" if self.cluster else ""
        self.sql(f"DROP DATABASE IF EXISTS {self.name}{on_cluster}")

    def table(self):
        (name,) = self.sql(f"SHOW TABLES FROM {self.name} NOT LIKE '%_all'")
        return f"{self.name}.{name}"

    def close(self):
        self.shutdown()
        self.server_close()
        self.drop()


class _Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        text = body[:100_000].decode(errors="replace")
        if (fault := self.server.fault(text)) == "before":
            return
        for _ in range(1 + (fault == "twice")):
            place = urlsplit(self.server.server_url)
            server = HTTPConnection(place.hostname, place.port)
            server.request(self.command, self.path, body, dict(self.headers))
            status, content = (answer := server.getresponse()).status, answer.read()
            server.close()
        self.server.statements.append(text)
        self.server.refusals += [content[:2_000]] * (status != 200)
        if fault != "after":
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass
