from tests.support.harness import call

DAYS = {"start": "2026-03-01", "end": "2026-03-03"}


def stacks(books, by):
    return [(s["id"], s["figures"]) for s in books.get("/ui/stacks", by=by, **DAYS)["stacks"]]


def test_the_seven_largest_and_the_rest_add_up_to_the_total(books):
    books.send(
        *(call(f"{n}", account_id=f"a{n}", output_tokens=n) for n in range(1, 10)),
        call("next", "2026-03-02T10:00:00Z", account_id="a1", input_tokens=1),
    )
    books.post("/v1/directory", entries=[{"kind": "account", "id": "a1", "team": "t"}])

    largest = [(f"a{n}", [f"{n}0", "0"]) for n in range(9, 2, -1)]
    assert stacks(books, "account") == [*largest, (None, ["30", "2"])]
    assert stacks(books, "team") == [("", ["440", "0"]), ("t", ["10", "2"])]


def test_only_the_unpriced_or_the_unmeasured_requests(books):
    books.send(
        call("1", request_id="fine", output_tokens=1),
        call("2", request_id="unpriced", model="?", output_tokens=1),
        call("3", request_id="unmeasured"),
        call("4", request_id="retried", status="error"),
        call("5", request_id="retried", output_tokens=1),
    )

    for only in ("unpriced", "unmeasured"):
        assert [request["request_id"] for request in books.requests(only=only)] == [only]
        assert books.totals()[only] == 1
