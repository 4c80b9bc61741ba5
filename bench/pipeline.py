"""How fast events go from HTTP to the rollups, and what they leave on the disk."""

import shutil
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
from bench.node import Books, new_books, now_ms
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
    send_all(books, traffic.batches(traffic.history(count, now_ms()), 2 * BATCH_SIZE))
    books.check()


def seconds_to_catch_up(books: Books, batches: list[traffic.Batch]) -> float:
    started = time.perf_counter()
    for batch in batches:
        books.send(batch)
    books.catch_up()
    return time.perf_counter() - started


def microseconds_per_event(books: Books, count: int) -> float:
    """Of a burst of new calls."""
    live = traffic.Live(now_ms())
    batches = [live.batch(BATCH_SIZE, now_ms()) for _ in range(count // BATCH_SIZE)]
    return seconds_to_catch_up(books, batches) / count * 1e6


def against_bare_insert(
    count: int, postgresql: bool = False, nodes: int = 1
) -> tuple[float, float]:
    """The seconds that new books take, and one SQLite table, for the same events."""
    events = list(islice(traffic.history(REFERENCE_EVENTS, now_ms()), count))
    rows = [(event["event_id"], msgspec.json.encode(event).decode()) for event in events]
    batches = list(traffic.batches(iter(events), BATCH_SIZE))
    with new_books(postgresql) as books:
        for _ in range(nodes - 1):
            books.start_node()
        time.sleep(5)  # the pipeline's processes are still loading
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


def sustain(books: Books, seconds: float) -> tuple[float, float]:
    """Events a second, beside a dashboard call each second; and the seconds to catch up."""
    live, before = traffic.Live(now_ms()), books.events

    def batches():
        while time.perf_counter() < started + seconds:
            yield live.batch(BATCH_SIZE, now_ms())

    with every(1, ask_in_turn(books, [*DASHBOARD, "latency"])):
        started = time.perf_counter()
        send_all(books, batches())
        ended = time.perf_counter()
        books.catch_up()
        late = time.perf_counter() - ended
    books.check()
    return (books.events - before) / (ended - started), late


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


def bytes_per_event(books: Books) -> tuple[float, float]:
    """Of the whole data folder at rest; and of a copy, once everything in it is archived."""

    def size(of: Books) -> float:
        files = (path for path in Path(of.settings.data).rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files) / books.events

    books.close()
    with closing(Books(books.folder / "copy")) as copy:
        shutil.copytree(books.settings.data, copy.settings.data)
        later = datetime.now(UTC).date() + timedelta(days=2)
        if copy.command("archive", "--before", str(later)).wait():
            raise SystemExit("archiving failed")
        sizes = size(books), size(copy)
        copy.events, copy.amount_micros = books.events, books.amount_micros
        copy.start_node()
        copy.check()
    shutil.rmtree(copy.folder)
    books.start_node()
    return sizes
