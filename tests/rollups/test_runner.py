import random

import pytest

from meterbook.pipeline import Pipeline
from meterbook.rollups import runner
from meterbook.rollups.kinds import MONEY_OVERVIEW, ROLLUPS
from tests.harness import call, pick
from tests.history import History


def rows(books):
    return {r.name: sorted(books.sql(f"SELECT * FROM {r.table.name}")) for r in ROLLUPS}


def throw_away_rollups(books):
    for rollup in ROLLUPS:
        books.sql(f"DELETE FROM {rollup.table.name}")
    books.sql("UPDATE rollup_checkpoints SET seq = 0")


def test_any_paging_gives_the_rows_of_one_full_build(open_with, monkeypatch):
    history = History(random.Random(100), open_with)
    for _ in range(50):
        history.step()
    history.books.fold()
    built_in_steps = rows(history.books)

    for rows_max in (10**9, 300):
        monkeypatch.setattr(runner, "ROWS_PER_WRITE_MAX", rows_max)
        throw_away_rollups(history.books)
        history.books.fold()
        assert rows(history.books) == built_in_steps
    assert all(built_in_steps.values())


def test_two_runners_that_fold_the_same_page_add_it_once(books, monkeypatch):
    books.collect(call("a", output_tokens=1))
    books.project()
    write = books.db.write

    def let_the_other_go_first(**options):
        monkeypatch.undo()
        books.fold()
        return write(**options)

    monkeypatch.setattr(books.db, "write", let_the_other_go_first)
    runner.advance(books.db, MONEY_OVERVIEW, books.now_ms)

    assert books.amount() == 10


def test_a_crash_between_the_rows_and_the_checkpoint_keeps_neither(books, monkeypatch):
    books.collect(call("a", output_tokens=1))
    books.project()
    add_rows = runner.add_rows

    def add_then_crash(*arguments):
        add_rows(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runner, "add_rows", add_then_crash)
        with pytest.raises(KeyboardInterrupt):
            books.fold()
    assert not any(rows(books).values())

    books.fold()
    assert books.amount() == 10


def test_a_failing_rollup_stops_no_projection_says_why_and_recovers(books):
    def run_for_a_while():
        for _ in range(3):
            books.now_ms += 5_000
            pipeline.step()
        return next(c for c in books.diagnostics()["checkpoints"] if c["name"] == "money_overview")

    pipeline = Pipeline(books.db, books.clock)
    books.sql("CREATE UNIQUE INDEX broken ON money_overview (generation)")
    books.collect(call("a", output_tokens=1), call("b", output_tokens=2))

    failing = run_for_a_while()
    assert (failing["lag"], "unique" in failing["last_error"].lower()) == (2, True)
    assert books.amount() == 30
    assert books.client.get("/health").json()["status"] == "degraded"

    books.sql("DROP INDEX broken")
    assert pick(run_for_a_while(), "seq lag last_error") == (2, 0, None)
    assert books.amount() == 30


def test_the_longest_names_fit_in_every_index(books):
    rng = random.Random(1)
    fields = "org_id account_id seat_id virtual_key_id model protocol_type request_id project"
    names = {
        field: "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(255))
        for field in fields.split()
    }

    books.send(call(names["model"], billable_amount="1", **names))

    assert books.amount(org_id=names["org_id"], account=names["account_id"]) == 1_000_000
