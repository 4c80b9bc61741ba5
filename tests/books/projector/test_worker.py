from functools import partial
from unittest.mock import patch

import pytest

from meterbook.books.projector import page
from meterbook.books.projector.worker import project_page
from meterbook.core.errors import Unavailable
from tests.support.harness import call, ms, pick

FAILURES = "projector_events_retry_total projector_events_dead_letter_total"


def test_retries_back_off_and_the_twentieth_failure_is_a_dead_letter(books, too_dear):
    books.send(too_dear("a"))

    for failures, minutes in enumerate([1] * 3 + [10] * 7 + [60] * 9, 1):
        books.now_ms += minutes * 60_000 - 1
        books.project()
        assert pick(books.metrics(), FAILURES) == (failures, 0)
        assert books.diagnostics()["retrying_events"] == 1
        books.now_ms += 1
        books.project()

    (dead,) = books.all("/v1/dead-letters")
    assert (dead["failures"], "10^15 micros" in dead["error_message"]) == (20, True)
    assert pick(books.diagnostics(), "pending_events dead_letters") == (0, 1)
    assert pick(books.metrics(), FAILURES) == (19, 1)

    books.price(model="dear")
    books.post("/v1/dead-letters/replay")
    books.project()
    assert books.amount() == 10**11


def test_a_hundred_failing_events_do_not_hold_up_a_good_one(books, too_dear):
    books.send(*(too_dear(str(n)) for n in range(100)), call("good", output_tokens=1))
    assert (books.amount(), books.diagnostics()["pending_events"]) == (10, 100)

    for _ in range(19):
        books.now_ms += 3_600_000
        books.project()

    assert pick(books.diagnostics(), "pending_events dead_letters") == (0, 100)


@pytest.mark.parametrize("cause", ["10^15 micros", "64 bits"])
def test_failing_events_take_no_more_transactions_than_good_ones(books, too_dear, cause):
    books.entry("t", "adjustment", -1, account_id="full")
    books.sql("UPDATE balances SET balance_micros = :lowest", lowest=1 - 2**63)
    bad = too_dear if cause == "10^15 micros" else partial(call, account_id="full", input_tokens=1)
    books.collect(*(bad(str(n)) for n in range(999)), call("good", org_id="b", output_tokens=1))

    with (
        patch.object(page, "load_for", wraps=page.load_for) as deciding,
        patch.object(books.db, "write", wraps=books.db.write) as writing,
    ):
        books.project()

    assert (deciding.call_count, writing.call_count) == (1, 1)
    assert (books.amount(org_id="b"), books.diagnostics()["retrying_events"]) == (10, 999)
    assert cause in books.diagnostics()["projector"]["last_error"]
    books.sql("UPDATE balances SET balance_micros = -1 WHERE account_id = 'full'")


def test_an_event_that_the_database_refuses_fails_alone(books):
    books.sql("CREATE UNIQUE INDEX one_for_each_code ON book_rows (error_code)")

    books.send(call("a", error_code="x"), call("b", error_code="x"), call("c", error_code="y"))

    assert (books.totals()["requests"], books.diagnostics()["retrying_events"]) == (2, 1)


def test_a_page_cut_short_by_storage_leaves_nothing_and_blames_no_event(books, monkeypatch):
    def fail(*_):
        raise Unavailable("the disk is full")

    books.collect(call("a", output_tokens=1))
    with monkeypatch.context() as patch:
        patch.setattr(page, "store_holds", fail)
        with pytest.raises(Unavailable):
            books.project()
    assert pick(books.diagnostics(), "head_seq pending_events retrying_events") == (0, 1, 0)

    books.project()

    assert books.postings() == [("charge", "", 10)]
    state = books.diagnostics()
    assert (state["pending_events"], ms(state["projector"]["last_success_at"])) == (0, books.now_ms)
    assert books.metrics()["projector_events_projected_total"] == 1


@pytest.mark.parametrize("rival", ["a refund", "another projector"])
def test_a_page_is_decided_by_what_is_stored_when_it_is_written(books, monkeypatch, rival):
    books.send(call("a", output_tokens=10))
    books.collect(call("a", revision=1, output_tokens=20))
    write = books.db.write

    def let_the_rival_go_first(**options):
        monkeypatch.undo()
        books.entry("r", "refund", 30, event_id="a") if rival == "a refund" else books.project()
        books.now_ms += 1_000
        return write(**options)

    monkeypatch.setattr(books.db, "write", let_the_rival_go_first)
    books.project()

    refund = [("refund", "", -30)] if rival == "a refund" else []
    assert books.postings() == [("charge", "", 100), *refund, ("late_settlement", "", 100)]
    assert books.diagnostics()["retrying_events"] == 0


@pytest.mark.parametrize("engine", ["postgresql"])
def test_projectors_divide_the_orgs_and_number_their_rows_in_turn(books, monkeypatch):
    def events(org_id):
        retried = {"org_id": org_id, "request_id": "r", "output_tokens": 1}
        return call("a", status="error", **retried), call("b", **retried), call("c", org_id=org_id)

    def let_the_other_go_first(**options):
        monkeypatch.undo()
        assert project_page(books.db, books.clock, share=(1, 2)) == 3
        return write(**options)

    write = books.db.write
    books.collect(*events("red"), *events("blue"))
    monkeypatch.setattr(books.db, "write", let_the_other_go_first)

    with patch.object(page, "load_for", wraps=page.load_for) as deciding:
        assert project_page(books.db, books.clock, share=(0, 2)) == 3

    assert deciding.call_count == 2
    entries = [[e["entry_id"] for e in books.entries(org_id=org)] for org in ("red", "blue")]
    assert entries == [["mb:1", "mb:2"], ["mb:3", "mb:4"]]
    assert [len(books.requests(org_id=org)) for org in ("red", "blue")] == [2, 2]
