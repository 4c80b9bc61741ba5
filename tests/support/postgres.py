"""A throwaway PostgreSQL server. Run as a module, it exits 1 if the programs are missing."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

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
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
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
            options += " -c fsync=off"
        self.run("pg_ctl", "start", "-w", "-D", self.data, "-o", options, "-l", "log")

    def stop(self):
        self.run("pg_ctl", "stop", "-w", "-m", "immediate", "-D", self.data)

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"books_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


if __name__ == "__main__":
    sys.exit(find_programs() is None)
