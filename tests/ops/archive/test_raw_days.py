"""With `raw_days`, old raw events are deleted, and the books go on working without them."""

from msgspec.structs import replace

from meterbook.ops.pipeline.filing import Filing
from tests.support.harness import ALWAYS, call, pick


def file_all(books, **settings):
    filing = Filing(books.db, books.clock, replace(books.settings, **settings))
    while filing.step():
        pass


def test_old_events_go_and_their_money_can_still_be_explained_refunded_and_repriced(books):
    old = [
        call("archived", "2026-03-01T10:00:00Z", output_tokens=100, note="mark-archived"),
        call("stored", "2026-06-01T10:00:00Z", output_tokens=200, note="mark-stored"),
        call("late", "2026-06-02T10:00:00Z", "canceled"),
    ]
    books.send(*old, call("recent", "2026-07-20T10:00:00Z", output_tokens=400, note="mark-recent"))
    books.collect(old[1] | {"output_tokens": 1, "note": "mark-conflict"})
    books.archive("2026-04-01")
    marks = [f"mark-{name}" for name in ("archived", "stored", "conflict", "recent")]

    file_all(books)
    assert (books.raw_event("archived")["note"], len(books.all("/ui/conflicts"))) == (marks[0], 1)
    assert len(list(books.settings.folder.glob("segments/raw-*"))) == 1
    file_all(books, raw_days=30)

    assert [mark in books.stored_text() for mark in marks] == [False, False, False, True]
    assert list(books.settings.folder.glob("segments/raw-*")) == []
    assert (books.raw_event("stored"), books.amount()) == (None, 7_000)
    assert pick(books.send(*old), "accepted duplicated") == (0, 3)
    books.send(old[2] | {"revision": 1, "output_tokens": 50})
    assert books.entry("back", "refund", 500, event_id="archived").is_success
    books.price(output="20", effective_from="2026-05-01T00:00:00Z")
    books.post("/v1/ledger/reprice", **ALWAYS, commit=True)
    assert books.amount() == 1_000 - 500 + (200 + 50 + 400) * 20


def test_an_event_that_is_not_in_the_books_yet_is_kept_however_old(books):
    books.collect(call("waiting", "2026-01-01T10:00:00Z", output_tokens=3))

    file_all(books, raw_days=1)
    books.project()

    assert books.amount() == 30


def test_an_undo_that_needs_a_deleted_event_changes_nothing(books):
    own = {"import_id": "imp-0123456789ab", "output_tokens": 1}
    books.send(call("a", **own), call("b", **own), call("b", revision=1, **own))
    file_all(books, raw_days=1)

    body = {"commit": True, "limit": 1}
    status, message = books.refusal("POST", f"/v1/imports/{own['import_id']}/undo", body)

    assert (status, "raw_days" in message) == (409, True)
    assert (books.all("/v1/imports")[0]["state"], books.amount()) == ("standing", 20)
