"""Speaks to CLIProxyAPI's one port, in RESP and in HTTP.

A stock Redis client would send HELLO before AUTH, and that counts towards a ban.
"""

import re
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw
from urllib3 import PoolManager

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.text import clean_message, describe
from meterbook.core.times import duration_seconds
from meterbook.transport.fetching import fetch

QUIET_SECONDS = 15.0
_REPLY_BYTES_MAX = 64 * 2**20
_BAN_SECONDS = 1_800
_DENIED_SECONDS = 60


class Unreachable(Exception):
    """This transport does not work now. Another may."""


class KeyRefused(Exception):
    """The management key was refused.

    Five refusals in a row would ban our address, so the key is not offered again.
    """


class Denied(Exception):
    """No transport will work for a while."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        wait = re.search(r"Try again in ([\dhms.]+s)", cause)
        is_ban = "banned" in cause
        self.seconds = 1 + (
            duration_seconds(wait[1]) if wait else _BAN_SECONDS if is_ban else _DENIED_SECONDS
        )


class Management:
    def __init__(self, url: str, key: str) -> None:
        try:
            self._url = urlsplit(url)
            self._is_tls = self._url.scheme == "https"
            self._address = (self._url.hostname or "", self._url.port or (80, 443)[self._is_tls])
        except ValueError:
            self._address = ("", 0)
        if not (self._address[0] and self._url.scheme in ("http", "https")):
            raise BadInput("cpa_url: must be like http://127.0.0.1:8317")
        if not (key.strip() and key.isascii() and key.isprintable()):
            raise BadInput("cpa_key: must be CLIProxyAPI's management key")
        self._key, self._is_refused, self._pool = key.strip(), False, PoolManager()

    def resp(self) -> "Resp":
        """A connection that has signed in."""
        self._check_key()
        try:
            opened = socket.create_connection(self._address, QUIET_SECONDS)
            if self._is_tls:
                context = ssl.create_default_context()
                opened = context.wrap_socket(opened, server_hostname=self._address[0])
        except OSError as error:
            raise Unreachable(describe(error)) from None
        connection = Resp(opened)
        try:
            connection.ask("AUTH", self._key)
        except Unreachable as error:
            connection.close()
            raise self._failure(str(error)) from None
        return connection

    def pop_by_http(self, count: int) -> list[bytes]:
        return [bytes(each) for each in self._get(f"usage-queue?count={count}", list[Raw])]

    def has_statistics_on(self) -> bool:
        return all(self._get("usage-statistics-enabled", dict[str, bool]).values())

    def _get(self, route: str, shape: Any) -> Any:
        self._check_key()
        url = f"{self._url.geturl().rstrip('/')}/v0/management/{route}"
        headers = {"Authorization": f"Bearer {self._key}"}
        try:
            status, body = fetch(url, headers, None, QUIET_SECONDS, self._pool)
            if status == 200:
                return msgspec.json.decode(body, type=shape)
        except (Unavailable, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise Unreachable(describe(error.__cause__ or error)) from None
        if status == 404:
            raise Unreachable("HTTP 404: it has no management key, or is in Home mode")
        cause = f"HTTP {status}: {body[:200].decode(errors='replace')}"
        raise self._failure(cause, is_refusal=status == 401)

    def _failure(self, cause: str, is_refusal: bool = False) -> Exception:
        cause = clean_message(cause.replace(self._key, "[redacted]"), 200)
        if "banned" in cause or "remote management" in cause:
            return Denied(cause)
        if is_refusal or re.search("(invalid|missing).* key|WRONGPASS|NOAUTH|password", cause):
            self._is_refused = True
            return KeyRefused()
        return Unreachable(cause)

    def _check_key(self) -> None:
        if self._is_refused:
            raise KeyRefused


class Resp:
    def __init__(self, opened: socket.socket) -> None:
        self._socket, self._buffer, self._place = opened, bytearray(), 0

    def close(self) -> None:
        self._socket.close()

    def ask(self, *words: str) -> Any:
        self.send(*words)
        return self.read()

    def send(self, *words: str) -> None:
        parts = [b"$%d\r\n%b\r\n" % (len(word), word) for word in map(str.encode, words)]
        try:
            self._socket.sendall(b"*%d\r\n%b" % (len(parts), b"".join(parts)))
        except OSError as error:
            raise Unreachable(describe(error)) from None

    def has_more(self) -> bool:
        return self._place < len(self._buffer)

    def wait(self, seconds: float) -> bool:
        """Whether something has come."""
        return self.has_more() or self._receive(seconds)

    def read(self, depth: int = 0) -> Any:
        while (end := self._buffer.find(b"\r\n", self._place)) < 0:
            self._receive_more()
        line = self._take(end - self._place)
        kind, rest = line[:1], line[1:]
        if kind == b"-":
            raise Unreachable(rest[:200].decode(errors="replace"))
        if kind in (b"+", b":") or line in (b"$-1", b"*-1"):
            return None
        if kind not in (b"$", b"*") or not rest.isdigit() or len(rest) > 9 or depth > 2:
            raise Unreachable("its answer is not RESP")
        if kind == b"*":
            return [self.read(depth + 1) for _ in range(int(rest))]
        return self._take(int(rest))

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < self._place + size + 2:
            self._receive_more()
        self._place += size + 2
        return bytes(self._buffer[self._place - size - 2 : self._place - 2])

    def _receive_more(self) -> None:
        if len(self._buffer) > _REPLY_BYTES_MAX or not self._receive(QUIET_SECONDS):
            raise Unreachable("its answer never ended")

    def _receive(self, seconds: float) -> bool:
        try:
            self._socket.settimeout(seconds)
            chunk = self._socket.recv(2**18)
        except TimeoutError:
            return False
        except OSError as error:
            raise Unreachable(describe(error)) from None
        if not chunk:
            raise Unreachable("it closed the connection")
        del self._buffer[: self._place]
        self._buffer += chunk
        self._place = 0
        return True
