"""Times the upgrade of books that a released version wrote."""

from pathlib import Path

from bench import pipeline
from bench.node import new_books
from tests.releases.installing import RELEASES, installed


def measure(count: int, load_seconds: float) -> tuple[float, float]:
    """The events a second that the release sustains, and the seconds of the upgrade."""
    release: Path = installed(RELEASES[0])
    with new_books(command=[str(release / ".venv/bin/meterbook")]) as books:
        pipeline.load(books, count)
        rate = pipeline.sustain(books, load_seconds)
        books.close()
        seconds, _ = books.upgrade()
        books.start_node()
        books.check()
    return rate, seconds
