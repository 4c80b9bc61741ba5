from meterbook.books.projector.worker import project_page
from meterbook.core.digests import digest128
from meterbook.storage.dialects.postgres import PostgresTransaction
from meterbook.storage.dialects.sqlite import SqliteTransaction
from tests.support.harness import call, pick


def batches(books):
    return books.sql("SELECT first_ods_id, last_ods_id, events FROM raw_event_batches ORDER BY 1")


def test_a_batch_loses_each_event_as_it_is_archived_and_goes_with_the_last(books):
    books.send(
        call("a", at="2026-03-01T10:00Z", note="early"),
        call("b", at="2026-04-01T10:00Z", note="late"),
    )

    books.archive("2026-03-15")
    assert (batches(books), "early" in str(books.stored_json())) == ([(1, 2, 1)], False)

    books.archive("2026-04-15")
    assert batches(books) == []
    assert '"note":"late"' in books.request("GET", "/ui/explanation", event_id="b").text
    books.send(call("c"))
    assert batches(books) == [(3, 3, 1)]


def test_large_events_make_several_batches(books):
    books.send(*(call(f"e{n}", output_tokens=1, note="x" * 70_000) for n in range(5)))

    assert (batches(books), books.amount()) == ([(1, 2, 2), (3, 4, 2), (5, 5, 1)], 50)


def test_a_damaged_batch_shows_and_holds_up_no_other(open_with):
    books = open_with()
    books.price()
    books.collect(call("a", output_tokens=1))
    ((content,),) = books.sql("SELECT content FROM raw_event_batches")
    damaged = content[:-1] + bytes([content[-1] ^ 1])
    books.sql("UPDATE raw_event_batches SET content = :damaged", damaged=damaged)

    books.send(call("b", output_tokens=2))

    assert (books.amount(), books.diagnostics()["pending_events"]) == (20, 1)
    assert books.breaches() == ["events: the batch of raw events from number 1 is damaged"]
    assert books.archive("2026-04-01") == 1


def test_a_page_can_end_inside_a_batch_of_several_orgs_with_a_copy_and_a_dead_letter(books):
    def waiting():
        counts = (books.diagnostics(org_id=org) for org in ("default", "b"))
        return [pick(each, "pending_events dead_letters") for each in counts]

    events = [call(name, output_tokens=1) for name in "abacd"]
    events += [call("far", at="2099-01-01"), call("e", output_tokens=1), call("a", org_id="b")]
    books.collect(*events)
    assert waiting() == [(5, 1), (1, 0)]

    assert project_page(books.db, books.clock, 3) == 3
    assert (waiting(), books.breaches()) == ([(2, 1), (1, 0)], [])

    books.project()
    assert [entry["event_id"] for entry in books.entries()] == list("abcde")
    assert books.sql("SELECT count(*) FROM raw_event_queue") == [(0,)]


def test_two_collectors_that_take_ids_in_turn_both_have_their_events_found(books, monkeypatch):
    taken = iter([[1, 2, 5], [3, 4, 6]])
    for kind in (SqliteTransaction, PostgresTransaction):
        monkeypatch.setattr(kind, "next_ids", lambda *_: next(taken))

    for names in ("abe", "cdf"):
        books.collect(*(call(name, output_tokens=1) for name in names))
    monkeypatch.undo()
    books.project(page_size=1)

    assert [entry["event_id"] for entry in books.entries()] == list("abcdef")


def test_ids_that_share_half_of_their_digests_are_two_events(monkeypatch, books):
    monkeypatch.setattr(
        "meterbook.storage.event_keys.digest128", lambda name: (7, digest128(name)[1])
    )
    books.send(call("a", output_tokens=1))

    receipt = books.send(call("b", output_tokens=20), call("b", revision=1, output_tokens=300))

    assert (receipt["accepted"], books.amount(), books.breaches()) == (2, 3_010, [])
    assert books.entry("r", "refund", 3_000, event_id="b").status_code == 200
    assert books.amount() == 10


def test_the_digest_of_an_id_is_frozen():
    # From: printf '["default","a"]' | b2sum -l 128
    halves = (half.to_bytes(8, signed=True).hex() for half in digest128(("default", "a")))

    assert "".join(halves) == "678aa0d2aeeeece12177cc2929da51f0"
