"""Servers for a benchmark, in a folder that is removed afterwards, and a light client."""

import http.client
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import msgspec

from bench import traffic
from bench.background import every
from meterbook.core.system.settings import Settings
from tests.releases.installing import RELEASES, installed
from tests.support.harness import SERVICE_TOKEN
from tests.support.postgres import Postgres
from tests.support.processes import COMMAND, Server, environment, wait_until


def now_ms() -> int:
    return time.time_ns() // 10**6


def peak_mib(pid: int, figure: str = "VmHWM") -> float:
    """The peaks of a process and of its children, added up as if they had come at once."""
    status = Path(f"/proc/{pid}/status").read_text()
    own = int(re.search(rf"{figure}:\s+(\d+)", status)[1]) / 1024
    return own + sum(peak_mib(child, figure) for child in children_of(pid))


def released(index: int = -1) -> list[str]:
    """The command of a release, by default the last."""
    return [str(installed(RELEASES[index]) / ".venv/bin/meterbook")]


def cpu_seconds(pid: int, with_children: bool = False) -> float:
    """With those of its children that are running or have ended, if asked."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    own = sum(map(int, ticks[: 4 if with_children else 2])) / os.sysconf("SC_CLK_TCK")
    return own + (sum(cpu_seconds(each, True) for each in children_of(pid)) if with_children else 0)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def children_of(pid: int) -> list[int]:
    threads = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for thread in threads for child in thread.read_text().split()]


class Books:
    """One set of books and its nodes. Requests go to each node in turn."""

    def __init__(self, folder: Path, program: list[str] = COMMAND, **settings) -> None:
        self.folder, self.program = folder, program
        self.settings = Settings(data=str(folder / "data"), catalogue_url="none", **settings)
        self.nodes: list[Server] = []
        self.postgres: Postgres | None = None
        self.events = self.amount_micros = 0
        self.retries = False
        self._turns, self._counting, self._connections = count(), threading.Lock(), {}

    def start_node(self, **variables: str) -> None:
        arguments = ["serve", "--listen", "127.0.0.1:0", "--timezone", traffic.ZONE]
        env = (
            environment(self.settings, METERBOOK_PROJECTORS=str(self.settings.projectors))
            | variables
        )
        out = self.folder / f"out-{time.time_ns()}"
        self.nodes.append(Server(out, arguments, env, self.program, cold=True))
        self.nodes[-1].ready()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
        while self.nodes:
            self.nodes.pop().close()

    @contextmanager
    def copied(self):
        """Of stopped books on SQLite."""
        with closing(Books(self.folder / "copy", self.program)) as copy:
            shutil.copytree(self.settings.data, copy.settings.data)
            os.sync()
            copy.events, copy.amount_micros = self.events, self.amount_micros
            yield copy
        shutil.rmtree(copy.folder)

    def command(self, *arguments: str) -> subprocess.Popen:
        env = environment(self.settings)
        return subprocess.Popen([*self.program, *arguments], env=env, stdout=subprocess.DEVNULL)

    def get(self, path: str, **params):
        return msgspec.json.decode(self.request(f"{path}?{urlencode(params, doseq=True)}"))

    def send(self, batch: traffic.Batch) -> None:
        receipt = msgspec.json.decode(self.request("/v1/usage-events:batch", batch.body))
        if receipt["accepted"] != batch.events:
            raise SystemExit(f"a batch was not accepted whole: {receipt}")
        with self._counting:
            self.events += batch.events
            self.amount_micros += batch.amount_micros

    def request(self, target: str, body: bytes | None = None) -> bytes:
        url = self.nodes[next(self._turns) % len(self.nodes)].url
        key = (threading.current_thread(), url)
        if key not in self._connections:
            self._connections[key] = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        connection, headers = self._connections[key], {"Authorization": f"Bearer {SERVICE_TOKEN}"}
        try:
            connection.request("POST" if body else "GET", target, body, headers)
            response = connection.getresponse()
        except ConnectionError:  # the server closes one that has been idle
            connection.close()
            connection.request("POST" if body else "GET", target, body, headers)
            response = connection.getresponse()
        answer = response.read()
        if response.status == 503 and self.retries:
            time.sleep(1)
            return self.request(target, body)
        if response.status != 200:
            raise SystemExit(f"{target} answered {response.status}: {answer!r}")
        return answer

    def waiting(self) -> int:
        """Events that are not yet in every rollup."""
        health = self.get("/health")
        return health["queue_depth"] + health["rollup_lag"]

    def catch_up(self) -> None:
        wait_until(lambda: not self.waiting(), seconds=600, every=0.1)

    def upgrade(self) -> tuple[float, float]:
        """Of stopped books, to this version. Returns its seconds, and the free disk that it needed,
        as a part of the books' size."""
        self.program, started, data = COMMAND, time.monotonic(), Path(self.settings.data)
        size, free = bytes_in(data), shutil.disk_usage(data).free
        with every(0.2, lambda: free - shutil.disk_usage(data).free) as needed:
            if self.command("ledger", "balances").wait():
                raise SystemExit("the upgrade failed")
        return time.monotonic() - started, max(needed, default=0) / size

    def check(self) -> None:
        """Every event that was sent is in the totals once, at its price."""
        self.catch_up()
        totals = self.get("/v1/stats/analysis", by="plan", start="2001-01-01")["totals"]
        if (totals["requests"], totals["amount_micros"]) != (self.events, self.amount_micros):
            raise SystemExit(f"{self.events} events cost {self.amount_micros}, not {totals}")


@contextmanager
def new_books(postgresql: bool = False, command: list[str] = COMMAND, **settings):
    """With one node running, and the prices set."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meterbook-bench-")))
        postgres = stack.enter_context(Postgres(durable=True)) if postgresql else None
        url = postgres and postgres.new_database()
        books = stack.enter_context(closing(Books(folder, command, database=url, **settings)))
        books.postgres = postgres
        books.start_node()
        books.nodes[0].post("/v1/prices", prices=traffic.PRICES)
        yield books
