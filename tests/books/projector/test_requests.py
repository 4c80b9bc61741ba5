from tests.support.harness import call, ms, pick

T = ms("2026-03-01T23:59:00Z")
HOUR = 3_600_000


def attempt(event_id, at=T, **fields):
    return call(event_id, at=at, request_id="r", **fields)


def groups(books):
    return sorted([e["event_id"] for e in request["executions"]] for request in books.requests())


def test_retries_are_one_request_with_every_attempts_tokens_and_money(books):
    books.send(attempt("a", status="error", input_tokens=4, credential_id="first"))
    assert pick(books.totals(), "failed success") == (1, 0)

    books.send(attempt("b", T + 120_000, input_tokens=6, credential_id="spare"))
    books.send(attempt("c", T + 130_000, status="error", credential_id="first"))

    names = "requests success failed executions total_tokens amount_micros partial"
    assert pick(books.totals("2026-03-01"), names) == (1, 1, 0, 3, 10, 20, 1)
    assert pick(books.totals(upstream="first"), names) == (0, 0, 0, 2, 4, 8, 0)
    assert pick(books.totals(outcome="success"), names) == (1, 1, 0, 1, 6, 12, 1)
    assert len(books.entries()) == 2
    (listed,) = books.requests(upstream="first")
    assert pick(listed, "outcome upstream amount_micros") == ("success", "spare", 8)


def test_a_request_id_belongs_to_one_account_and_key(books):
    books.send(attempt("a"), attempt("b", account_id="bo"), attempt("c", virtual_key_id="k"))
    books.send(call("d", at=T), call("e", at=T), attempt("f"))

    assert groups(books) == [["a", "f"], ["b"], ["c"], ["d"], ["e"]]


def test_a_reused_id_joins_only_the_last_request_and_only_within_an_hour(books):
    books.send(attempt("a"), attempt("b", T + HOUR), attempt("c", T + HOUR + 1))
    books.send(attempt("d", T + 1))
    books.send(attempt("e", T))

    assert groups(books) == [["a", "b"], ["d", "c"], ["e"]]


def test_a_request_takes_a_hundred_executions(books):
    books.send(*(attempt(f"{n:03}") for n in range(150)))
    books.send(*(attempt(f"{n:03}") for n in range(150, 201)))

    assert [len(group) for group in groups(books)] == [100, 100, 1]


def test_a_rejected_event_can_decide_but_adds_nothing(books):
    books.send(attempt("a", status="error", input_tokens=1))
    books.send(attempt("b", status="rejected", input_tokens=500, billable_amount="3", model="x"))

    names = "requests rejected executions total_tokens amount_micros measured unpriced"
    assert pick(books.totals(), names) == (1, 1, 1, 1, 2, 1, 0)


def test_failed_and_canceled_calls_cost_what_they_used(books):
    books.send(
        call("a", status="error", output_tokens=3),
        call("b", status="canceled", output_tokens=4),
        call("c", status="error", http_status_code=200, error_message="x" * 4_000),
    )

    assert pick(books.totals(), "failed canceled unmeasured amount_micros") == (2, 1, 1, 70)
    assert len(books.entries()) == 2


def test_an_execution_gives_one_latency_sample_which_is_never_taken_back(books):
    timed = {"ttft_ms": 5, "latency_ms": 50}
    books.send(call("a", status="error", **timed), call("b", generate=False, **timed))
    books.send(call("a", revision=1, ttft_ms=7, latency_ms=70), call("c", latency_ms=9))
    books.send(call("a", revision=2, status="error"), call("a", revision=3, **timed))

    latency = books.get("/v1/stats/latency", start="2026-03-01", end="2026-03-02")
    points = [pick(point, "event_id ttft_ms latency_ms") for point in latency["points"]]
    assert (latency["samples"], points) == (1, [("a", 7, 70)])


def test_events_of_one_page_that_differ_in_one_field_each_get_their_own_labels(books):
    fields = {"account_id": "account", "seat_id": "seat", "virtual_key_id": "key"}
    fields |= {"model": "model", "requested_model": "alias", "app_slug": "project"}
    fields |= {"provider_code": "provider", "credential_id": "upstream", "client": "client"}
    fields |= {"protocol_type": "protocol", "service_tier": "tier", "request_path": "endpoint"}
    fields |= {"source": "source"}

    books.send(call("plain"), *(call(field, **{field: "otel"}) for field in fields))

    counts = {name: books.totals(**{name: "otel"})["requests"] for name in fields.values()}
    assert counts == dict.fromkeys(fields.values(), 1)
