import pytest

from tests.support.harness import call, control


@pytest.fixture(params=[0, 3_000], ids=["through time", "by labels"])
def books(books, request, monkeypatch):
    monkeypatch.setattr("meterbook.storage.narrow_filters.FEW_MAX", request.param)
    return books


def test_a_rare_value_gives_the_same_pages_either_way(books):
    tags = [{"customer": name} for name in ("50%", "50x", 'a"b', "50%")]
    books.send(
        *(
            call(
                f"e{n}",
                f"2026-03-0{n + 1}T10:00Z",
                output_tokens=n + 1,
                tags=own,
                project=f"p{n % 2}",
            )
            for n, own in enumerate(tags)
        )
    )

    for filters, amounts in (
        ({"project": "p1"}, [40, 20]),
        ({"tag.customer": "50%"}, [40, 10]),
        ({"tag.customer": ['a"b', "50X"]}, [30]),
        ({"tag.customer": "50%", "project": "p0"}, [10]),
        ({"tag.other": ""}, [40, 30, 20, 10]),
        ({"model": "none"}, []),
    ):
        assert [r["amount_micros"] for r in books.requests(**filters, limit=1)] == amounts
        for basis in ("booked", "occurred"):
            entries = books.entries(**filters, limit=1, basis=basis)
            assert [entry["spend_delta_micros"] for entry in entries] == amounts[::-1]


def test_an_account_keeps_its_top_ups_and_the_entries_of_calls_that_have_left_it(books):
    books.control(control("c", since="2026-06-01T00:00:00Z"))
    books.send(call("a", virtual_key_id="k", output_tokens=1))
    books.entry("t", "topup", 5, account_id="")

    books.post(
        "/v1/keys/assign", key="k", account_id="ana", effective_from="2026-01-01", commit=True
    )

    assert books.postings(account="") == [
        ("charge", "", 10),
        ("topup", "", 0),
        ("correction", "", -10),
    ]
    assert books.postings(account="ana") == [("correction", "ana", 10)]
