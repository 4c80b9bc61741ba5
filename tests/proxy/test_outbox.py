import errno
import json
import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meterbook.core.events.event import UsageEvent
from meterbook.transport.outbox.collector import HttpCollector
from meterbook.transport.outbox.event_queue import Limits
from meterbook.transport.outbox.outbox import Outbox
from meterbook.transport.outbox.wal import Wal
from tests.protocols import replies as r
from tests.support.harness import ms, pick
from tests.support.postgres import free_port
from tests.support.processes import wait_until
from tests.support.upstream import CUT, plain

NOW = ms("2026-03-01T10:59:00Z")
CALL = r.CHAT | {"usage": {"prompt_tokens": 100, "completion_tokens": 10}}
METRICS = {
    "usage_events_generated_total": 3,
    "usage_events_enqueued_total": 3,
    "usage_events_dropped_total": 0,
    "usage_events_upload_success_total": 3,
    "usage_events_upload_failed_total": 0,
    "usage_wal_append_failed_total": 0,
    "usage_queue_depth": 0,
}


def events(*ids):
    return [
        UsageEvent(event_id=str(n), org_id="o", event_time=NOW, request_status="success")
        for n in ids
    ]


def ids_in(raws):
    return [json.loads(raw)["event_id"] for raw in raws]


def outbox_to(url, folder, **limits):
    return Outbox(folder, HttpCollector(url, "t"), Limits(**limits), sender="test")


def take_all(handler):
    return plain({"accepted": len(json.loads(handler.server.seen[-1].body)["events"])})


def make_calls(proxy, upstream, count):
    upstream.replies += [plain(CALL)] * count
    for _ in range(count):
        assert proxy.client.post("/openai/v1/chat/completions").json() == CALL


def booked(server, count):
    wait_until(lambda: server.get("/v1/stats/overview")["totals"]["requests"] >= count)
    server.catch_up()
    return pick(server.get("/v1/stats/overview")["totals"], "requests amount_micros")


def test_the_wal_is_hourly_and_delivered_hours_are_pruned(tmp_path):
    now = [NOW]
    with closing(Wal(tmp_path, 2**20, lambda: now[0])) as wal:
        wal.append(events("a", "b"))
        first = json.loads((tmp_path / "usage-20260301-10.jsonl").read_text().splitlines()[0])
        now[0] += 60_000
        wal.append(events("c"))

        wal.mark_delivered(wal.read(1))
        assert len(list(tmp_path.glob("usage-*"))) == 2
        wal.mark_delivered(wal.read(100))

    assert pick(first, "wal_seq written_at schema_version") == (1, "2026-03-01T10:59:00Z", 1)
    assert first["event_json"]["event_id"] == "a"
    assert [path.name for path in tmp_path.glob("usage-*")] == ["usage-20260301-11.jsonl"]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.binary(max_size=30), st.integers(0, 3)), max_size=5)
)
def test_whatever_a_crash_leaves_each_event_is_read_once_in_order(tmp_path_factory, runs):
    folder, written, read = tmp_path_factory.mktemp("wal"), [], []
    for count, torn, taken in [*runs, (1, b"", 1_000)]:
        with closing(Wal(folder, 2**20, lambda: NOW)) as wal:
            new = [str(len(written) + n) for n in range(count)]
            wal.append(events(*new))
            written += new
            batch = wal.read(taken)
            read += ids_in(batch.events)
            wal.mark_delivered(batch)
        with (folder / "usage-20260301-10.jsonl").open("ab") as file:
            file.write(b'{"wal_seq":9,"event_js' + torn)

    assert read == written


@pytest.mark.parametrize("positions", ["{", '{"usage-20260301-10.jsonl": 99999}'])
def test_a_position_that_cannot_be_right_sends_again(tmp_path, positions):
    with closing(Wal(tmp_path, 2**20, lambda: NOW)) as wal:
        wal.append(events("a"))
    (tmp_path / "positions.json").write_text(positions)

    with closing(Wal(tmp_path, 2**20, lambda: NOW)) as wal:
        assert ids_in(wal.read(9).events) == ["a"]


def test_the_cap_holds_and_an_hour_busier_than_the_cap_still_gets_through(tmp_path):
    def fill():
        while True:
            wal.append(events(*range(10)))

    with closing(Wal(tmp_path, 2**16, lambda: NOW)) as wal:
        for _ in range(3):
            with pytest.raises(OSError, match="wal_max_bytes"):
                fill()
            assert 2**15 < sum(path.stat().st_size for path in tmp_path.glob("usage-*")) <= 2**16
            batch = wal.read(10**6)
            assert len(batch.events) > 300
            wal.mark_delivered(batch)


def failing_fsync(_):
    raise OSError(errno.EIO, "Input/output error")


def test_a_failed_sync_is_raised_until_it_succeeds_and_frees_the_folder(tmp_path, monkeypatch):
    wal, synced = Wal(tmp_path, 2**20, lambda: NOW), []
    wal.append(events("a"))
    monkeypatch.setattr(os, "fsync", failing_fsync)
    for attempt in (wal.sync, wal.close):
        with pytest.raises(OSError, match=r"Input/output error.*usage-20260301-10"):
            attempt()

    monkeypatch.setattr(os, "fsync", synced.append)
    wal.sync()
    wal.sync()

    assert len(synced) == 2  # the file, and its folder
    Wal(tmp_path, 2**20, lambda: NOW).close()


def test_a_sync_passes_over_a_removed_file_only_if_it_was_delivered(tmp_path):
    now = [NOW]
    with closing(Wal(tmp_path, 2**20, lambda: now[0])) as wal:
        wal.append(events("a"))
        now[0] += 60_000
        wal.mark_delivered(wal.read(9))
        wal.sync()

        wal.append(events("b"))
        (tmp_path / "usage-20260301-11.jsonl").unlink()
        with pytest.raises(FileNotFoundError):
            wal.sync()
        wal.mark_delivered(wal.read(9))


