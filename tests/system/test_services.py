"""Nodes that share nothing but PostgreSQL behind PgBouncer, and S3."""

import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from meterbook.ops.backups.schedule import BackingUp
from meterbook.storage import places
from tests.support.harness import call, pick
from tests.support.services import s3_server

RAGGED = {"start": "2026-03-01T09:59:59Z", "end": "2026-03-01T10:00:01Z"}


@pytest.fixture(scope="module")
def s3():
    with s3_server() as variables:
        yield variables


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    places._client.cache_clear()
    yield places.Bucket(f"s3://books/{secrets.token_hex(4)}")
    places._client().close()


@pytest.mark.from_nothing
@pytest.mark.parametrize("engine", ["pgbouncer"])
def test_two_nodes_with_no_common_folder(serve, cli, bucket, monkeypatch, tmp_path):
    def send(place):
        for batch in range(10):
            numbers = range(batch * 50, batch * 50 + 100)
            nodes[place].collect(*(call(str(n), billable_amount="1") for n in numbers))

    monkeypatch.setenv("METERBOOK_ARCHIVE_DIR", f"{bucket}/archive")
    started = [
        serve("--data", str(tmp_path / name), wait=False, METERBOOK_PROJECTORS="2") for name in "ab"
    ]
    nodes = [node.ready() for node in started]
    with ThreadPoolExecutor() as pool:
        list(pool.map(send, range(2)))
    nodes[0].catch_up()

    assert cli("archive", "--before", "2026-06-01", "--data", "c").code == 0
    shutil.rmtree(tmp_path / "c")

    for node in nodes:
        assert pick(node.totals(**RAGGED), "requests amount_micros") == (550, 550 * 10**6)
        assert node.get("/ui/explanation", event_id="7")
        assert '"ERROR"' not in node.output().upper()
    assert cli("verify", "--data", "d").code == 0
    assert cli("backup", f"{bucket}/backup", "--data", "e").code == 0
    monkeypatch.delenv("METERBOOK_ARCHIVE_DIR")
    monkeypatch.delenv("METERBOOK_DATABASE")
    assert cli("restore", f"{bucket}/backup", "--data", "f").code == 0
    assert (
        "550.00" in cli("report", "--data", "f", "--start", "2026-03-01", "--end", "2026-04-01").out
    )


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_file_that_is_lost_in_s3_gives_no_wrong_figure(open_with, bucket):
    books = open_with(archive_dir=str(bucket))
    books.send(call("a", billable_amount="1"))
    books.archive("2026-06-01")
    assert (books.amount(**RAGGED), books.breaches()) == (10**6, [])

    for name in bucket.names():
        bucket.remove(name)

    assert "missing or damaged" in books.breaches()[0]
    shutil.rmtree(books.db.archive.folder)
    assert books.amount(**RAGGED, model="m", tier="") == 10**6
    assert books.refusal("GET", "/ui/explanation", event_id="a")[0] == 503


@pytest.mark.parametrize("engine", ["sqlite"])
def test_nothing_leaves_the_database_while_s3_refuses(open_with, bucket):
    books = open_with(archive_dir="s3://no-such-bucket/x")
    books.send(call("a", billable_amount="1"))
    places._client().meta.events.register("before-send", _unreachable)

    with pytest.raises(places.Unavailable, match="s3://no-such-bucket/x cannot be used"):
        books.archive("2026-06-01")

    assert (books.amount(**RAGGED), books.breaches()) == (10**6, [])


def _unreachable(request, **_):
    from botocore.exceptions import EndpointConnectionError

    raise EndpointConnectionError(endpoint_url=request.url)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_scheduled_backups_in_s3_keep_the_last_few(open_with, bucket):
    books = open_with(backup_dir=str(bucket), backup_every="1h", backup_keep=2)
    worker = BackingUp(books.db, books.clock, books.settings)

    for _ in range(3):
        worker.step()
        books.now_ms += 3_600_000

    assert bucket.names() == ["meterbook-20260801T130000Z", "meterbook-20260801T140000Z"]
