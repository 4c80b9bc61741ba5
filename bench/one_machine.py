"""The tables for SQLite and for the commands."""

import asyncio
from statistics import median

from bench import idle, keeper, logs, pipeline, queries, undoing
from bench.background import percentile
from bench.node import Books, new_books, peak_mib, released
from bench.plan import Plan, peer
from bench.table import AtLeast, AtMost, Table
from tests.support.processes import COMMAND

_LOG_COMMANDS = {
    "import": "The first `import`",
    "again": "`import` again",
    "report": "`report` after one new call",
    "help": "`meterbook --help`",
    "statusline": "`statusline`",
    "ccusage": "ccusage",
}
_LOG_TARGETS = (("import", "ccusage", 10), ("report", "ccusage", 1), ("statusline", "help", 1))


def sqlite(plan: Plan) -> None:
    """The last release fills the books and is measured. They are then upgraded."""
    count = plan.count(pipeline.REFERENCE_EVENTS)
    with new_books(command=released()) as books:
        pipeline.load(books, count)
        books.close()
        with Table(f"The last release on SQLite, {count:,} events stored") as table:
            _on_sqlite(table, books, plan)
        with Table(f"SQLite, {count:,} events stored") as table:
            for _ in range(plan.runs - 1):
                with books.copied() as copy:
                    _upgrade(table, copy)
            _upgrade(table, books)
            books.command("archive", "--before", "2000-01-01").wait()  # which seals the log
            _on_sqlite(table, books, plan)


def growth(plan: Plan) -> None:
    with Table("The cost of one more event") as table, new_books() as books:
        for count in map(plan.count, (1_000_000, pipeline.REFERENCE_EVENTS, 10_000_000)):
            pipeline.load(books, max(0, count - books.events))
            for _ in range(plan.runs):
                rate, spent = pipeline.sustain_with_cpu(books, plan.seconds(30))
                table.row(f"CPU, from {count:,} events", spent, "µs", None, f"{rate:,.0f} events/s")


def _on_sqlite(table: Table, books: Books, plan: Plan) -> None:
    whole, archived = pipeline.bytes_per_event(books)
    table.row("Disk for an event", whole, "bytes", AtMost(300))
    table.row("Disk for an event, once archived", archived, "bytes", AtMost(150))
    for _ in range(plan.runs):
        with books.copied() as copy:
            copy.start_node()
            _on_full_books(table, copy, plan)
        _on_new_books(table, books.program, plan)


def _on_full_books(table: Table, books: Books, plan: Plan) -> None:
    for kind, timings in queries.under_rare_filters(books).items():
        table.row(f"Requests and ledger, by a rare {kind}, p50", median(timings), "ms")
    sessions = queries.of_sessions(books)
    table.row("The costliest sessions, p50", median(sessions["costliest"]), "ms")
    table.row("One session, p50", median(sessions["one"]), "ms")
    table.row("A request by its id, p50", median(sessions["id"]), "ms", AtMost(100))
    rate, waits_ms = pipeline.rebuild(books)
    table.row("Full rebuild", rate, "events/s", AtLeast(300_000))
    table.row("Ingest of 100 events during it, p99", percentile(waits_ms, 99), "ms", AtMost(250))
    timings = queries.under_load(books, plan.seconds(110))
    for name in (*queries.DASHBOARD, "latency"):
        note = f"p50 {median(timings[name]):.0f} ms"
        table.row(
            f"{name.capitalize()}, p99", percentile(timings[name], 99), "ms", AtMost(30), note
        )
    table.row("Two filters and two breakdowns, p50", median(timings["filtered"]), "ms")
    delays_ms = queries.until_visible_ms(books, plan.seconds(20))
    table.row("From acknowledged to visible, p99", percentile(delays_ms, 99), "ms", AtMost(1_000))
    rate, spent = pipeline.sustain_with_cpu(books, plan.seconds(60))
    table.row("Sustained, to caught-up rollups", rate, "events/s", None, f"{spent:.0f} µs of CPU")
    table.row("Peak memory", peak_mib(books.nodes[0].process.pid), "MiB", AtMost(250))
    if books.program == COMMAND:
        seconds, waits_ms = pipeline.erase(books)
        note = f"ingest waited at most {max(waits_ms) / 1_000:.1f} s"
        table.row("Erasing one person of 50", seconds, "s", AtMost(120), note)


def _on_new_books(table: Table, program: list[str], plan: Plan) -> None:
    seconds, bare = pipeline.against_bare_insert(program, plan.count(100_000))
    note = f"{seconds:.1f} s against {bare:.1f} s"
    table.row("Against a bare durable insert", seconds / bare, "times", AtMost(2.5), note)
    count = plan.count(30_000)
    recent, old = (pipeline.cpu_microseconds(program, count, days) for days in (1, 3_650))
    note = f"{old:.0f} against {recent:.0f} µs"
    table.row("CPU for ten years in random order", old / recent, "times", AtMost(2), note)
    table.row("An idle `up`, after its first call", asyncio.run(idle.memory_mib(program)), "MiB")


def beside_keeper(plan: Plan) -> None:
    if not peer("KEEPER"):
        return
    backlog = keeper.records(plan.count(100_000))
    with Table(f"Beside Keeper, on {len(backlog):,} records") as table:
        for _ in range(plan.runs):
            for name, measure in (("Keeper", keeper.of_keeper), ("Meterbook", keeper.of_meterbook)):
                for (what, unit), figure in measure(backlog).items():
                    table.row(f"{what}: {name}", figure, unit)


def coding_tools(plan: Plan) -> None:
    with Table(f"{plan.scale:g} GB of coding tools' logs") as table:
        for ran in logs.measure(plan.count(10**9), plan.runs, peer("CCUSAGE")):
            for name, run in ran.items():
                note = f"{run.cpu_seconds:.2f} s of CPU, {run.peak_mib:.0f} MiB"
                target = AtMost(0.3) if name == "help" else None
                table.row(_LOG_COMMANDS[name], run.seconds, "s", target, note)
            for name, beside, limit in _LOG_TARGETS:
                if other := ran.get(beside):
                    what = f"{_LOG_COMMANDS[name]}, against {_LOG_COMMANDS[beside]}"
                    note = f"{ran[name].cpu_seconds / other.cpu_seconds:.1f} times the CPU"
                    table.row(what, ran[name].seconds / other.seconds, "times", AtMost(limit), note)
            peak = max(run.peak_mib for name, run in ran.items() if name != "ccusage")
            table.row("Peak memory, in all processes", peak, "MiB", AtMost(200))


def imports(plan: Plan) -> None:
    with Table(f"A table of {(rows := plan.count(1_000_000)):,} rows") as table:
        for _ in range(plan.runs):
            ran = undoing.measure(rows)
            plain = next(iter(ran.values()))
            for what, run in ran.items():
                note = f"{run.seconds:.0f} s, {run.peak_mib:.0f} MiB"
                table.row(what, run.seconds / plain.seconds, "times", AtMost(2), note)


def upgrades(plan: Plan) -> None:
    count = plan.count(pipeline.REFERENCE_EVENTS)
    with new_books(command=released(0)) as books:
        pipeline.load(books, count)
        books.close()
        with Table(f"The first release's books, with {count:,} events") as table:
            for _ in range(plan.runs):
                with books.copied() as copy:
                    _upgrade(table, copy)
                    copy.start_node()
                    copy.check()


def _upgrade(table: Table, books: Books) -> None:
    seconds, disk = books.upgrade()
    table.row("The upgrade", seconds, "s", AtMost(300))
    table.row("Free disk for that, against the books' size", disk, "times", AtMost(1))