def test_the_outbox_reports_a_failed_sync_and_recovers(tmp_path, upstream, monkeypatch):
    monkeypatch.setattr("meterbook.transport.outbox.outbox._SYNC_SECONDS", 0.01)
    with outbox_to(f"{upstream.url}/down", tmp_path) as outbox:
        with monkeypatch.context() as disk:
            disk.setattr(os, "fsync", failing_fsync)
            outbox.put(*events("a"))
            assert "Input/output error" in wait_until(lambda: outbox.wal_problem)

        wait_until(lambda: outbox.wal_problem is None)


def test_a_full_queue_drops_and_counts_but_keeps_the_newest(tmp_path, upstream):
    outbox = outbox_to(f"{upstream.url}/down", tmp_path, queue_capacity=2)
    for event in events(1, 2, 3):
        outbox.put(event)
    names = "usage_events_generated_total usage_events_dropped_total usage_queue_depth"
    assert pick(outbox.metrics.figures(), names) == (3, 1, 2)

    with outbox:
        pass

    lines = next(tmp_path.glob("usage-*")).read_text().splitlines()
    assert [json.loads(line)["event_json"]["source_seq"] for line in lines] == [1, 3]


def test_the_uploader_backs_off_never_gives_up_then_sends_back_to_back(tmp_path, upstream):
    with closing(outbox_to(upstream.url, tmp_path, batch_size=100, upload_seconds=1.5)) as outbox:
        outbox.store(events(*range(250)))
        uploader = outbox.uploader
        failures = [CUT, plain({}, 401), plain({}, 503), plain({"a login page": 1}), plain({}, 404)]
        upstream.replies += [*failures, take_all, take_all, take_all, plain({}, 500)]

        assert [uploader.step() for _ in range(7)] == [5, 15, 60, 300, 300, 1.5, 1.5]
        outbox.store(events("next"))
        assert uploader.step() == 5

    batches = [
        [e["event_id"] for e in json.loads(seen.body)["events"]] for seen in upstream.seen[5:8]
    ]
    assert [(batch[0], len(batch)) for batch in batches] == [("0", 100), ("100", 100), ("200", 50)]
    assert not (tmp_path / "dead_letter.jsonl").exists()


def test_a_batch_refused_whole_is_halved_to_find_the_event_at_fault(tmp_path, upstream):
    def refuse_the_bad(handler):
        return plain({}, 400) if b"bad" in upstream.seen[-1].body else take_all(handler)

    with closing(outbox_to(upstream.url, tmp_path)) as outbox:
        outbox.store(events("a", "b", "bad", "c"))
        upstream.replies += [refuse_the_bad] * 5
        outbox.uploader.step()
        assert outbox.metrics.figures()["usage_wal_backlog_bytes"] == 0

    assert (
        json.loads((tmp_path / "dead_letter.jsonl").read_text())["event_json"]["event_id"] == "bad"
    )


def test_calls_outlive_a_stopped_collector_and_a_killed_proxy(serve, start_proxy, upstream):
    address = f"127.0.0.1:{free_port()}"
    server = serve("--listen", address)
    server.price()
    proxy = start_proxy(server.url)
    make_calls(proxy, upstream, 3)
    assert booked(server, 3) == (3, 900)
    wait_until(lambda: proxy.health().items() >= METRICS.items())
    assert {f"{n} {v}.0" for n, v in METRICS.items()} <= set(
        proxy.client.get("/metrics").text.splitlines()
    )

    server.stop()
    make_calls(proxy, upstream, 1)
    wait_until(lambda: "cannot be reached" in proxy.health()["collector"])
    make_calls(proxy, upstream, 19)
    wait_until(lambda: any(line["event_json"]["source_seq"] == 23 for line in proxy.wal_lines()))
    proxy.kill()
    (proxy.wal / "positions.json").unlink()  # as if killed between the commit and its answer

    server = serve("--listen", address)
    start_proxy(server.url)
    assert booked(server, 23) == (23, 6_900)
    (sender,) = server.diagnostics()["sources"]
    assert (sender["status"], sender["contiguous_seq"], sender["missing"]) == ("ok", 23, [])


def test_a_wrong_token_loses_nothing_and_rejects_can_be_replayed(serve, start_proxy, upstream, cli):
    def use_token(token):
        config = json.loads(proxy.config_file.read_text())
        config["events"]["collector_token"] = token
        proxy.rewrite_config(json.dumps(config))

    def token_for(org_id):
        return server.post("/v1/tokens", role="ingest", org_id=org_id)["token"]

    server = serve()
    server.price()
    proxy = start_proxy(server.url, events={"collector_token": "wrong"})
    make_calls(proxy, upstream, 2)
    wait_until(lambda: "check collector_token" in proxy.health()["collector"])

    use_token(token_for("another org"))
    wait_until(lambda: proxy.health()["usage_events_dead_letter_total"] == 2)
    replay = ("proxy", "--config", proxy.config_file, "--replay-dead-letters")
    assert cli(*replay)[:2] == (1, "The collector took 0 and rejected 2.\n")

    use_token(token_for("default"))
    assert cli(*replay)[:2] == (0, "The collector took 2 and rejected 0.\n")
    assert booked(server, 2) == (2, 600)


def test_two_proxies_cannot_share_a_wal(start_proxy):
    first = start_proxy()

    second = start_proxy(wait=False)

    assert second.process.wait(60) == 1
    assert second.output() == f"error: another process is using the WAL in {first.wal}\n"
