"""A plain call's row is repeated from one of its kind. It must be the row that the rules give."""

import random

import pytest

from meterbook.books.projector.repeats import Repeats
from tests.support.harness import call, control, ms

CHOICES = {
    "status": ["success"] * 6 + ["error", "canceled", "rejected"],
    "model": ["m", "m", "long", "later", "gpt-4o-mini", "unknown", "fee"],
    "virtual_key_id": [None, None, "k"],
    "account_id": ["ana", "ana", "bo"],
    "input_tokens": [0, 7, 1_001, 250_000],
    "output_tokens": [0, 3, 999],
    "reasoning_tokens": [0, 0, 2],
    "cache_read_input_tokens": [0, 0, 5],
    "cache_creation_input_tokens": [0, 11],
    "cache_creation_1h_input_tokens": [0, 0, 0, 4],
    "ttft_ms": [None, 0.2, 30],
    "latency_ms": [None, 900],
    "session_id": [None, "s", "t"],
    "tags": [None, {"a": "1"}, {"a": ""}],
    "error_code": [None] * 8 + ["timeout", "quota"],
    "request_path": [None] * 9 + ["/v1/models"],
    "occurred_at": [None] * 4 + ["2026-03-01T09:59Z"],
    "revision": [None] * 9 + [2],
    "generate": [None] * 9 + [False],
}


@pytest.mark.parametrize("engine", ["sqlite"])
def test_both_paths_store_the_same_rows(open_with, tmp_path, monkeypatch):
    def rows_of(name):
        books = open_with(data=str(tmp_path / name), database=None)
        books.price()
        band = {"above_input_tokens": 1_000, "input": "3.33", "output": "10"}
        books.price(model="long", long_context=[band])
        where = {"account": ["bo"]}
        books.put("/v1/markups/bo", multiplier="1.17", effective_from="2026-01-01", where=where)
        books.price(model="later", effective_from="2026-03-01T10:05:00.001Z", multiplier="0.7")
        books.price(model="fee", units={"requests": "0.01"})
        books.control(control("c", since="2026-03-01T10:03Z", account_id="bo"))
        books.send(*events)
        assert books.breaches() == []
        views = ("usage_fact_dwd", "ledger_entries", "projection_events")
        return [[without_numbers(row) for row in rows(books, view)] for view in views]

    def rows(books, view):
        with books.db.read() as tx:
            return tx.connection.exec_driver_sql(f"SELECT * FROM {view}").mappings().all()

    def without_numbers(row):
        return {n: v for n, v in row.items() if n not in ("label_no", "tag_no", "attribute_no")}

    rng, book, repeated = random.Random(1), Repeats.book, []
    events = [
        call(
            str(n),
            at=ms("2026-03-01T10:00Z") + n * 500,
            request_id=f"r{rng.randrange(5_000)}",
            response_id=f"a{n}",
            **{name: rng.choice(values) for name, values in CHOICES.items()},
        )
        for n in range(1_000)
    ]
    monkeypatch.setattr(Repeats, "book", lambda *a: repeated.append(book(*a)) or repeated[-1])
    mostly_repeated = rows_of("repeated")
    monkeypatch.setattr(Repeats, "book", lambda *_: False)

    assert mostly_repeated == rows_of("ordinary")
    assert 500 < sum(repeated) < 900
