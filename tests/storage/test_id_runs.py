import pytest

from tests.support.harness import call


def attempts(books):
    return [sorted(e["event_id"] for e in r["executions"]) for r in books.requests()]


def test_a_retry_joins_its_request_across_midnight(books):
    books.send(call("a", "2026-03-01T23:50Z", "error", request_id="r"))
    books.send(call("b", "2026-03-02T00:10Z", request_id="r"))

    assert attempts(books) == [["a", "b"]]


@pytest.mark.parametrize("other_day", ["01", "09"])
def test_only_the_last_request_opened_can_be_joined_whatever_its_day(books, other_day):
    for name, at in (("a", "05T10:00"), ("b", f"{other_day}T10:00"), ("c", "05T10:01")):
        books.send(call(name, f"2026-03-{at}Z", request_id="r"))

    assert sorted(attempts(books)) == [["a"], ["b"], ["c"]]
    assert len(books.get("/v1/stats/events", id="r")["items"]) == 3


def test_witnesses_on_both_sides_of_midnight_are_one_call(books):
    same = {"response_id": "x", "output_tokens": 1}
    books.send(call("a", "2026-03-01T23:59Z", source="codex", **same))
    books.send(call("b", "2026-03-02T00:01Z", source="proxy", **same))

    assert (books.amount(), attempts(books)) == (10, [["b"]])
    assert len(books.get("/v1/stats/events", id="x")["items"]) == 1


def test_ids_are_found_in_runs_that_have_been_merged_or_are_full(books, monkeypatch):
    monkeypatch.setattr("meterbook.storage.id_runs._RUN_SIZE_MAX", 4)
    for n in range(11):
        books.collect(call(f"e{n}", status="error", request_id=f"r{n}", response_id=f"a{n}"))
        books.project()
    books.send(
        *(call(f"retry {n}", request_id=f"r{n}") for n in (0, 10)),
        call("other", response_id="a5", source="proxy"),
    )

    assert max(size for (size,) in books.sql("SELECT size FROM id_runs")) in (3, 4)
    assert [each for each in attempts(books) if len(each) > 1] == [
        ["e10", "retry 10"],
        ["e0", "retry 0"],
    ]
    assert (books.totals()["requests"], books.diagnostics()["duplicates"]) == (11, 1)


def test_many_names_of_sources_share_their_runs_and_still_witness_each_other(books):
    def told(name, response):
        return call(f"{name} {response}", source=name, response_id=response, output_tokens=1)

    books.send(*(told(f"app-{n}", f"a{n}") for n in range(100)))
    books.send(told("app-98", "a99"), told("app-97", "a0"), told("proxy", "a50"))
    books.send(told("app-96", "a96") | {"event_id": "another call"})

    assert books.sql("SELECT count(DISTINCT source) FROM id_runs WHERE source != ''") == [(34,)]
    assert (books.amount(), books.diagnostics()["duplicates"]) == (1_010, 3)
