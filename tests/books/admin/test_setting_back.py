import pytest

from meterbook.core.times import DAY_MS, HOUR_MS, now_ms
from meterbook.ops.verify.invariants import find_breaches
from tests.support.harness import call, ms, pick


def statement(books, month):
    answer = books.get("/v1/statement", month=month, basis="booked")
    whole = [line for line in answer["lines"] if line["group"] is None]
    return answer["is_final"], [pick(line, "kind requests balance_micros") for line in whole[1:-1]]


@pytest.mark.parametrize("is_archived", [False, True])
def test_a_clock_that_was_a_year_ahead_shows_and_can_be_mended(books, is_archived):
    books.now_ms = ms("2027-08-05")
    books.send(call("wrong", at="2026-08-01", billable_amount="1"))
    books.now_ms = ms("2026-08-05")
    books.send(call("after", at="2026-08-05", billable_amount="2"))
    books.entry("t", "topup", 7, account_id="ana")
    books.entry("r", "refund", 500_000, event_id="wrong")
    if is_archived:
        books.archive("2026-08-04")

    assert "ahead of the clock" in books.client.get("/health").json()["problem"]
    assert ["set-back" in breach for breach in list(find_breaches(books.db, books.clock))] == [True]
    assert books.diagnostics()["booked_ahead_at"] == "2027-08-05T00:00:00Z"
    assert books.refusal("POST", "/v1/statement/close", {"month": "2026-07"})[0] == 409
    assert books.as_("admin").refusal("POST", "/v1/ledger/set-back", {})[0] == 403
    preview = books.post("/v1/ledger/set-back")
    assert pick(preview, "committed spend_micros") == (False, 2_500_000)
    assert list(find_breaches(books.db, books.clock))

    books.post("/v1/ledger/set-back", commit=True)
    books.send(call("next", at="2026-08-05", billable_amount="4"))
    books.send(call("after", revision=1, status="error", billable_amount="2"))

    assert books.client.get("/health").json()["status"] == "ok"
    assert books.post("/v1/ledger/set-back", commit=True)["ahead_at"] is None
    assert (books.amount(), books.balances()) == (6_500_000, {"": -6_500_000, "ana": 7})
    books.now_ms = ms("2027-09-02")
    books.post("/v1/statement/close", month="2026-08")
    assert statement(books, "2026-08") == (
        True,
        [("total", 3, -6_500_000), ("adjustment", None, 7)],
    )
    assert statement(books, "2027-08")[1] == [
        ("total", 0, 0),
        ("topup", None, 7),
        ("adjustment", None, -7),
    ]


def test_a_retry_that_was_put_off_by_a_wrong_clock_is_due(books, too_dear):
    books.now_ms += 365 * DAY_MS
    books.send(too_dear("a"))
    books.now_ms -= 365 * DAY_MS
    books.post("/v1/ledger/set-back", commit=True)
    books.price(model="dear")

    books.project()

    assert books.amount() == 10**11


def test_the_command_previews_and_then_mends(open_with, cli):
    books = open_with()
    books.now_ms = now_ms() + 2 * HOUR_MS
    books.send(call("a", billable_amount="1.5"))

    assert (cli("verify").code, "1.500000 of spend" in cli("ledger", "set-back").out) == (1, True)
    assert cli("verify").code == 1
    assert "moved 1.500000" in cli("ledger", "set-back", "--commit").out
    assert (cli("verify").code, "nothing to do" in cli("ledger", "set-back").out) == (0, True)
