"""On PostgreSQL: what an event costs in CPU and disk, and how long it holds the log's lock."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from bench import pipeline
from bench.node import Books, bytes_in, cpu_seconds


class Costs(NamedTuple):
    events_per_second: float
    # In microseconds for each event.
    locked: float
    by_part: dict[str, float]


def measure(books: Books, seconds: float) -> Costs:
    before, stored = _seconds_so_far(books), books.events
    rate = pipeline.sustain(books, seconds)
    spent = _seconds_so_far(books) - before
    each = {part: 1e6 * total / (books.events - stored) for part, total in spent.items()}
    return Costs(rate, each.pop("locked"), each)


def bytes_per_event(books: Books) -> float:
    """Of the database and the data folder, without PostgreSQL's WAL."""
    size = books.postgres.size(books.settings.database)
    return (size + bytes_in(Path(books.settings.data))) / books.events


def _seconds_so_far(books: Books) -> Counter:
    (node,) = books.nodes
    postmaster = int((books.postgres.data / "postmaster.pid").read_text().split()[0])
    spent = Counter(
        collector=cpu_seconds(node.process.pid), postgresql=cpu_seconds(postmaster, True)
    )
    for line in node.logs():
        if "pid" in line:
            spent[line["child"].split()[0]] += cpu_seconds(line["pid"])
    metrics = books.request("/metrics").decode()
    spent["locked"] = float(re.search(r"^projector_lock_seconds_total (.+)", metrics, re.M)[1])
    return spent
