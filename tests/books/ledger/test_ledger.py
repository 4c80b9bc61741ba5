from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import DBAPIError

from meterbook.ops.pipeline.folding import fold_all
from tests.support.harness import ALWAYS, call, pick

ANA = {"account_id": "ana"}


def test_all_six_kinds_and_the_balance_they_make(books):
    books.entry("t", "topup", 10_000, **ANA)
    books.send(call("a", output_tokens=100, **ANA))
    books.send(call("a", revision=1, output_tokens=300, **ANA))
    books.send(call("a", revision=2, output_tokens=250, **ANA))
    books.entry("r", "refund", 700, event_id="a")
    books.entry("j", "adjustment", -9_000, **ANA)

    assert [pick(e, "kind spend_delta_micros balance_delta_micros") for e in books.entries()] == [
        ("topup", 0, 10_000),
        ("charge", 1_000, -1_000),
        ("late_settlement", 2_000, -2_000),
        ("correction", -500, 500),
        ("refund", -700, 700),
        ("adjustment", 0, -9_000),
    ]
    assert (books.balances(), books.amount()) == ({"ana": -800}, 1_800)
    assert [e["entry_id"] for e in books.entries(kind=["refund", "topup"])] == ["t", "r"]
    assert len(books.entries(model="m")) == 4


def test_late_usage_settles_on_the_day_of_the_request_and_is_booked_today(books):
    books.send(
        call("a", status="canceled", usage_quality="partial", input_tokens=1_000, output_tokens=1)
    )
    books.now_ms += 86_400_000
    books.send(
        call(
            "a",
            at="2026-05-05T00:00Z",
            status="canceled",
            revision=1,
            input_tokens=1_000,
            output_tokens=300,
        )
    )

    day = books.totals("2026-03-01")
    assert pick(day, "requests executions canceled measured partial") == (1, 1, 1, 1, 0)
    assert pick(day, "charge_micros late_settlement_micros amount_micros") == (2_010, 2_990, 5_000)
    assert books.amount(day="2026-08-01", basis="booked") == 2_010
    assert books.totals("2026-08-02", basis="booked") == {
        "amount_micros": 2_990,
        "charge_micros": 0,
        "late_settlement_micros": 2_990,
        "correction_micros": 0,
        "refund_micros": 0,
        "cost_micros": 2_990,
        "margin_micros": 0,
    }


def test_the_revision_that_first_brings_usage_sets_the_model_and_nothing_else(books):
    books.send(call("a", model="asked-for", status="canceled", **ANA))
    assert pick(books.totals(), "unmeasured amount_micros") == (1, 0)

    books.send(call("a", revision=2, output_tokens=30, account_id="bo", service_tier="flex"))
    books.send(call("a", revision=3, output_tokens=31, model="other"))
    books.send(call("a", revision=1, output_tokens=999))

    (request,) = books.requests()
    assert pick(request, "model tier account outcome") == ("m", "flex", "ana", "success")
    assert books.postings() == [("late_settlement", "ana", 300), ("late_settlement", "ana", 10)]
    assert books.totals(model="asked-for")["requests"] == 0


def test_a_refund_is_remembered_when_the_amount_falls_and_rises(books):
    books.send(call("a", output_tokens=100))
    books.entry("r", "refund", 800, event_id="a")
    books.send(call("a", revision=1, output_tokens=50))
    books.send(call("a", revision=2, output_tokens=70))
    books.send(call("a", revision=3, output_tokens=90))

    entries = [pick(entry, "spend_delta_micros cost_micros") for entry in books.entries()]
    assert entries == [(1_000, 1_000), (-800, 0), (-200, -500), (0, 200), (100, 200)]


def test_an_entry_is_booked_once(books):
    books.send(call("a", output_tokens=100))

    first, again = (books.entry("r", "refund", 1_000, event_id="a") for _ in range(2))

    assert (first.status_code, again.json()) == (200, first.json())
    assert books.entry("r", "refund", 999, event_id="a").status_code == 409
    assert books.entry("r2", "refund", 1, event_id="a").status_code == 409
    assert books.entry("r3", "refund", 1, event_id="b").status_code == 404
    assert books.entry("r4", "refund", 1, event_id="a", org_id="other").status_code == 404
    assert books.entry("r", "topup", 1, org_id="other", account_id="").status_code == 200
    assert books.amount() == 0


