"""How fast events go from HTTP to the rollups, and what they leave on the disk."""

import random
import sqlite3
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import msgspec

from bench import traffic
from bench.background import every, timed_ms
from bench.node import Books, bytes_in, cpu_seconds, new_books, now_ms
from bench.queries import DASHBOARD, ask_in_turn

REFERENCE_EVENTS = 3_205_740
BATCH_SIZE = 500
# A sender waits above this, so that what is measured is the whole pipeline and not its queue.
_WAITING_MAX = 40_000


def send_all(books: Books, batches: Iterable[traffic.Batch]) -> None:
    for number, batch in enumerate(batches):
        while number % 10 == 0 and books.waiting() > _WAITING_MAX:
            time.sleep(0.2)
        books.send(batch)


def load(books: Books, count: int) -> None:
    send_all(books, traffic.batches(traffic.history(count, now_ms(), books.events), 2 * BATCH_SIZE))
    books.check()


def seconds_to_catch_up(books: Books, batches: list[traffic.Batch]) -> float:
    started = time.perf_counter()
    for batch in batches:
        books.send(batch)
    books.catch_up()
    return time.perf_counter() - started


def cpu_microseconds(program: list[str], count: int, days: int) -> float:
    """For an event in new books, when they come in random order from so many days."""
    rng, end_ms = random.Random(1), now_ms()
    times = (end_ms - rng.randrange(days * traffic.DAY_MS) for _ in range(count))
    batches = list(traffic.batches((traffic.event(rng, at_ms) for at_ms in times), BATCH_SIZE))
    with new_books(command=program) as books:
        load(books, 1_000)  # so that its processes have loaded
        before = cpu_seconds(pid := books.nodes[0].process.pid, True)
        seconds_to_catch_up(books, batches)
        spent = cpu_seconds(pid, True) - before
        books.check()
    return 1e6 * spent / count


def against_bare_insert(program: list[str], count: int) -> tuple[float, float]:
    """The seconds that new books take, and one SQLite table, for the same events."""
    events = list(islice(traffic.history(REFERENCE_EVENTS, now_ms()), count))
    rows = [(event["event_id"], msgspec.json.encode(event).decode()) for event in events]
    batches = list(traffic.batches(iter(events), BATCH_SIZE))
    with new_books(command=program) as books:
        time.sleep(3)  # the pipeline's processes are still loading
        before = _bare_insert(rows)
        seconds = seconds_to_catch_up(books, batches)
        books.check()
    return seconds, (before + _bare_insert(rows)) / 2


def _bare_insert(rows: list[tuple[str, str]]) -> float:
    with (
        tempfile.TemporaryDirectory(prefix="meterbook-bench-") as folder,
        closing(sqlite3.connect(Path(folder) / "bare.db")) as db,
    ):
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("CREATE TABLE events (id TEXT PRIMARY KEY, json TEXT)")
        started = time.perf_counter()
        for first in range(0, len(rows), BATCH_SIZE):
            with db:
                db.executemany("INSERT INTO events VALUES (?, ?)", rows[first : first + BATCH_SIZE])
        return time.perf_counter() - started


def sustain(books: Books, seconds: float) -> float:
    """Events a second, until every rollup has them, beside a dashboard call each second."""
    live, before = traffic.Live(now_ms()), books.events

    def batches():
        while time.perf_counter() < started + seconds:
            yield live.batch(BATCH_SIZE, now_ms())

    with every(1, ask_in_turn(books, [*DASHBOARD, "latency"])):
        started = time.perf_counter()
        send_all(books, batches())
        books.catch_up()
        ended = time.perf_counter()
    books.check()
    return (books.events - before) / (ended - started)


def rebuild(books: Books) -> tuple[float, list[float]]:
    """Events rebuilt a second, and the milliseconds of each ingest request meanwhile."""
    live, count = traffic.Live(now_ms()), books.events
    with every(0.1, lambda: timed_ms(books.send, live.batch(100, now_ms()))) as waits_ms:
        started = time.perf_counter()
        if books.command("rebuild").wait():
            raise SystemExit("the rebuild failed")
        seconds = time.perf_counter() - started
    books.check()
    return count / seconds, waits_ms


def sustain_with_cpu(books: Books, seconds: float) -> tuple[float, float]:
    """Events a second, and the server's microseconds of CPU for each."""
    pid, stored = books.nodes[0].process.pid, books.events
    before, rate = cpu_seconds(pid, True), sustain(books, seconds)
    return rate, 1e6 * (cpu_seconds(pid, True) - before) / (books.events - stored)


def erase(books: Books) -> tuple[float, list[float]]:
    """The seconds to erase one person, and the milliseconds of each ingest request meanwhile."""
    live, books.retries = traffic.Live(now_ms()), True
    with every(0.1, lambda: timed_ms(books.send, live.batch(100, now_ms()))) as waits_ms:
        started = time.perf_counter()
        if books.command("erase", "user-020", "--commit").wait():
            raise SystemExit("the erasure failed")
        seconds = time.perf_counter() - started
    books.check()
    return seconds, waits_ms


def bytes_per_event(books: Books) -> tuple[float, float]:
    """Of the whole data folder at rest; and of a copy, once everything in it is archived."""
    with books.copied() as copy:
        later = datetime.now(UTC).date() + timedelta(days=2)
        if copy.command("archive", "--before", str(later)).wait():
            raise SystemExit("archiving failed")
        whole, archived = (bytes_in(Path(b.settings.data)) / books.events for b in (books, copy))
        copy.start_node()
        copy.check()
    return whole, archived
