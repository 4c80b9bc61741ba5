"""A provider on loopback that sends exactly the bytes it is told to, and a proxy in front of it."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2

from tests.support.processes import COMMAND, Process, wait_until

CUT = object()


@dataclass
class Reply:
    """A chunk is bytes; or a function, which is called; or CUT, which drops the connection."""

    chunks: list
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)


class Seen(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes


def plain(document, status=200, **headers):
    body = json.dumps(document).encode()
    return Reply([body], status, "application/json", {"Content-Length": len(body)} | headers)


def sse(*documents):
    def event(document):
        name = f"event: {document['type']}\n" if "type" in document and document != "[DONE]" else ""
        return (
            f"{name}data: {document if document == '[DONE]' else json.dumps(document)}\n\n".encode()
        )

    return [event(d) if isinstance(d, dict | str) else d for d in documents]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/down/"):
            self.send_response_only(503)
            self.send_header("Content-Length", 0)
            self.end_headers()
            return
        self.server.seen.append(Seen(self.command, self.path, self.headers, body))
        reply = self.server.replies.pop(0)
        reply = reply(self) if callable(reply) else reply
        if reply is CUT:
            self.close_connection = True
            return
        is_chunked = "Content-Length" not in reply.headers
        self.send_response_only(
            reply.status, "Fine" if reply.status == HTTPStatus.OK else "Not fine"
        )
        framing = {"Transfer-Encoding": "chunked"} if is_chunked else {}
        for name, value in ({"Content-Type": reply.content_type} | framing | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.chunks:
            if chunk is CUT:
                self.close_connection = True
                return
            if callable(chunk):
                chunk(self)
            else:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with suppress(ConnectionError):
            super().handle()


class Upstream(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.seen = [], []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def until_hung_up(self, handler):
        """As a chunk: sends nothing more, and notes when the proxy closes the connection."""
        with suppress(ConnectionError):
            handler.connection.recv(1, socket.MSG_PEEK)
        self.hung_up.set()
        return CUT


def config_for(upstream, collector_url=None, **changes):
    """With no collector, uploads go to the mock under a path that it refuses."""
    upstreams = [
        {"name": name, "protocol": name, "base_url": upstream.url}
        for name in ("openai", "anthropic", "gemini")
    ]
    events = {
        "collector_url": collector_url or f"{upstream.url}/down",
        "wal_dir": "wal",
        "upload_interval": "50ms",
    }
    return (
        {"listen": {"port": 0}, "upstreams": upstreams}
        | changes
        | {"events": events | changes.get("events", {})}
    )


class RunningProxy(Process):
    def __init__(self, folder, config_file, env, command=COMMAND):
        super().__init__(folder, ["proxy", "--config", config_file], env, command)
        self.config_file, self.wal = config_file, config_file.parent / "wal"
        self.client = None

    def ready(self):
        self.url = self.printed(r"The proxy is listening on (\S+)\n")
        self.client = httpx2.Client(base_url=self.url, timeout=60)
        return self

    def rewrite_config(self, text):
        """All at once, so that the proxy cannot see an empty file first."""
        (new := self.config_file.with_suffix(".new")).write_text(text)
        new.replace(self.config_file)

    def wal_lines(self):
        text = "".join(path.read_text() for path in sorted(self.wal.glob("usage-*.jsonl")))
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def events(self, count):
        """The first `count` events that the WAL holds or will hold."""
        wait_until(lambda: len(self.wal_lines()) >= count)
        return [line["event_json"] for line in self.wal_lines()]

    def health(self):
        response = self.client.get("/health")
        assert response.status_code == 200
        return response.json()

    def close(self):
        if self.client:
            self.client.close()
        self.stop()