def test_a_bad_entry_names_its_field(books):
    refused = {
        "entry_id": books.entry("mb:1", "topup", 1, **ANA),
        "kind": books.entry("e", "charge", 1, **ANA),
        "amount_micros: must": books.entry("e", "topup", -1, **ANA),
        "amount_micros: expected `int` <=": books.entry("e", "topup", 10**15 + 1, **ANA),
        "amount_micros: expected `int`,": books.entry("e", "topup", 1.5, **ANA),
        "account_id": books.entry("e", "topup", 1),
        "event_id": books.entry("e", "refund", 1),
        "reason": books.entry("e", "topup", 1, reason="\0", **ANA),
    }

    for field, response in refused.items():
        assert (response.status_code, response.json()["message"][: len(field)]) == (400, field)


def test_a_balance_cannot_overflow(books):
    books.entry("first", "topup", 1, **ANA)
    books.sql("UPDATE balances SET balance_micros = :nearly", nearly=2**63 - 2)

    assert books.entry("second", "topup", 2, **ANA).status_code == 409
    books.sql("UPDATE balances SET balance_micros = 1")


def test_a_rollup_that_would_overflow_stops_and_never_rounds(books):
    books.send(call("a", output_tokens=1))
    books.sql("UPDATE money_overview SET charge_micros = :nearly", nearly=2**63 - 2)
    books.collect(call("b", output_tokens=1))
    books.project()

    (failure,) = fold_all(books.db, books.clock)

    assert failure.startswith("the rollup money_overview cannot advance")
    assert books.amount() == 20
    books.rebuild()


def test_booking_time_never_goes_back(books):
    books.entry("a", "topup", 1, **ANA)
    books.now_ms -= 5_000
    books.send(call("e", output_tokens=1))

    assert [e["booked_at"] for e in books.entries()] == ["2026-08-01T12:00:00Z"] * 2


def test_concurrent_batches_in_opposite_orders_lose_nothing(books):
    def send(n):
        spends = [("A", 10), ("B", 20)] if n % 2 else [("B", 30), ("A", 40)]
        books.send(*(call(f"{n}{a}", account_id=a, output_tokens=tokens) for a, tokens in spends))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(20)))

    assert books.balances() == {"A": -5_000, "B": -5_000}


def test_the_database_refuses_to_change_the_ledger(books, engine):
    books.send(call("a", output_tokens=1))
    replace = "INSERT OR REPLACE INTO book_rows SELECT * FROM book_rows"

    for statement in (
        "UPDATE book_rows SET amount_micros = 0",
        "DELETE FROM book_rows",
        replace if engine == "sqlite" else "TRUNCATE book_rows",
    ):
        with pytest.raises(DBAPIError, match="the ledger is immutable"):
            books.sql(statement)


def test_settling_is_previewed_then_booked_as_late_settlement(books):
    books.send(call("a", model="new", output_tokens=10), call("b", model="lost", output_tokens=1))
    books.price(model="new")

    preview = books.post("/v1/ledger/settle")
    assert pick(preview, "committed executions spend_delta_micros without_price") == (
        False,
        1,
        100,
        1,
    )
    assert pick(books.totals(), "amount_micros unpriced") == (0, 2)

    assert books.post("/v1/ledger/settle", commit=True) == preview | {"committed": True}
    assert books.post("/v1/ledger/settle", commit=True)["executions"] == 0
    assert pick(books.totals("2026-03-01"), "late_settlement_micros unpriced") == (100, 1)


def test_repricing_corrects_a_range_and_can_be_resumed(books):
    books.send(*(call(str(n), output_tokens=10) for n in range(3)))
    books.send(
        call("reported", billable_amount="1"), call("later", at="2026-03-02", output_tokens=10)
    )
    books.price(output="7")
    day = {"start": "2026-03-01", "end": "2026-03-02"}

    assert books.post("/v1/ledger/reprice", **day)["spend_delta_micros"] == -90
    assert books.post("/v1/ledger/reprice", **day, commit=True, limit=2)["next_cursor"]
    assert books.post("/v1/ledger/reprice", **day, commit=True)["spend_delta_micros"] == -30

    assert pick(books.totals(**ALWAYS), "correction_micros amount_micros") == (-90, 1_000_310)
    assert books.refusal("POST", "/v1/ledger/reprice", {})[0] == 400
