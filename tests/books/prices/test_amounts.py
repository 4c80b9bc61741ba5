"""Each amount is worked out by hand from the test price."""

from decimal import Decimal

import pytest

from tests.support.harness import TEST_PRICE, call, pick

READ, WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"
WRITE_1H = "cache_creation_1h_input_tokens"
INSIDE = {"input_includes_cache": True}


def amounts(books):
    return {r["executions"][0]["event_id"]: r["amount_micros"] for r in books.requests()}


def test_each_token_is_charged_once_at_its_own_rate(books):
    cases = {
        1_560: {"input_tokens": 1_000, READ: 800, "output_tokens": 100, **INSIDE},
        3_520: {"input_tokens": 10, WRITE: 1_000, "output_tokens": 100},
        1_340: {"input_tokens": 1_000, READ: 700, WRITE: 200, "output_tokens": 50, **INSIDE},
        1_400: {"input_tokens": 2_000, READ: 1_500, "output_tokens": 10, "total_tokens": 2_010},
        3_400: {WRITE: 1_000, WRITE_1H: 600},
        5_040: {"input_tokens": 20, "output_tokens": 500, "reasoning_tokens": 400},
        40: {WRITE: 10, WRITE_1H: 99},
    }

    books.send(*(call(str(micros), **usage) for micros, usage in cases.items()))

    assert amounts(books) == {str(micros): micros for micros in cases}


def test_rounding_happens_once_and_half_goes_to_even(books):
    books.price(model="half", multiplier="0.5", input="1", cache_read="0.4", cache_write="0.4")

    books.send(
        call("2.5", **{WRITE: 1}),
        call("7.5", **{WRITE: 3}),
        call("(1+.4+.4)/2", model="half", input_tokens=1, **{READ: 1, WRITE: 1}),
        call("reported 2.5", billable_amount="0.0000025"),
        call("reported just over", billable_amount="0.00000250000000000000000000000000000001"),
    )

    assert amounts(books) == {
        "2.5": 2,
        "7.5": 8,
        "(1+.4+.4)/2": 1,
        "reported 2.5": 2,
        "reported just over": 3,
    }


def test_a_reported_amount_comes_first_if_it_is_in_our_currency(books):
    books.send(
        call("none named", output_tokens=1, billable_amount="0.5"),
        call("ours", output_tokens=1, billable_amount="0.25", currency="usd"),
        call("zero", output_tokens=1, billable_amount="0"),
        call("foreign", output_tokens=1, billable_amount="9", currency="EUR"),
    )

    assert amounts(books) == {"none named": 500_000, "ours": 250_000, "zero": 0, "foreign": 10}


def test_the_most_specific_price_then_the_latest(books):
    books.price(output="20", provider="p")
    books.price(output="30", provider="p", tier="flex")
    books.price(output="11", effective_from="2026-02-01")
    books.price(output="99", provider="p", tier="flex", effective_from="2026-03-01T10:00:00.001Z")

    books.send(
        call("any", output_tokens=1, provider_code="q", service_tier="flex"),
        call("provider", output_tokens=1, provider_code="p"),
        call("both", output_tokens=1, provider_code="p", service_tier="flex"),
    )

    assert amounts(books) == {"any": 11, "provider": 20, "both": 30}


def test_rates_left_out_fall_back(books):
    bare = {"effective_from": "2026-01-01", "input": "3", "output": "5"}
    books.post(
        "/v1/prices", prices=[bare | {"model": "a"}, bare | {"model": "b", "cache_write": "7"}]
    )

    books.send(*(call(m, model=m, **{READ: 1, WRITE: 110, WRITE_1H: 100}) for m in "ab"))

    assert amounts(books) == {"a": 333, "b": 773}


def test_long_context_counts_the_cache_and_reprices_every_token(books):
    longer = [{"above_input_tokens": 200, "input": "4", "output": "15"}]
    books.price(model="long", long_context=longer, web_search="10")

    books.send(
        call("at", model="long", input_tokens=100, output_tokens=10, **{READ: 100}),
        call("above", model="long", input_tokens=101, output_tokens=10, **{READ: 100}),
        call("searches", model="long", web_search_requests=3),
    )

    assert amounts(books) == {"at": 320, "above": 954, "searches": 30_000}


