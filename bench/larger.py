"""The tables for PostgreSQL and ClickHouse."""

from statistics import median

from bench import clickhouse, pipeline, projectors, queries
from bench.node import new_books
from bench.plan import Plan
from bench.table import AtLeast, AtMost, Table


def postgresql(plan: Plan) -> None:
    count = plan.count(1_000_000)
    with (
        Table(f"PostgreSQL, from {count:,} events") as table,
        new_books(True, projectors=2) as books,
    ):
        pipeline.load(books, count)
        for _ in range(plan.runs):
            rate = pipeline.sustain(books, plan.seconds(40))
            table.row("One node, sustained", rate, "events/s", AtLeast(5_000))
        books.start_node()
        for _ in range(plan.runs):
            for name, timings in queries.under_load(books, plan.seconds(60)).items():
                note = f"p50 {median(timings):.0f} ms"
                table.row(f"Two nodes, the slowest {name}", max(timings), "ms", AtMost(5_000), note)


def side_by_side(plan: Plan) -> None:
    with Table("Projectors on PostgreSQL") as table:
        for count in (1, 2) * plan.runs:
            rate, locked, by_part = projectors.measure(count, plan.seconds(20))
            table.row(f"{count}: sustained", rate, "events/s")
            table.row(f"{count}: under the log's lock, for an event", locked, "µs", AtMost(30))
            for part, spent in by_part.items():
                table.row(f"{count}: CPU for an event, {part}", spent, "µs")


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
