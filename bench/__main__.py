"""Measures Meterbook on this machine, and prints tables. All of it takes over an hour."""

import argparse
import subprocess
from statistics import median

import uvloop

from bench import (
    budgets,
    bulk,
    clickhouse,
    logs,
    pipeline,
    projectors,
    proxy,
    queries,
    undoing,
    upgrade,
)
from bench.background import percentile, timed_ms
from bench.node import Books, new_books, peak_mib
from bench.table import AtLeast, AtMost, heading, row
from tests.support.processes import COMMAND


def sqlite(scale: float) -> None:
    count = int(pipeline.REFERENCE_EVENTS * scale)
    heading(f"SQLite, {count:,} events stored")
    _against_bare_insert(scale, AtMost(6))
    with new_books() as books:
        pipeline.load(books, count // 10)
        small_ms, small_cost = _costs(books, scale)
    with new_books() as books:
        pipeline.load(books, count)
        while_loading = peak_mib(books.nodes[0].process.pid)
        whole, archived = pipeline.bytes_per_event(books)
        row("Disk for an event", whole, "bytes", AtMost(1_200))
        row("Disk for an event, once archived", archived, "bytes", AtMost(500))
        _rebuild(books, has_targets=True)
        large_ms, large_cost = _costs(books, scale)
        for name, milliseconds in large_ms.items():
            what = f"Idle {name}, p50, against a tenth of the events"
            row(what, milliseconds / small_ms[name], "times", AtMost(2), f"{milliseconds:.0f} ms")
        what = "Cost of an event, against a tenth of the events"
        row(what, large_cost / small_cost, "times", AtMost(2), f"{large_cost:.0f} µs")
        _under_load(books, scale, has_targets=True)
        peak = max(while_loading, peak_mib(books.nodes[0].process.pid))
        row("Peak memory of all the server's processes", peak, "MiB", AtMost(500))


def postgresql(scale: float) -> None:
    count = int(pipeline.REFERENCE_EVENTS * scale)
    with new_books(postgresql=True) as books:
        pipeline.load(books, count)
        for nodes in (1, 2):
            heading(f"PostgreSQL, {nodes} node{'s' * (nodes > 1)}, {books.events:,} events stored")
            books.close()
            _against_bare_insert(scale, None, postgresql=True, nodes=nodes)
            for _ in range(nodes):
                books.start_node()
            _rebuild(books)
            _under_load(books, scale)
            peak = max(peak_mib(node.process.pid) for node in books.nodes)
            row("Peak memory of a node's processes", peak, "MiB")


def side_by_side(scale: float) -> None:
    heading("Projectors on PostgreSQL")
    for count in (1, 2):
        rate, locked, by_part = projectors.measure(count, max(10, 120 * scale))
        cpu = ", ".join(f"{part} {spent:.0f}" for part, spent in by_part.items())
        row(f"{count}: sustained", rate, "events/s", None, f"µs of CPU for an event: {cpu}")
        row(f"{count}: under the log's lock, for an event", locked, "µs", AtMost(30))


def in_clickhouse(scale: float) -> None:
    events, times = 1_000_000, max(1, round(100 * scale))
    heading(f"ClickHouse, {events * times:,} lines")
    with clickhouse.loaded_books(events) as (books, copy, rate):
        row("Loading the log", rate, "lines/s", AtLeast(100_000))
        clickhouse.multiply(books, copy, times)
        for name, milliseconds in clickhouse.medians_ms(books, copy).items():
            limit_ms = 2_000 if name == "filtered" else 150
            row(f"{name.capitalize()}, p50", milliseconds, "ms", AtMost(limit_ms))


def relays(scale: float) -> None:
    heading("The proxy")
    figures, peak = uvloop.run(proxy.measure(rounds=max(1, round(7 * scale))))
    for kind in ("plain", "streamed"):
        for name in ("Bare relay", "Meterbook", "LiteLLM"):
            rate, added_ms = figures[name, kind]
            row(f"{name}, {kind}", rate, "calls/s", None, f"adds {added_ms:.2f} ms")
        ours, theirs = figures["Meterbook", kind], figures["LiteLLM", kind]
        faster = ours.calls_per_second / theirs.calls_per_second
        row(f"Calls a second against LiteLLM, {kind}", faster, "times", AtLeast(30))
        share = 100 * ours.added_ms / theirs.added_ms
        row(f"Added time against LiteLLM, {kind}", share, "%", AtMost(10))
    row(f"Peak memory, with {proxy.OPEN_STREAMS} open streams", peak, "MiB")
    after_socket, after_file = uvloop.run(bulk.measure())
    row("Peak memory, after an hour's messages on a socket", after_socket, "MiB")
    row("Peak memory, after a batch's file of 1 GB", after_file, "MiB")


def admission(scale: float) -> None:
    heading(f"The proxy, with {budgets.KEYS:,} keys and {budgets.BUDGETS:,} budgets")
    kept = uvloop.run(budgets.share_kept(rounds=max(1, round(7 * scale))))
    row("Calls a second lost", 100 * (1 - kept), "%", AtMost(15))


def commands(scale: float) -> None:
    heading("Commands")
    help_ms = [timed_ms(subprocess.check_output, [*COMMAND, "--help"]) for _ in range(11)]
    row("`meterbook --help`, median of 11", median(help_ms), "ms", AtMost(300))
    calls, (first, second), peak = logs.measure(int(10**9 * scale))
    what = f"Importing {scale:g} GB of coding tools' logs, {calls:,} calls"
    row(what, first, "s", None, f"{peak:.0f} MiB; a second run {second:.1f} s")


def imports(scale: float) -> None:
    heading(f"A table of {(rows := int(1_000_000 * scale)):,} rows")
    figures = undoing.measure(rows)
    plain = next(iter(figures.values()))[0]
    for what, (seconds, peak) in figures.items():
        row(what, seconds / plain, "times", AtMost(2), f"{seconds:.0f} s, {peak:.0f} MiB")


def upgrades(scale: float) -> None:
    count = int(pipeline.REFERENCE_EVENTS * scale)
    heading(f"Upgrading the first release's books, {count:,} events stored")
    for name in ("SQLite", "PostgreSQL"):
        row(name, upgrade.measure(count, name == "PostgreSQL"), "s", AtMost(300))


def _against_bare_insert(scale: float, target: AtMost | None, **books) -> None:
    runs = [pipeline.against_bare_insert(int(100_000 * scale), **books) for _ in range(3)]
    seconds, bare = sorted(runs, key=lambda run: run[0] / run[1])[1]
    what = "HTTP to caught-up rollups, against a bare insert"
    row(what, seconds / bare, "times", target, f"{seconds:.1f} s against {bare:.1f} s")


def _costs(books: Books, scale: float) -> tuple[dict[str, float], float]:
    """Each rollup query's median on an idle server, and the microseconds of one more event."""
    medians = {name: median(each) for name, each in queries.when_idle(books).items()}
    return medians, pipeline.microseconds_per_event(books, max(1_000, int(50_000 * scale)))


def _rebuild(books: Books, has_targets: bool = False) -> None:
    rate, waits_ms = pipeline.rebuild(books)
    row("Full rebuild", rate, "events/s", AtLeast(100_000) if has_targets else None)
    _timings("Ingest of 100 events during it", waits_ms, 99, 250 if has_targets else None)


def _under_load(books: Books, scale: float, has_targets: bool = False) -> None:
    limits = dict.fromkeys(queries.DASHBOARD, 60) | {"latency": 100, "filtered": 250}
    limits = limits | {"visible": 1_000} if has_targets else {}
    for name, timings in queries.under_load(books, max(5, 180 * scale)).items():
        what = "Two filters and two breakdowns" if name == "filtered" else name.capitalize()
        _timings(what, timings, 50 if name == "filtered" else 99, limits.get(name))
    delays_ms = queries.until_visible_ms(books, max(5, 45 * scale))
    _timings("From acknowledged to visible", delays_ms, 99, limits.get("visible"))
    seconds = max(5, 300 * scale)
    rate, late = pipeline.sustain(books, seconds)
    row(f"Sustained for {seconds:.0f} s", rate, "events/s", AtLeast(4_000) if has_targets else None)
    row("Then, until every rollup has caught up", late, "s", AtMost(15) if has_targets else None)


def _timings(what: str, timings_ms: list[float], percent: int, limit_ms: int | None) -> None:
    other = 50 if percent == 99 else 99
    note = f"p{other} {percentile(timings_ms, other):.0f} ms; {len(timings_ms)} samples"
    figure = percentile(timings_ms, percent)
    row(f"{what}, p{percent}", figure, "ms", limit_ms and AtMost(limit_ms), note)


PARTS = {
    "sqlite": sqlite,
    "proxy": relays,
    "budgets": admission,
    "commands": commands,
    "imports": imports,
    "postgresql": postgresql,
    "projectors": side_by_side,
    "clickhouse": in_clickhouse,
    "upgrade": upgrades,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="one part; repeatable")
    parser.add_argument("--scale", type=float, default=1, help="of sizes and times, such as 0.05")
    options = parser.parse_args()
    for part in options.only or PARTS:
        PARTS[part](options.scale)