def test_history_keeps_the_price_of_its_day(books):
    books.send(call("june", at="2026-06-01T00:00Z", output_tokens=1_000))
    books.price(output="8", effective_from="2026-07-01")
    books.send(call("july", at="2026-07-02T00:00Z", output_tokens=1_000))
    books.send(call("june, imported late", at="2026-06-01T00:00Z", output_tokens=1_000))

    assert amounts(books) == {"june": 10_000, "july": 8_000, "june, imported late": 10_000}


def test_a_later_revision_uses_the_rates_of_the_first(books):
    books.send(call("a", output_tokens=1))
    books.price(output="1000")

    books.send(call("a", revision=1, output_tokens=3), call("b", output_tokens=3))

    assert amounts(books) == {"a": 30, "b": 3_000}


def test_unpriced_is_counted_and_unmeasured_is_not_also_unpriced(books):
    books.send(call("a", model="nobody's", output_tokens=5), call("b", model="nobody's"))

    assert pick(books.totals(), "amount_micros unpriced unmeasured measured") == (0, 1, 1, 1)
    assert books.entries() == []


def test_the_catalogue_serves_another_currency_only_at_the_operators_rate(open_with):
    books = open_with(currency="EUR")
    usage = {"model": "gpt-4o-mini", "input_tokens": 1_000_000}  # 15 cents
    books.send(
        call("before", **usage), call("dollars", billable_amount="1", currency="USD", **usage)
    )
    assert books.totals()["unpriced"] == 2

    books.request("PUT", "/v1/prices/catalogue", {"exchange_rate": "0.9", "multiplier": "1.1"})
    books.send(call("after", **usage))

    assert amounts(books) == {"before": 0, "dollars": 0, "after": 148_500}
    assert books.diagnostics()["meta"]["currency"] == "EUR"


@pytest.mark.parametrize(
    "fault",
    [
        {"input": "-1"},
        {"output": "NaN"},
        {"cache_read": "1e-999999"},
        {"multiplier": "1001"},
        {"effective_from": "soon"},
        {"model": "a\0"},
        {"cache_raed": "1"},
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_one_bad_price_refuses_them_all_and_is_named(books, fault):
    prices = [TEST_PRICE | {"model": "good"}, TEST_PRICE | fault]

    status, message = books.refusal("POST", "/v1/prices", {"prices": prices})

    assert (status, "prices[1]" in message, next(iter(fault)) in message) == (400, True, True)
    assert [price["model"] for price in books.all("/v1/prices")] == ["m"]


def test_a_price_sent_again_is_not_added_again_but_can_be_put_back(books):
    assert books.price() == {"added": 0, "unchanged": 1}
    assert books.price(output="1")["added"] == books.price()["added"] == 1

    books.send(call("a", output_tokens=1))

    assert books.amount() == 10


def test_an_admin_sees_the_arithmetic_of_the_whole_request(books):
    books.price(multiplier="1.5", effective_from="2026-01-01")
    books.send(
        call("a", request_id="r", status="error", input_tokens=10, **{READ: 3}),
        call("b", request_id="r", billable_amount="0.001"),
    )
    books.entry("r1", "refund", 4, event_id="a")

    request = books.get("/ui/explanation", event_id="b")

    first, second = request["executions"]
    assert request["amount_micros"] == 31 - 4 + 1_000
    assert [pick(t, "name count price micros") for t in first["arithmetic"]["terms"]] == [
        ("input_tokens", "10", "2", "20"),
        ("cache_read_tokens", "3", "0.2", "0.6"),
    ]
    assert Decimal(first["arithmetic"]["exact_micros"]) == Decimal("30.9")
    assert first["arithmetic"]["version"] == "operator's price 2"
    assert [entry["kind"] for entry in first["entries"]] == ["charge", "refund"]
    assert pick(second, "priced_by arithmetic") == ("reported", None)
