from meterbook.storage.schema import dimension_values
from tests.support.harness import call, pick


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


def test_past_ten_thousand_values_new_ones_are_logged_as_other(open_with):
    books = open_with()
    with books.db.write() as tx:
        tx.insert(dimension_values, [("default", "project", str(n)) for n in range(9_999)])

    books.send(*(call(name, project=name) for name in ("last", "over", "7", "more")))
    books.send(call("over", revision=1, status="error"), call("x", org_id="b", project="over"))

    rows = books.get("/v1/stats/analysis", by="project", start="2026-01-01")["rows"]
    assert [pick(row, "project requests failed") for row in rows] == [
        ("(other)", 2, 1),
        ("7", 1, 0),
        ("last", 1, 0),
    ]
    assert books.totals(org_id="b", project="over")["requests"] == 1
    assert (len(books.requests(project="over")), books.breaches()) == (1, [])
