import duckdb

from meterbook.core.measures import MEASURES
from meterbook.storage.files import checksum_of
from tests.support.harness import call


def test_a_revision_is_one_event_of_signed_differences_that_supersedes_the_last(books):
    books.send(call("a", status="canceled"), call("b"))
    books.send(call("a", status="canceled", revision=1, output_tokens=300))
    books.send(call("a", status="canceled", revision=2, output_tokens=300))

    assert books.sql(
        "SELECT event_seq, cause, fact_id, revision, supersedes_seq, sum(requests),"
        " sum(unmeasured), sum(measured), sum(late_settlement_micros) FROM projection_events"
        " GROUP BY 1, 2, 3, 4, 5 ORDER BY 1"
    ) == [
        (1, "new", 1, 0, 0, 1, 1, 0, 0),
        (2, "new", 2, 0, 0, 1, 1, 0, 0),
        (3, "revision", 1, 1, 1, 0, -1, 1, 3_000),
    ]


def test_a_call_is_one_row_that_three_views_show(books):
    books.send(call("a", account_id="ana", output_tokens=3, ttft_ms=5, latency_ms=9))
    assert books.sql("SELECT count(*) FROM book_rows") == [(1,)]
    books.entry("r", "refund", 4, event_id="a")
    books.entry("t", "topup", 100, account_id="bo")

    assert books.sql(
        "SELECT event_id, account, model, output_tokens, settled_micros, refunded_micros"
        " FROM usage_fact_dwd"
    ) == [("a", "ana", "m", 3, 30, 4)]
    assert books.sql(
        "SELECT entry_no, kind, account_id, spend_delta_micros, balance_delta_micros, given_id"
        " FROM ledger_entries ORDER BY 1"
    ) == [
        (1, "charge", "ana", 30, -30, ""),
        (2, "refund", "ana", -4, 4, "r"),
        (3, "topup", "bo", 0, 100, "t"),
    ]
    (sums,) = books.sql(f"SELECT {', '.join(f'sum({m})' for m in MEASURES)} FROM projection_events")
    once = "requests success measured user_requests user_success executions refunds samples"
    assert {name: n for name, n in zip(MEASURES, sums, strict=True) if n} == {
        **dict.fromkeys(once.split(), 1),
        "output_tokens": 3,
        "charge_micros": 30,
        "refund_micros": -4,
        "markup_micros": -4,  # a refund lowers the amount, and not the cost
        "output_micros": 26,
        "ttft_ms": 5,
        "latency_ms": 9,
    }


def test_a_segment_without_a_newer_column_reads_as_if_it_were_empty(books):
    books.send(call("old", seat_id="s", output_tokens=1), call("old too", output_tokens=2))
    books.archive("2026-06-01")
    books.send(call("new", seat_id="s", output_tokens=4))
    books.archive("2026-06-01")
    old = min(books.db.archive.folder.glob("log-*"))
    older = old.with_name("older.parquet")
    duckdb.execute(f"COPY (SELECT * EXCLUDE (tier) FROM '{old}') TO '{older}'")
    books.sql(
        "UPDATE log_segments SET file_name = :name, sha256 = :sum WHERE first_seq = 1",
        name=older.name,
        sum=checksum_of(older),
    )

    assert (books.amount(seat="s", tier=""), books.amount(seat="s", tier="flex")) == (50, 0)
