"""The outbox and the commands on a disk that is really full: a small tmpfs."""

import json
import os
import shutil
import subprocess
from contextlib import closing, suppress

import httpx2
import pytest

from meterbook.core.errors import Unavailable
from meterbook.transport.outbox.event_queue import Limits
from meterbook.transport.outbox.outbox import Outbox
from tests.proxy.test_outbox import CALL, booked, events, make_calls, outbox_to, take_all
from tests.support.harness import pick
from tests.support.postgres import free_port
from tests.support.processes import wait_out_the_turn, wait_until
from tests.support.upstream import config_for, plain


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self, inodes_too=False):
        with suppress(OSError), (self.folder / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**16))
        with suppress(OSError):
            for number in range(1_000 * inodes_too):
                (self.folder / f"filler-{number}").touch()
        assert shutil.disk_usage(self.folder).free == 0

    def free(self):
        for path in self.folder.glob("filler*"):
            path.unlink()


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=100", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


def on(disk, **more):
    return {"wal_dir": str(disk.folder / "wal")} | more


def completeness(server):
    answer = server.get("/v1/diagnostics/completeness")
    return answer["healthy"], sum(source["gap_count"] for source in answer["sources"])


def test_calls_reach_the_server_across_a_restart_on_a_full_disk(disk, serve, start_proxy, upstream):
    server = serve()
    server.price()
    wait_out_the_turn(of_seconds=3_600)  # when the WAL begins a new file
    proxy = start_proxy(server.url, events=on(disk))
    make_calls(proxy, upstream, 1)
    booked(server, 1)
    disk.fill()

    states = []  # a short write can still fit into the file's last page, and clear the problem
    for _ in range(99):
        make_calls(proxy, upstream, 1)
        states.append(pick(proxy.health(), "status wal"))
    assert booked(server, 100) == (100, 30_000)
    assert ("degraded", "No space left on device") in states
    assert proxy.stop() == 0

    # The last write tore a line, and there is no room to end it.
    (wal,) = disk.folder.glob("wal/usage-*")
    with wal.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(b"x" * (-file.tell() % 4096))
    disk.fill()
    proxy = start_proxy(server.url, events=on(disk))
    make_calls(proxy, upstream, 20)
    assert booked(server, 120) == (120, 36_000)

    disk.free()
    calls = 120
    # A call that goes straight from the queue to the server does not try the WAL.
    while proxy.health()["wal"] != "ok" or calls == 120:
        make_calls(proxy, upstream, 1)
        calls += 1
        assert booked(server, calls) == (calls, 300 * calls)
        assert calls < 200
    assert completeness(server) == (True, 0)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_what_is_lost_while_the_server_is_down_too_shows_as_a_gap(
    disk, serve, start_proxy, upstream, end
):
    address = f"127.0.0.1:{free_port()}"
    proxy = start_proxy(f"http://{address}", events=on(disk, queue_capacity=10))
    disk.fill()
    make_calls(proxy, upstream, 100)
    wait_until(lambda: b'"source_seq":100' in (disk.folder / "wal/reserve.jsonl").read_bytes())
    getattr(proxy, end)()

    disk.free()
    server = serve("--listen", address)
    server.price()
    start_proxy(server.url, events=on(disk))

    assert booked(server, 10) == (10, 3_000)
    (source,) = server.diagnostics()["sources"]
    assert (completeness(server), source["missing"]) == ((False, 90), [[10, 99]])


def test_the_reserve_has_each_orgs_newest_event_when_the_queue_does_not_fit(disk, upstream):
    with outbox_to(f"{upstream.url}/down", disk.folder) as outbox:
        disk.fill()
        for number, event in enumerate(events(*range(2_000))):
            event.org_id = "a" if number < 1_000 else "b"
            outbox.put(event)

    arrived = set()
    with Outbox(disk.folder, lambda batch: arrived.update(batch) or [], Limits()):
        pass

    numbers = {pick(json.loads(event), "org_id source_seq") for event in arrived}
    assert {("a", 1), ("a", 1_000), ("b", 1_000)} < numbers
    assert len(numbers) < 2_000


def test_stored_events_go_directly_or_are_refused_and_leave_no_gap(disk, upstream):
    disk.fill(inodes_too=True)
    with closing(outbox_to(upstream.url, disk.folder / "no room for this folder")) as outbox:
        upstream.replies += [plain({}, 503), take_all]
        with pytest.raises(Unavailable, match=r"No space left on device.*answered 503"):
            outbox.store(events("a", "b"))
        outbox.store(events("a", "b"))

        disk.free()
        outbox.store(events("c"))
        upstream.replies.append(take_all)
        outbox.uploader.step()

    sent = [event for seen in upstream.seen[1:] for event in json.loads(seen.body)["events"]]
    assert [pick(event, "event_id source_seq") for event in sent] == [("a", 1), ("b", 2), ("c", 3)]


@pytest.mark.parametrize("has_books", [True, False])
def test_up_relays_calls_on_a_full_disk_and_books_them_once_there_is_room(
    disk, serve, upstream, tmp_path, has_books
):
    data = ["--data", disk.folder / "data"]
    config = config_for(upstream)
    del config["events"]
    (tmp_path / "proxy.yaml").write_text(json.dumps(config))
    if has_books:
        assert serve(*data).stop() == 0
    disk.fill(inodes_too=not has_books)

    server = serve(*data, "--config", tmp_path / "proxy.yaml", command="up")
    url = server.printed(r"The proxy is listening on (\S+)\n")
    upstream.replies += [plain(CALL)] * 3
    for _ in range(3):
        assert httpx2.post(f"{url}/openai/v1/chat/completions").json() == CALL
    health = server.client.get("/health")
    assert (health.status_code, "disk is full" in health.json()["problem"]) == (503, True)

    disk.free()
    server.printed(r"Sign in to the dashboard: (\S+)")
    wait_until(lambda: server.client.get("/health").status_code == 200)
    assert booked(server, 3)[0] == 3
    assert (completeness(server), server.stop()) == ((True, 0), 0)
