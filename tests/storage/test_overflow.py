import pytest

from meterbook.storage.schema import dimension_values
from tests.support.harness import ALWAYS, call, pick


@pytest.fixture(params=["in the log", "in the rollups", "archived"])
def full(request, books):
    """Books with room for one more model, and calls with that one and two more."""
    with books.db.write() as tx:
        tx.insert(dimension_values, [("default", "model", str(n)) for n in range(9_999)])
    amounts = {"last": "1", "gpt-4o": "50", "7": "2", "more": "4"}
    timed = {"ttft_ms": 1, "latency_ms": 2, "project": "p"}
    books.collect(*(call(m, model=m, billable_amount=n, **timed) for m, n in amounts.items()))
    books.collect(call("more", revision=1, status="error", billable_amount="4"))
    books.collect(call("x", org_id="b", model="gpt-4o"))
    books.project()
    if request.param != "in the log":
        books.fold()
    if request.param == "archived":
        books.archive("2026-06-01")
    return books


def rows(books, route="analysis", names="model requests failed", **params):
    answer = books.get(f"/v1/stats/{route}", by="model", **ALWAYS | params)
    return [pick(row, names) for row in answer["rows"]]


def test_past_ten_thousand_values_a_breakdown_counts_new_ones_as_other(full):
    assert rows(full) == rows(full, project="p") == [("(other)", 2, 1), ("7", 1, 0), ("last", 1, 0)]
    assert rows(full, "latency", "id samples")[0] == ("(other)", 2)
    assert rows(full, org_id="b") == [("gpt-4o", 1, 0)]


def test_a_filter_finds_a_value_that_is_counted_as_other(full):
    assert (full.amount(model="gpt-4o"), full.amount(model=["gpt-4o", "7"])) == (50e6, 52e6)
    assert rows(full, model="gpt-4o") == [("gpt-4o", 1, 0)]
    assert full.get("/v1/stats/latency", model="gpt-4o", **ALWAYS)["samples"] == 1
    assert full.amount(model="never used") == 0


def test_a_filter_on_other_gives_what_the_breakdown_shows(full):
    other = {"model": "(other)"}

    assert full.amount(**other) == full.amount(project="p", **other) == 54_000_000
    assert sorted(request["model"] for request in full.requests(**other)) == ["gpt-4o", "more"]
    assert sum(entry["spend_delta_micros"] for entry in full.entries(**other)) == 54_000_000
    assert full.amount(model=["(other)", "7"]) == 56_000_000
