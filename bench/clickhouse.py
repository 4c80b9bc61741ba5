"""ClickHouse: how fast the log is loaded, and answers over lines that are multiplied there."""

import time
from contextlib import closing, contextmanager
from statistics import median

import psycopg
from msgspec.structs import replace

from bench import pipeline, queries
from bench.background import timed_ms
from bench.node import Books, new_books, now_ms
from meterbook.ops.pipeline.folding import fold_all
from meterbook.storage.database import database_of
from meterbook.storage.log.loading import start_afresh
from meterbook.storage.log.loads import TAIL_EVENTS_MAX
from tests.support.clickhouse import ClickHouse, clickhouse_server

PAGES = ("overview", "activity", "analysis", "rankings", "health", "latency", "filtered")
_LINES_PER_INSERT = 1_000_000


@contextmanager
def loaded_books(events: int, runs: int):
    """Gives books that were filled without ClickHouse, and the lines a second that it loaded."""
    with (
        clickhouse_server() as url,
        closing(ClickHouse(url)) as copy,
        new_books(postgresql=True, projectors=2) as books,
    ):
        pipeline.load(books, events)
        books.close()
        books.settings = replace(books.settings, clickhouse=copy.url)
        yield books, copy, [1_000 * events / timed_ms(_load, books) for _ in range(runs)]


def _load(books: Books) -> None:
    with closing(database_of(books.settings)) as db:
        start_afresh(db)
        if failures := fold_all(db, now_ms):
            raise SystemExit(failures[0])


def multiply(books: Books, copy: ClickHouse, times: int) -> None:
    """Each line is repeated at other times of its day, in loads of the size that a server makes."""
    table, lines = copy.table(), books.events * times
    copy.sql(f"CREATE TABLE {table}_once ENGINE = Memory AS SELECT * FROM {table}")
    copy.sql(f"TRUNCATE TABLE {table}")
    first_ms, end_ms = int(copy.sql(f"SELECT min(occurred_ms) FROM {table}_once")[0]), now_ms()
    load_ms = (end_ms - first_ms) * TAIL_EVENTS_MAX // lines
    earlier_ms = "toInt64(cityHash64(event_seq, number) % 86400000)"
    moved = f"""SELECT greatest({first_ms}, occurred_ms - {earlier_ms})
        AS at, cityHash64(number, event_seq) AS draw, *
        FROM {table}_once AS o, numbers({times}) AS n"""
    columns = """* EXCEPT (at, draw, number) REPLACE (
        at AS occurred_ms, at - at % 900000 AS slot_ms,
        if(used_ms > 0, at, 0) AS used_ms, toInt64(draw % 2147483648) AS sample_rank,"""
    step = _LINES_PER_INSERT // times
    for seq in range(0, books.events, step):
        copy.sql(
            f"INSERT INTO {table} SELECT {columns} 100 + intDiv(at - {first_ms}, {load_ms}) AS "
            "load_no)"
            f" FROM ({moved} WHERE event_seq > {seq} AND event_seq <= {seq + step})"
        )
    copy.sql(f"DROP TABLE {table}_once")
    with psycopg.connect(books.settings.database) as db:
        last = "load_no = (SELECT max(load_no) FROM clickhouse_loads)"
        db.execute(
            f"UPDATE clickhouse_loads SET load_no = 1e9, lines_json = '[{lines}]' WHERE {last}"
        )
    while copy.sql("SELECT count() FROM system.merges") != ["0"]:
        time.sleep(1)
    books.events, books.amount_micros = lines, books.amount_micros * times
    books.start_node()
    books.check()


def medians_ms(books: Books, copy: ClickHouse) -> dict[str, float]:
    ask = queries.ask_in_turn(books, PAGES)
    timings = queries.by_name(ask() for _ in range(7 * len(PAGES)))
    if copy.refusals:
        raise SystemExit(f"ClickHouse refused a query: {copy.refusals[0]}")
    return {name: median(each) for name, each in timings.items()}
