import json
import os
import signal
import threading
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import msgspec
import pytest

from meterbook.core.events.event import UsageEvent
from meterbook.ingest.collector.ingest import ingest
from meterbook.ingest.sources.cpa import feed, management
from meterbook.ingest.sources.cpa.feed import Feed
from meterbook.ingest.sources.cpa.management import Management
from meterbook.ops.importing import local_collector
from meterbook.transport.outbox.event_queue import Limits
from meterbook.transport.outbox.outbox import Outbox
from tests.ingest.sources.cpa import KEY, StandIn, record
from tests.support.harness import call, pick
from tests.support.processes import wait_until


@pytest.fixture
def cpa():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def start(cpa, monkeypatch):
    """Runs a feed, whose `kept` are the numbers that were published."""
    monkeypatch.setattr(feed, "_POLL_SECONDS", 0.02)
    with ExitStack() as stack:

        def start_feed(key=KEY):
            def keep(records):
                kept.extend(each for each in map(json.loads, records) if isinstance(each, int))

            kept, stopping = [], threading.Event()
            running = Feed(Management(cpa.url, key), keep, stopping, None)
            running.kept, running.thread = kept, threading.Thread(target=running.run)
            running.thread.start()
            stack.callback(running.thread.join)
            stack.callback(stopping.set)
            return running

        yield start_feed


def test_it_drains_the_backlog_despite_a_cut_and_subscribes_beside_another(cpa, start):
    cpa.publish(*range(450))
    cpa.pops_to_cut = 1
    ours = start()
    wait_until(lambda: len(ours.kept) == 450)
    other = start()
    wait_until(lambda: len(cpa.subscribers) == 2)

    cpa.publish(450)

    wait_until(lambda: (ours.kept, other.kept) == (list(range(451)), [450]))
    assert (ours.link().transport, ours.link().possible_gaps) == ("resp", [])


def test_dropped_as_slow_it_comes_back_and_owns_up_to_the_gap(cpa, start):
    running = start()
    wait_until(lambda: running.link().transport == "resp" and cpa.subscribers[0].empty())
    cpa.flowing.clear()
    cpa.publish(*range(300))
    cpa.flowing.set()

    wait_until(lambda: len(set(running.kept)) == len(running.kept) == 299)
    assert len(wait_until(lambda: running.link().possible_gaps)) == 1


def test_a_connection_that_goes_silent_is_replaced(cpa, start, monkeypatch):
    monkeypatch.setattr(management, "QUIET_SECONDS", 0.3)
    cpa.answers_pings = False

    running = start()

    wait_until(lambda: running.link().possible_gaps)


def test_without_resp_it_polls_and_subscribes_once_it_can(cpa, start, monkeypatch):
    monkeypatch.setattr(feed, "RESP_AGAIN_SECONDS", 0.2)
    cpa.has_resp = cpa.has_statistics = False
    cpa.publish(1, 2)
    running = start()
    wait_until(lambda: running.link().warning)
    assert (running.kept, running.link().transport) == ([1, 2], "http")

    cpa.has_resp = cpa.has_statistics = True

    wait_until(lambda: (running.link().transport, running.link().warning) == ("resp", None))


@pytest.mark.parametrize("has_resp", [True, False])
def test_a_refused_key_is_offered_once(cpa, start, has_resp):
    cpa.has_resp = has_resp

    running = start("wrong")
    running.thread.join(60)

    assert (cpa.failures, "refused" in running.link().problem) == (1, True)


def test_a_ban_is_waited_out(cpa, start):
    cpa.ban = "3s"
    running = start()
    wait_until(lambda: "banned" in (running.link().problem or ""))
    cpa.ban = None

    wait_until(lambda: running.link().transport == "resp")
    assert cpa.refused_during_ban == 1


