"""The tables for PostgreSQL and ClickHouse."""

from bench import clickhouse, pipeline, projectors, queries
from bench.node import new_books, released
from bench.plan import Plan
from bench.table import AtLeast, AtMost, Table
from tests.support.processes import COMMAND


def postgresql(plan: Plan) -> None:
    count = plan.count(300_000)
    for name, program in (("The last release on PostgreSQL", released()), ("PostgreSQL", COMMAND)):
        # The release needs two projectors for its best rate. This version's would divide the orgs.
        options = {"command": program, "projectors": 1 if program == COMMAND else 2}
        with Table(f"{name}, from {count:,} events") as table, new_books(True, **options) as books:
            pipeline.load(books, count)
            table.row("Disk for an event", projectors.bytes_per_event(books), "bytes")
            for _ in range(plan.runs):
                rate, locked, by_part = projectors.measure(books, plan.seconds(30))
                table.row("Sustained", rate, "events/s")
                table.row("Under the log's lock, for an event", locked, "µs")
                for part, spent in by_part.items():
                    table.row(f"CPU for an event: {part}", spent, "µs")
            books.start_node()
            for _ in range(plan.runs):
                slowest_ms = max(map(max, queries.under_load(books, plan.seconds(30)).values()))
                table.row("The slowest answer with two nodes", slowest_ms, "ms", AtMost(5_000))


def in_clickhouse(plan: Plan) -> None:
    events, times = 500_000, max(1, round(200 * plan.scale))
    with (
        Table(f"ClickHouse, {events * times:,} lines") as table,
        clickhouse.loaded_books(events, plan.runs) as (books, copy, rates),
    ):
        for rate in rates:
            table.row("Loading the log", rate, "lines/s", AtLeast(100_000))
        clickhouse.multiply(books, copy, times)
        for _ in range(plan.runs):
            for name, milliseconds in clickhouse.medians_ms(books, copy).items():
                limit_ms = 2_000 if name == "filtered" else 150
                table.row(f"{name.capitalize()}, p50", milliseconds, "ms", AtMost(limit_ms))
