import pytest

from meterbook.core.calendar import calendar_for
from meterbook.core.errors import Conflict
from meterbook.reports.rollups import rebuild
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from tests.support.harness import call, ms, pick


@pytest.fixture
def three_days(books, monkeypatch):
    monkeypatch.setattr(rebuild, "PAGE_SIZE", 1)
    books.send(*(call(str(d), at=f"2026-03-0{d}T20:00Z", output_tokens=10**d) for d in (1, 2, 3)))


def days(books):
    series = books.get("/v1/stats/overview", start="2026-03-01", end="2026-03-05")["series"]
    return [day["output_tokens"] for day in series]


def test_a_range_is_widened_to_whole_days_and_leaves_the_others(books, three_days):
    books.sql("UPDATE money_overview SET output_tokens = 7 WHERE output_tokens > 0")

    books.rebuild([MONEY_OVERVIEW], within=(ms("2026-03-02T01:00"), ms("2026-03-02T02:00")))
    assert days(books) == [7, 100, 7, 0]

    books.rebuild([MONEY_OVERVIEW])
    assert days(books) == [10, 100, 1_000, 0]


def test_ingest_and_answers_go_on_and_nobody_sees_half_a_result(books, three_days):
    seen = []

    def meanwhile(_):
        if len(seen) < 4:
            books.send(call(f"new {len(seen)}", at="2026-03-01T01:00Z", output_tokens=1))
            seen.append(
                (days(books), {c["rebuilding"] for c in books.diagnostics()["checkpoints"]})
            )

    books.rebuild(progress=meanwhile, zone=calendar_for("Asia/Tokyo"))

    assert seen == [([10 + n, 100, 1_000, 0], {True}) for n in (1, 2, 3, 4)]
    assert days(books) == [4, 10, 100, 1_000]
    state = books.diagnostics()
    assert {pick(c, "rebuilding lag version") for c in state["checkpoints"]} == {(False, 0, 1)}
    assert (
        state["meta"]["timezone"],
        books.sql("SELECT DISTINCT generation FROM money_overview"),
    ) == ("Asia/Tokyo", [(1,)])


def test_a_page_folded_before_the_switch_is_not_added_after_it(books, three_days, monkeypatch):
    books.collect(call("4", at="2026-03-03T20:00Z", output_tokens=5))
    books.project()
    write = books.db.write

    def switch_first(**options):
        monkeypatch.undo()
        books.rebuild(zone=calendar_for("Asia/Tokyo"))
        return write(**options)

    monkeypatch.setattr(books.db, "write", switch_first)
    books.fold()

    assert days(books) == [0, 10, 100, 1_005]


def test_a_second_rebuild_takes_over_from_the_first(books, three_days):
    before = books.rollup_rows()

    with pytest.raises(Conflict, match="taken over"):
        books.rebuild(progress=lambda _: books.rebuild(), zone=calendar_for("Asia/Tokyo"))

    assert (books.rollup_rows(), books.diagnostics()["meta"]["timezone"]) == (before, "UTC")


def test_the_command(books, three_days, cli):
    assert cli("rebuild", "--kind", "latency", "--start", "2026-03-02").out.startswith(
        "Rebuilt latency."
    )
    assert "--kind" in cli("rebuild", "--kind", "money").err
    assert "every kind" in cli("rebuild", "--kind", "latency", "--timezone", "Asia/Tokyo").err

    assert cli("rebuild", "--timezone", "Asia/Tokyo").code == 0
    assert days(books) == [0, 10, 100, 1_000]


def test_the_command_fails_if_a_rollup_still_cannot_advance(books, cli):
    books.collect(call("a", ttft_ms=1, latency_ms=1))
    books.project()
    books.sql("CREATE UNIQUE INDEX broken ON latency_stats (generation)")

    assert "error: the rollup latency cannot advance" in cli("rebuild").err
