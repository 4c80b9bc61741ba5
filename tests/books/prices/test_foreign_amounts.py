"""A reported amount in another currency is converted, priced from its usage, or unpriced."""

import pytest

from tests.support.harness import ALWAYS, call, pick


def figures(books):
    return pick(books.totals(), "amount_micros unpriced")


def set_rate(books, rate):
    terms = {"exchange_rate": rate, "multiplier": "2"}
    assert books.request("PUT", "/v1/prices/catalogue", terms).status_code == 200


def test_an_amount_that_cannot_be_converted_is_never_free(books):
    euros = {"billable_amount": "5.00", "currency": "EUR"}
    books.send(call("no usage", model="gpt-4o-mini", **euros))
    assert figures(books) == (0, 1)

    books.send(call("usage", output_tokens=3, **euros))
    result = books.post("/v1/ledger/settle", commit=True)

    assert (figures(books), pick(result, "executions without_price")) == ((30, 1), (0, 1))


@pytest.mark.parametrize("is_archived", [False, True])
def test_dollars_are_converted_once_there_is_a_rate_and_keep_it(open_with, is_archived):
    books, dollars = open_with(currency="EUR"), {"billable_amount": "5.00", "currency": "usd"}
    books.send(call("early", **dollars))
    assert figures(books) == (0, 1)
    if is_archived:
        books.archive("2026-06-01")

    set_rate(books, "0.9")
    books.send(call("later", model="gpt-4o-mini", output_tokens=9, **dollars))
    books.post("/v1/ledger/settle", commit=True)
    assert figures(books) == (9_000_000, 0)

    set_rate(books, "0.8")
    books.send(call("later", revision=1, billable_amount="6", currency="USD"))
    (explained,) = books.get("/ui/explanation", event_id="later")["executions"]
    assert pick(explained, "priced_by exchange_rate") == ("converted", "0.9")
    assert figures(books) == (4_500_000 + 5_400_000, 0)

    books.post("/v1/ledger/reprice", commit=True, **ALWAYS)
    assert (figures(books), books.breaches()) == ((4_000_000 + 4_800_000, 0), [])
