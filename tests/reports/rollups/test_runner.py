import random

import pytest

from meterbook.core.times import to_datetime
from meterbook.ops.pipeline.folding import Folding
from meterbook.ops.pipeline.projecting import Projecting
from meterbook.reports.rollups import rebuild, runner
from meterbook.reports.rollups.additive import Additive
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW, ROLLUPS
from tests.support.harness import call, ms, pick
from tests.system.history import History


def test_any_paging_and_a_rebuild_give_the_same_rows_before_and_after_sealing(
    open_with, monkeypatch
):
    def build_from_nothing():
        for rollup in ROLLUPS:
            books.sql(f"DELETE FROM {rollup.table.name}")
        books.sql("UPDATE rollup_checkpoints SET seq = 0")
        books.fold()

    history = History(random.Random(100), open_with)
    books = history.books
    for _ in range(40):
        history.step()
    books.fold()
    built_in_steps = books.rollup_rows()

    for rows_max in (10**9, 600):
        monkeypatch.setattr(runner, "ROWS_PER_WRITE_MAX", rows_max)
        monkeypatch.setattr(rebuild, "_ROWS_HELD_MAX", rows_max)
        for build in (build_from_nothing, books.rebuild):
            build()
            assert books.rollup_rows() == built_in_steps
        books.archive("2027-01-01")
    assert all(built_in_steps.values())
    assert books.diagnostics()["segments"]["unsealed_events"] == 0


def test_usage_spread_thinly_is_not_read_over_and_over(books, monkeypatch):
    books.collect(*(call(str(day), at=f"2026-03-{day:02}T10:00Z") for day in range(1, 31)))
    books.project()
    read_lines, counts = runner.read_lines, []

    def counting(tx, scan):
        counts.append(scan.through_seq - scan.after_seq)
        return read_lines(tx, scan)

    monkeypatch.setattr(runner, "ROWS_PER_WRITE_MAX", 80)
    monkeypatch.setattr(runner, "read_lines", counting)
    books.fold()

    # Each event makes 18 rows, so after the first try a page is three events.
    assert counts == [30] + [3] * 10


def test_old_history_has_only_days_and_still_answers_for_any_part_of_one(books):
    def grains():
        rows = [row for rows in books.rollup_rows().values() for row in rows]
        return {
            (row[2], str(to_datetime(row[3]).date())) for row in rows if row[3] < ms("2026-01-01")
        }

    def answers():
        asked = {"start": "2025-06-26T10:30:00Z", "end": "2025-06-27T10:30:00Z", "grain": "hour"}
        series = books.get("/v1/stats/overview", **asked)["series"]
        return (
            {hour["start"]: hour["amount_micros"] for hour in series if hour["requests"]},
            books.get("/v1/stats/latency", **asked)["samples"],
            books.amount(start="2025-06-27", end="2025-06-28", tz="Asia/Tokyo"),
        )

    # It is 1 August 2026, so 27 June 2025 is the first day with hours.
    times = ("26T10:29", "26T10:30", "26T23:59", "27T00:00", "27T10:30")
    timed = {"ttft_ms": 1, "latency_ms": 2}
    books.send(
        *(call(t, f"2025-06-{t}Z", output_tokens=2**n, **timed) for n, t in enumerate(times))
    )
    hours = {"2025-06-26T10:00:00Z": 20, "2025-06-26T23:00:00Z": 40, "2025-06-27T00:00:00Z": 80}
    days = {(1, "2025-06-26"), (1, "2025-06-27")}
    assert (grains(), answers()) == (days | {(2, "2025-06-27"), (3, "2025-06-27")}, (hours, 3, 280))
    both_days = {"start": "2025-06-26", "end": "2025-06-28"}
    for by in ("model", "upstream", "provider", "alias"):
        assert books.get("/v1/stats/analysis", by=by, **both_days)["totals"]["amount_micros"] == 310
    assert books.get("/v1/stats/latency", model="m", **both_days)["samples"] == 5

    books.now_ms += 86_400_000
    books.rebuild(within=(ms("2025-06-27"), ms("2025-06-28")))
    assert (len(grains()), books.breaches()) == (4, [])
    books.rebuild()
    assert (grains(), answers()) == (days, (hours, 3, 280))


def test_two_runners_that_fold_the_same_page_add_it_once(books, monkeypatch):
    books.collect(call("a", output_tokens=1))
    books.project()
    write = books.db.write

    def let_the_other_go_first(**options):
        monkeypatch.undo()
        books.fold()
        return write(**options)

    monkeypatch.setattr(books.db, "write", let_the_other_go_first)
    runner.advance(books.db, MONEY_OVERVIEW, books.now_ms, runner.Pages())

    assert books.amount() == 10


def test_a_crash_between_the_rows_and_the_checkpoint_keeps_neither(books, monkeypatch):
    books.collect(call("a", output_tokens=1))
    books.project()
    add_rows = Additive.store

    def add_then_crash(*arguments):
        add_rows(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Additive, "store", add_then_crash)
        with pytest.raises(KeyboardInterrupt):
            books.fold()
    assert not any(books.rollup_rows().values())

    books.fold()
    assert books.amount() == 10


@pytest.mark.parametrize("broken", ROLLUPS, ids=lambda rollup: rollup.name)
def test_a_rollup_fails_and_recovers_alone_and_its_answers_stay_right(books, broken):
    def run_for_a_while():
        for _ in range(3):
            books.now_ms += 5_000
            Projecting(books.db, books.clock).step()
            pipeline.step()
        return {c["name"]: pick(c, "lag last_error") for c in books.diagnostics()["checkpoints"]}

    def answers():
        def get(route, **params):
            return books.get(f"/v1/stats/{route}", start="2026-03-01", end="2026-03-02", **params)

        return [
            *(get(route)["totals"]["requests"] for route in ("overview", "activity", "health")),
            *(get("latency")["samples"], len(get("latency")["points"])),
            get("rankings")["rows"][0]["requests"],
        ]

    pipeline, table = Folding(books.db, books.clock), broken.table.name
    books.send(call("folded", ttft_ms=1, latency_ms=2))
    books.sql(f"ALTER TABLE {table} RENAME TO away")
    books.collect(call("after", ttft_ms=1, latency_ms=2))

    states = run_for_a_while()
    lag, error = states.pop(broken.name)
    assert (lag, table in error, set(states.values())) == (1, True, {(0, None)})
    assert (answers(), books.client.get("/health").json()["status"]) == ([2] * 6, "degraded")

    books.sql(f"ALTER TABLE away RENAME TO {table}")
    assert (set(run_for_a_while().values()), answers()) == ({(0, None)}, [2] * 6)


def test_the_longest_names_fit_in_every_index(books):
    rng = random.Random(1)
    fields = "org_id account_id seat_id virtual_key_id model protocol_type request_id project"
    names = {
        field: "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(255))
        for field in fields.split()
    }

    books.send(call(names["model"], billable_amount="1", **names))

    assert books.amount(org_id=names["org_id"], account=names["account_id"]) == 1_000_000
