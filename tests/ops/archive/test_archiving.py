import json
import sqlite3
from contextlib import closing
from itertools import islice
from random import Random

import pytest
from msgspec.structs import replace

from meterbook.ops.archive import archiving
from meterbook.ops.opening import store_segment_folder
from meterbook.ops.pipeline.filing import Filing
from meterbook.storage.dialects import sqlite
from meterbook.storage.log import sealing
from tests.support.harness import call, ms, pick

RAGGED = {"start": "2026-03-01T09:30:00Z", "end": "2026-05-01T10:00:00.001Z"}


def event(name, at, **fields):
    return call(name, at=at, output_tokens=10, ttft_ms=5, latency_ms=9, project="p", **fields)


@pytest.fixture
def history(books):
    books.send(event("a", "2026-03-01T09:45Z", zz="kept"), event("b", "2026-03-31T23:59:59.999Z"))
    books.send(event("c", "2026-04-01T00:00Z"), event("d", "2026-05-01T10:00Z"))


def answers(books):
    asked = [
        ("stats/overview", RAGGED),
        ("stats/overview", RAGGED | {"tz": "Asia/Kolkata"}),
        ("stats/overview", RAGGED | {"tz": "Asia/Kolkata", "grain": "hour"}),
        ("stats/analysis", RAGGED | {"by": "model,project", "plan": "api"}),
        *(
            (f"stats/{name}", RAGGED)
            for name in ("latency", "health", "rankings", "activity", "events")
        ),
        ("ledger/entries", {}),
        ("statement", {"month": "2026-03"}),
        ("statement", {"month": "2026-08", "basis": "booked"}),
    ]
    found = [books.get(f"/v1/{path}", **params) for path, params in asked]
    found.append(books.get("/ui/explanation", event_id="a"))
    return [answer | {"meta": None} for answer in found]


def test_every_answer_is_the_same_at_each_step_and_afterwards(books, history, monkeypatch):
    monkeypatch.setattr(archiving, "_EVENTS_PER_WRITE", 1)
    before = answers(books)

    sealing.seal_so_far(books.db)
    for _ in archiving.archive_raw_events(books.db, ms("2026-04-01")):
        assert answers(books) == before

    assert [json.loads(raw)["event_id"] for raw in books.stored_json()] == ["c", "d"]
    books.rebuild()
    assert answers(books) == before


def test_an_archived_month_takes_a_resend_a_refund_and_late_usage(books, history):
    books.archive("2026-06-01")

    receipt = books.send(
        event("a", "2026-03-01T09:45Z"), call("a"), call("b", revision=1, output_tokens=15)
    )
    books.entry("r", "refund", 30, event_id="a")

    assert pick(receipt, "accepted duplicated") == (1, 2)
    march = books.totals(start="2026-03-01", end="2026-04-01", project="p", plan="api")
    assert pick(march, "requests amount_micros") == (2, 220)
    assert books.all("/ui/conflicts")[0]["stored"]["zz"] == "kept"


@pytest.mark.parametrize("engine", ["sqlite"])
def test_archiving_gives_the_space_back(books):
    def pages():
        return books.sql("PRAGMA page_count")[0][0]

    books.send(*(call(str(n), zz=Random(n).randbytes(4_000).hex()) for n in range(500)))
    before = pages()

    books.archive("2026-06-01")

    assert (before - pages() > 450, books.sql("PRAGMA freelist_count")) == (True, [(0,)])


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_file_that_shrank_at_once_goes_on_shrinking_in_steps(books, history):
    with books.db.write() as tx:
        tx.connection.exec_driver_sql("CREATE TABLE old AS SELECT zeroblob(4000000)")
    books.send(call("after it"))
    with books.db.write() as tx:
        tx.connection.exec_driver_sql("DROP TABLE old")
    assert books.sql("PRAGMA freelist_count")[0][0] > 900

    books.db.release_all_free_space()

    assert books.sql("PRAGMA freelist_count") + books.sql("PRAGMA auto_vacuum") == [(0,), (2,)]
    assert books.breaches() == []


@pytest.mark.parametrize("engine", ["sqlite"])
def test_archiving_ends_on_a_file_that_cannot_shrink(books, history, monkeypatch):
    monkeypatch.setattr(sqlite, "_PAGES_PER_RELEASE", 1)
    books.send(call("large", zz="x" * 50_000))
    with closing(sqlite3.connect(books.sql("PRAGMA database_list")[0][2])) as other:
        other.executescript("PRAGMA auto_vacuum = NONE; VACUUM")

    steps = archiving.archive_raw_events(books.db, ms("2026-06-01"))

    assert len(list(islice(steps, 100))) < 100


def test_an_archive_cut_short_is_finished_by_the_next(books, history, monkeypatch):
    monkeypatch.setattr(archiving, "_EVENTS_PER_WRITE", 1)
    list(islice(archiving.archive_raw_events(books.db, ms("2026-06-01")), 3))
    assert (len(books.stored_json()), books.breaches()) == (2, [])

    assert books.archive("2026-06-01") == 2

    assert (books.stored_json(), books.raw_event("a")["zz"]) == ([], "kept")


@pytest.mark.parametrize("harm", ["remove", "flip a bit"])
def test_a_harmed_file_never_gives_a_smaller_total(books, history, cli, harm):
    assert "Archived 2 raw events" in cli("archive", "--before", "2026-04-01").out
    segment, archived = sorted(books.db.archive.folder.glob("*.parquet"))
    whole = archived.read_bytes()

    for file in (segment, archived):
        if harm == "remove":
            file.unlink()
        else:
            file.write_bytes((was := file.read_bytes())[:50] + bytes([was[50] ^ 1]) + was[51:])

    assert books.amount(**RAGGED, project="p", plan="api") == 400
    assert books.refusal("GET", "/ui/explanation", event_id="a")[0] == 503
    assert f"segment: {archived.name}" in cli("verify").out
    assert books.diagnostics()["segments"]["missing_files"] == 2

    archived.write_bytes(whole)
    assert (cli("archive", "--before", "2026-04-01").code, cli("verify").code) == (0, 0)


def test_large_raw_events_go_into_several_files(books):
    for first in range(0, 400, 100):
        books.collect(*(call(str(n), zz=f"{n:05}" * 20_000) for n in range(first, first + 100)))
    books.project()

    assert books.archive("2026-06-01") == 400

    assert len(books.sql("SELECT * FROM raw_archives")) == 4
    assert (
        books.get("/ui/explanation", event_id="399")["executions"][0]["raw_event"]["zz"][:5]
        == "00399"
    )


@pytest.mark.parametrize("engine", ["postgresql"])
def test_the_only_copy_is_not_moved_to_a_folder_that_the_server_does_not_use(books, history, cli):
    store_segment_folder(books.db)

    assert "give the same --data" in cli("archive", "--before", "2026-06-01", "--data", "other").err
    assert cli("archive", "--before", "2026-06-01").code == 0


def test_small_books_are_archived_by_age_too(books, history):
    filing = Filing(books.db, books.clock, replace(books.settings, archive_after_days=1))

    while filing.step():
        pass

    assert books.stored_json() == []


def test_the_pipeline_seals_full_segments_and_archives_by_age(books, history, monkeypatch):
    monkeypatch.setattr(sealing, "SEGMENT_EVENTS", 3)
    pipeline = Filing(books.db, books.clock, replace(books.settings, archive_after_days=100))

    while pipeline.step():
        pass

    assert pick(books.diagnostics()["segments"], "sealed archived unsealed_events") == (1, 1, 1)
    assert books.amount(**RAGGED) == 400
