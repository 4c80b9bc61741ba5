"""What the workers of one proxy share: a port, a folder, and a small database in a temporary file.

That database holds the keys' pace and each worker's health. Nothing in it outlasts the proxy.
"""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from meterbook.proxy.tally import Tally

_TABLES = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS used (
        key_id, second, last_at, requests, tokens, PRIMARY KEY (key_id, second)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS under_way (
        key_id, worker_no, calls, PRIMARY KEY (key_id, worker_no)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS health (worker_no PRIMARY KEY, at, json);
"""
_SILENT_SECONDS_MAX = 5


class Worker(Struct):
    """The default is a proxy that has only one."""

    no: int = 0
    count: int = 1
    socket_fd: int | None = None
    shared_path: str = ":memory:"


class Health(Struct):
    problems: dict[str, str | None]
    figures: dict[str, int]
    # These two are by upstream.
    tallies: dict[str, Tally]
    resting_keys: dict[str, int]


def open_shared(path: str = ":memory:") -> sqlite3.Connection:
    shared = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
    shared.executescript(_TABLES)
    return shared


def publish_health(shared: sqlite3.Connection, worker_no: int, health: Health) -> None:
    with suppress(sqlite3.Error):  # the others will find it silent
        row = (worker_no, time.monotonic(), msgspec.json.encode(health))
        shared.execute("REPLACE INTO health VALUES (?, ?, ?)", row)


def read_health(shared: sqlite3.Connection) -> dict[int, Health]:
    """Of the workers that are running."""
    since = time.monotonic() - _SILENT_SECONDS_MAX
    found = shared.execute("SELECT worker_no, json FROM health WHERE at > ?", [since])
    return {no: msgspec.json.decode(content, type=Health) for no, content in found}


def folder_of(wal_dir: str, worker_no: int) -> Path:
    return Path(wal_dir, f"worker-{worker_no}") if worker_no else Path(wal_dir)


def folders_from(wal_dir: str, first_no: int) -> list[Path]:
    """Those that exist, of this worker and the later ones."""
    return [path for no in range(first_no, 64) if (path := folder_of(wal_dir, no)).is_dir()]
