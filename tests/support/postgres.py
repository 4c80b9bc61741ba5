"""A throwaway PostgreSQL server. Run as a module, it exits 1 if the programs are missing."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psycopg

_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def find_programs():
    folders = [folder for place in _PLACES for folder in sorted(Path("/").glob(place))]
    if on_path := shutil.which("initdb"):
        folders.append(Path(on_path).resolve().parent)
    return next((f for f in reversed(folders) if (f / "postgres").exists()), None)


def free_port():
    """A port that stays free: the kernel hands out only higher ones, to listeners and to clients.

    Holding the same number for UDP keeps other test processes from choosing it.
    """
    for port in range(10_000, 27_000):
        with suppress(OSError), ExitStack() as stack:
            claim = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            atexit.register(stack.pop_all().close)
            return port
    raise RuntimeError("no port is free")


class Postgres:
    """It syncs its files only if it is `durable`."""

    def __init__(self, durable=False, replica_of=None):
        self.programs = find_programs()
        if self.programs is None:
            raise RuntimeError("PostgreSQL is not installed; scripts/test installs it")
        # The server refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="meterbook-pg-"))
        self.data = self.folder / "data"
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
        self._durable, self._primary = durable, replica_of
        self._numbers = count()
        self._connection, self._spares, self._first_sizes = None, [], {}

    def __enter__(self):
        if self._primary:
            source = self._primary.url("postgres")
            self.run("pg_basebackup", "-D", self.data, "-d", source, "-R", "-N", "-c", "fast")
        else:
            self.run("initdb", "-D", self.data, "-U", "test", "-A", "trust", "-E", "UTF8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def run(self, program, *arguments):
        command = [self.programs / program, *map(str, arguments)]
        done = subprocess.run(command, user=self.user, cwd=self.folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        if not self._durable:
            options += " -c fsync=off -c full_page_writes=off -c shared_buffers=32MB"
        self.run("pg_ctl", "start", "-w", "-D", self.data, "-o", options, "-l", "log")

    def stop(self):
        """Stops it as a crash would, with no checkpoint."""
        if self._connection:
            self._connection.close()
            self._connection = None
        self.run("pg_ctl", "stop", "-w", "-m", "immediate", "-D", self.data)

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        """Returns the rows, if the statement gives any."""
        if self._connection is None:
            self._connection = psycopg.connect(self.url("postgres"), autocommit=True)
        cursor = self._connection.execute(statement)
        return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """Returns the URL of an empty database."""
        name = f"books_{next(self._numbers)}"
        if self._spares:
            self.execute(f"ALTER DATABASE {self._spares.pop()} RENAME TO {name}")
        else:
            self._create(name, "template1")
        self._first_sizes[name] = self.size(self.url(name))
        return self.url(name)

    def is_unused(self, url):
        """Says whether it is still as `new_database` gave it, with nobody connected."""
        name = _name(url)
        if url != self.url(name) or name not in self._first_sizes:
            return False
        sessions = self.execute(f"SELECT 1 FROM pg_stat_activity WHERE datname = '{name}'")
        return not sessions and self._first_sizes[name] == self.size(url)

    def replace_with_copy(self, url, template_url):
        """The unused database that was at `url` is kept for the next `new_database`."""
        name = _name(url)
        self.execute(f"ALTER DATABASE {name} RENAME TO spare_{name}")
        self._spares.append(f"spare_{name}")
        self._create(name, _name(template_url))

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {_name(url)} WITH (FORCE)")

    def _create(self, name, template):
        # Since version 15 the default is to write every page to the WAL, which is slower.
        version = int((self.data / "PG_VERSION").read_text())
        strategy = "STRATEGY file_copy" if version >= 15 else ""
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template} {strategy}")

    def size(self, url):
        """In bytes, without the WAL."""
        return self.execute(f"SELECT pg_database_size('{_name(url)}')")[0][0]


def _name(url):
    return url.rpartition("/")[2]


if __name__ == "__main__":
    sys.exit(find_programs() is None)
