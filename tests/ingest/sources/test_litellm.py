import json

import pytest

from meterbook.ingest.sources.litellm import ChargedResponses, events_in
from tests.support.harness import ms, pick, sample_data

ROUTE = "/v1/sources/litellm"
BUCKETS = "input_tokens cache_read_tokens cache_write_tokens output_tokens reasoning_tokens"


def record(call_id="c", **fields):
    times = {"startTime": 1772359200.25, "endTime": 1772359202.5, "completionStartTime": 1772359201}
    usual = {"id": "chatcmpl-7", "litellm_call_id": call_id, "status": "success", "api_base": "x"}
    usual |= {"model": "openai/m", "custom_llm_provider": "openai"}
    return usual | times | {"prompt_tokens": 100, "completion_tokens": 10} | fields


def post(caller, body):
    return caller.client.post(ROUTE, content=body, headers=caller.headers)


def test_the_recorded_batch_gives_the_documented_results(books):
    body = sample_data("litellm-records.json").read_bytes()
    books.now_ms = ms("2026-12-26T00:00:00Z")

    receipts = [pick(post(books, body).json(), "accepted duplicated") for _ in range(2)]
    books.project()

    totals = books.totals()
    assert receipts == [(25, 0), (0, 25)]
    assert pick(totals, "requests success failed canceled rejected") == (23, 17, 2, 2, 2)
    assert pick(totals, BUCKETS) == (2_040, 33_648, 6_000, 1_141, 280)
    # 4 x 450, 2 x 1,350, 5 x 8,130, 4,446, 0, 27, 75, 115 and 6,735.
    assert pick(totals, "amount_micros unpriced") == (56_548, 1)
    stored = str(books.stored_json())
    assert not any(word in stored for word in ("redacted", "127.0.0.1", "urllib/", "No connected"))
    assert books.totals(project="alpha", seat="dev-1", model="gpt-4o")["requests"] == 1


@pytest.mark.parametrize("engine", ["sqlite"])
def test_its_three_formats_and_a_bad_record_among_good_ones(books):
    sender = books.as_("ingest", "acme")
    odd = json.dumps(record("b", hidden_params={"x": float("nan")}, messages="\ud800 secret"))

    post(sender, json.dumps(record("a"), indent=2))
    post(sender, f"\ufeff{odd}\r\n\r\n{{broken\n{json.dumps(record('c'))}\n")
    bad = [record("x", prompt_tokens=-1), 7, record("d"), record("y", startTime=5)]
    receipt = post(sender, json.dumps(bad)).json()
    books.project()

    assert [error["index"] for error in receipt["errors"]] == [0, 1, 3]
    assert "prompt_tokens" in receipt["errors"][0]["message"]
    assert pick(books.totals(org_id="acme"), "requests amount_micros") == (4, 1_200)
    statuses = [
        post(sender, body).status_code for body in ("[]", "", "[{", "[" + "0," * 5_000 + "0]")
    ]
    assert statuses == [200, 400, 400, 400]


def test_what_one_record_says():
    usage = {"prompt_tokens_details": {"cached_tokens": 0}, "cache_read_input_tokens": 80}
    metadata = {"user_api_key_hash": "sk-in-the-clear", "usage_object": usage}
    given = [
        record(stream=True, metadata=metadata, response_cost=0, end_user=42),
        record(call_type="aget_responses", response_cost=1.5, response={"background": False}),
    ]

    streamed, fetched = events_in(json.dumps(given).encode(), "default", ChargedResponses())

    assert (streamed.ttft_ms, streamed.latency_ms, streamed.billable_amount) == (750, 2_250, None)
    assert (streamed.cache_read_input_tokens, len(streamed.account_id)) == (80, 64)
    assert streamed.seat_id == "42"
    assert (fetched.input_tokens, fetched.billable_amount, fetched.ttft_ms) == (None, None, None)


def test_a_batch_and_a_background_response_count_once_however_often_they_are_fetched(books):
    batch = {"call_type": "aretrieve_batch", "id": "batch_1"}
    fetch = {"call_type": "aget_responses", "id": "resp_1", "response_cost": 1.08}
    given = [
        record("poll", **batch, prompt_tokens=0, completion_tokens=0),
        *(record(f"batch {n}", **batch, response_cost=50) for n in range(3)),
        *(record(f"fetch {n}", **fetch) for n in range(2)),
        record("plain", call_type="aresponses", id="resp_2", response_cost=0.5),
        record("its fetch", **fetch | {"id": "resp_2", "response_cost": 0.5}),
    ]

    for each in given:
        post(books, json.dumps(each))
    books.project()

    assert pick(books.totals(), "amount_micros measured") == (51_580_000, 3)
    assert (books.amount(tier="batch"), books.diagnostics()["conflicts"]) == (50_000_000, 0)