@pytest.mark.parametrize("engine", ["sqlite"])
def test_in_a_node_a_fetched_record_outlives_a_kill_and_no_key_is_written(cpa, serve, books):
    cpa.publish(record("early", "08:00:00"), record("backlog"), b"not a record")
    cpa.publish(
        record("plan", "08:00:01", auth_index="u2", auth_type="oauth", source="a@b.example")
    )
    named = {"URL": cpa.url, "KEY": KEY, "SINCE": "2026-03-01T09:00:00Z"}
    server = serve(**{f"METERBOOK_CPA_{name}": value for name, value in named.items()})
    folder = Path(books.settings.data)

    def link():
        return next((source["link"] for source in server.diagnostics()["sources"]), None) or {}

    wait_until(lambda: server.amount() == 300 and link().get("unreadable_records") == 1)
    wait_until(lambda: [e["name"] for e in server.all("/v1/directory")] == ["a@b.example"])
    with books.db.write():  # so that it cannot reach the books
        cpa.publish(record("live"))
        wait_until(lambda: any(b'"live"' in f.read_bytes() for f in folder.glob("cpa-wal/usage*")))
        os.kill(server.child_pid("cpa"), signal.SIGKILL)

    wait_until(lambda: server.amount() == 600 and link().get("possible_gaps"))
    assert (link()["transport"], server.stop()) == ("resp", 0)
    written = b"".join(f.read_bytes() for f in folder.rglob("*") if f.is_file()).decode("latin-1")
    for secret in ("client-secret", "upstream-secret", KEY):
        assert secret not in written + server.output() + str(books.stored_json())


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_rejected_record_is_a_dead_letter_that_can_be_replayed(cpa, serve, books, cli):
    # Each count can be read, but the output that they add up to is past the collector's limit.
    huge = {"tokens": {"output_tokens": 10**10, "reasoning_tokens": 10**10}, "provider": "gemini"}
    cpa.publish(record("a", **huge), record("b", **huge), record("good"))
    server = serve(METERBOOK_CPA_URL=cpa.url, METERBOOK_CPA_KEY=KEY)
    kept = books.settings.cpa_wal_folder / "dead_letter.jsonl"

    def warning():
        return next((s["link"] or {} for s in server.diagnostics()["sources"]), {}).get("warning")

    def listed(*flags):
        return json.loads(cli("dead-letters", "list", "--json", *flags).out)["items"]

    assert "dead-letters list" in wait_until(warning)
    wait_until(lambda: server.amount() == 300)
    first, second = listed()
    assert pick(first, "event_time error_code") == ("2026-03-01T10:00:00Z", "REJECTED")
    assert "output_tokens" in first["error_message"]
    assert (listed("--org", "other"), listed("--limit", "1")) == ([], [first])
    assert "2 rejected again" in cli("dead-letters", "replay").out
    assert "secret" not in kept.read_text()

    kept.write_text(kept.read_text().replace("20000000000", "30").replace("10000000000", "0"))
    assert cli("dead-letters", "replay", second["event_id"]).out == "Replayed 1 event.\n"
    assert [letter["event_id"] for letter in listed()] == [first["event_id"]]
    assert cli("dead-letters", "replay").out == "Replayed 1 event.\n"
    wait_until(lambda: server.amount() == 900 and not warning())


def test_an_event_that_makes_ingest_fail_holds_up_no_other(books, tmp_path, monkeypatch):
    def ingest_unless_poisoned(db, scope, events, now_ms):
        if any(b"poison" in event for event in events):
            raise OverflowError("too large")
        return ingest(db, scope, events, now_ms)

    monkeypatch.setattr(local_collector, "ingest", ingest_unless_poisoned)
    collector = partial(local_collector.store_locally, books.db)
    with closing(Outbox(tmp_path / "wal", collector, Limits())) as outbox:
        outbox.store([msgspec.convert(call(name), UsageEvent) for name in ("a", "poison", "b")])
        outbox.uploader.step()

    (letter,) = local_collector.list_rejected(tmp_path / "wal", None)
    assert (letter.event_id, letter.error_message) == ("poison", "OverflowError: too large")
    assert outbox.metrics.figures()["usage_events_upload_success_total"] == 2
