"""SIGKILL at each step of the pipeline, inside its transaction or just after it."""

import signal
import sys
from contextlib import closing
from itertools import count

import httpx2
import pytest

from tests.support import crash
from tests.support.harness import call, pick
from tests.support.processes import Process, Server, environment

EVENTS = [call(str(n), billable_amount="1", ttft_ms=1, latency_ms=2) for n in range(50)]
ARCHIVE = ("archive", "--before", "2026-06-01")
RAGGED = {"start": "2026-03-01T09:59:59Z", "end": "2026-03-01T10:00:01Z"}


def crashing(point, times):
    return [sys.executable, crash.__file__, point, str(times)]


@pytest.fixture
def env(settings):
    return environment(settings)


@pytest.fixture
def kill(env, tmp_path):
    numbers = count()

    def run_until(point, times, *command):
        killed = Process(tmp_path / f"killed-{next(numbers)}", command, env, crashing(point, times))
        assert (killed.process.wait(120), killed.stdout()) == (
            -signal.SIGKILL,
            f"reached {point}\n",
        )

    return run_until


def assert_counts_once(books, cli):
    assert cli("verify").code == 0
    assert cli(*ARCHIVE).code == cli("verify").code == 0
    for within in ({}, RAGGED):
        assert pick(books.totals(**within), "requests amount_micros") == (50, 50_000_000)


@pytest.mark.parametrize(
    ("point", "stored"),
    [
        ("meterbook.ingest.collector.ingest:_store", 25),
        ("meterbook.server.api.ingest_routes:ingest", 50),
    ],
    ids=["before the commit", "before the answer"],
)
def test_ingest(books, cli, env, tmp_path, point, stored):
    arguments = ["serve", "--listen", "127.0.0.1:0", "--roles", "collector"]
    with closing(Server(tmp_path / "server", arguments, env, crashing(point, 2))) as server:
        server.ready().collect(*EVENTS[:25])
        with pytest.raises(httpx2.TransportError):
            server.collect(*EVENTS[25:])
        assert (server.process.wait(60), point in server.output()) == (-signal.SIGKILL, True)

    assert books.diagnostics()["pending_events"] == stored
    books.collect(*EVENTS[25:])
    assert_counts_once(books, cli)


def test_projection_a_rollup_sealing_a_switch_and_archiving(books, cli, kill):
    def state():
        found = books.diagnostics()
        assert books.breaches() == []
        return (
            found["pending_events"],
            found["meta"]["lag"],
            *pick(found["segments"], "sealed archived"),
        )

    books.collect(*EVENTS)

    kill("meterbook.books.projector.page:store_holds", 1, *ARCHIVE)
    assert state() == (50, 0, 0, 0)
    kill("meterbook.storage.archive:Archive.store", 1, *ARCHIVE)
    assert state() == (0, 50, 0, 0)
    kill("meterbook.reports.rollups.additive:Additive.store", 2, *ARCHIVE)
    assert state() == (0, 50, 1, 0)

    books.fold()
    # The second write to the latency table is in the switch, after three rollups have switched.
    kill(
        "meterbook.reports.rollups.latency:Latency.store", 2, "rebuild", "--timezone", "Asia/Tokyo"
    )
    assert (state(), books.diagnostics()["meta"]["timezone"]) == ((0, 0, 1, 0), "UTC")
    assert books.sql("SELECT DISTINCT generation, shadow_generation FROM rollup_checkpoints") == [
        (0, 1)
    ]

    kill("meterbook.ops.archive.archiving:write_file", 1, *ARCHIVE)
    assert state() == (0, 0, 1, 0)
    kill("meterbook.ops.archive.archiving:_remove", 1, *ARCHIVE)
    assert len(books.stored_json()) == 50

    assert cli("rebuild").code == 0
    assert books.sql("SELECT DISTINCT generation FROM money_overview") == [(2,)]
    assert_counts_once(books, cli)


@pytest.mark.from_nothing
def test_a_migration(open_with, cli, kill):
    kill("alembic.op:create_index", 5, "ledger", "topup", "ana", "1")

    books = open_with()
    books.collect(*EVENTS)

    assert_counts_once(books, cli)
