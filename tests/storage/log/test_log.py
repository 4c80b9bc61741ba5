import duckdb

from meterbook.storage.files import checksum_of
from tests.support.harness import call


def test_a_revision_is_one_event_of_signed_differences_that_supersedes_the_last(books):
    books.send(call("a", status="canceled"), call("b"))
    books.send(call("a", status="canceled", revision=1, output_tokens=300))
    books.send(call("a", status="canceled", revision=2, output_tokens=300))

    assert books.sql(
        "SELECT event_seq, cause, fact_id, change_no, revision, supersedes_seq, requests,"
        " unmeasured, measured, late_settlement_micros FROM projection_events ORDER BY 1"
    ) == [
        (1, "new", 1, 1, 0, 0, 1, 1, 0, 0),
        (2, "new", 2, 1, 0, 0, 1, 1, 0, 0),
        (3, "revision", 1, 2, 1, 1, 0, -1, 1, 3_000),
    ]


def test_a_segment_without_a_newer_column_reads_as_if_it_were_empty(books):
    books.send(call("old", seat_id="s", output_tokens=1), call("old too", output_tokens=2))
    books.archive("2026-06-01")
    books.send(call("new", seat_id="s", output_tokens=4))
    books.archive("2026-06-01")
    old = min(books.db.archive.folder.glob("log-*"))
    older = old.with_name("older.parquet")
    duckdb.execute(f"COPY (SELECT * EXCLUDE (tier, refunds) FROM '{old}') TO '{older}'")
    books.sql(
        "UPDATE log_segments SET file_name = :name, sha256 = :sum WHERE first_seq = 1",
        name=older.name,
        sum=checksum_of(older),
    )

    assert (books.amount(seat="s", tier=""), books.amount(seat="s", tier="flex")) == (50, 0)
