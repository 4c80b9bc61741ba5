"""Records as CLIProxyAPI writes them, and a stand-in for its one port."""

import json
import queue
import re
import socket
import socketserver
import threading
from contextlib import suppress

KEY = "the-management-key"


def record(request_id="r", at="10:00:00", tokens=(100, 10), **fields):
    counts = tokens
    if not isinstance(tokens, dict):
        counts = {
            "input_tokens": tokens[0],
            "output_tokens": tokens[1],
            "total_tokens": sum(tokens),
        }
    return {
        "timestamp": f"2026-03-01T{at}+00:00",
        "latency_ms": 900,
        "source": "sk-upstream-secret",
        "auth_index": "u1",
        "tokens": counts,
        "failed": False,
        "provider": "codex",
        "model": "m",
        "endpoint": "POST /v1/responses",
        "auth_type": "apikey",
        "api_key": "sk-client-secret",
        "request_id": request_id,
    } | fields


def _bulk(*items):
    return b"*%d\r\n" % len(items) + b"".join(b"$%d\r\n%b\r\n" % (len(i), i) for i in items)


class StandIn(socketserver.ThreadingTCPServer):
    """Queues only while nobody subscribes, drops a slow subscriber, and bans at five failures."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.lock = threading.Lock()
        self.queued, self.subscribers, self.client_keys = [], [], []
        self.failures, self.refused_during_ban, self.ban = 0, 0, None
        self.pops_to_cut = 0
        self.has_resp = self.has_statistics = self.answers_pings = True
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.disconnect()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass

    def publish(self, *records):
        with self.lock:
            for each in records:
                payload = each if isinstance(each, bytes) else json.dumps(each).encode()
                for slow in [s for s in self.subscribers if s.qsize() >= 256]:
                    self._drop(slow)
                    payload = None
                for subscriber in self.subscribers:
                    subscriber.put(_bulk(b"message", b"usage", payload))
                if payload and not self.subscribers:
                    self.queued.append(payload)

    def disconnect(self):
        with self.lock:
            for subscriber in list(self.subscribers):
                self._drop(subscriber)

    def _drop(self, subscriber):
        with suppress(ValueError):
            self.subscribers.remove(subscriber)
        subscriber.put(None)

    def pop(self, count):
        with self.lock:
            taken, self.queued = self.queued[:count], self.queued[count:]
        return taken

    def refusal_of(self, key):
        if self.ban:
            self.refused_during_ban += 1
            return 403, f"IP banned due to too many failed attempts. Try again in {self.ban}"
        self.failures = 0 if key == KEY else self.failures + 1
        self.ban = "30m0s" if self.failures >= 5 else None
        return None if key == KEY else (401, "invalid management key")


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        (self._resp if self.rfile.peek(1)[:1] == b"*" else self._http)(self.server)

    def _http(self, cpa):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        status, error = cpa.refusal_of(re.search(r"Bearer (\S+)", head)[1]) or (200, None)
        if error:
            body = json.dumps({"error": error}).encode()
        elif count := re.search(r"/v0/management/usage-queue\?count=(\d+)", head):
            body = b"[%b]" % b",".join(cpa.pop(int(count[1])))
        elif "/v0/management/api-keys" in head:
            body = json.dumps({"api-keys": cpa.client_keys}).encode()
        else:
            body = json.dumps({"usage-statistics-enabled": cpa.has_statistics}).encode()
        self.wfile.write(
            b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
        )

    def _commands(self):
        while line := self.rfile.readline():
            yield [
                self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2].decode()
                for _ in range(int(line[1:]))
            ]

    def _resp(self, cpa):
        commands = self._commands()
        name, *given = next(commands)
        refusal = (0, "RESP AUTH disabled; use mTLS")
        if cpa.has_resp:
            refusal = cpa.refusal_of(given[-1] if name == "AUTH" else "")
        self.wfile.write(b"-ERR %b\r\n" % refusal[1].encode() if refusal else b"+OK\r\n")
        for command in () if refusal else commands:
            if command[0] == "LPOP" and cpa.pops_to_cut:
                cpa.pops_to_cut -= 1
                break
            if command[:2] == ["LPOP", "usage"]:
                self.wfile.write(_bulk(*cpa.pop(int(command[2]))))
            elif command == ["SUBSCRIBE", "usage"]:
                return self._subscribed(cpa, commands)
        return None

    def _subscribed(self, cpa, commands):
        def send():
            with suppress(OSError):
                for frame in iter(frames.get, None):
                    cpa.flowing.wait()
                    self.connection.sendall(frame[:7])
                    self.connection.sendall(frame[7:])
                self.connection.shutdown(socket.SHUT_RDWR)

        frames = queue.Queue()
        frames.put(b"*3\r\n$9\r\nsubscribe\r\n$5\r\nusage\r\n:1\r\n")
        frames.put(_bulk(b"message", b"usage", b'{"support_refresh":true}'))
        with cpa.lock:
            cpa.subscribers.append(frames)
        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        with suppress(OSError):
            for command in commands:
                if command != ["PING"]:
                    break
                if cpa.answers_pings:
                    frames.put(b"*2\r\n$4\r\npong\r\n$-1\r\n")
        with cpa.lock:
            cpa._drop(frames)
        sender.join()
