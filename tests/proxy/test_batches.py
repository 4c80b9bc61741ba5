"""Batches, made and fetched with the official SDKs."""

import json
from hashlib import sha256

import httpx2
import pytest

from tests.protocols import replies as r
from tests.support.harness import pick
from tests.support.sdks import sdk
from tests.support.upstream import CUT, Reply, plain

ANA = sha256(b"ana").hexdigest()
BATCH = {"id": "batch_1", "object": "batch", "status": "validating"}
DONE = BATCH | {"status": "completed", "output_file_id": "file-out", "error_file_id": "file-bad"}
NEW = {"input_file_id": "file-in", "endpoint": "/v1/chat/completions", "completion_window": "24h"}
FIGURES = "requests success failed unmeasured amount_micros"


def lines(*results, then=()):
    body = "".join(json.dumps(each) + "\n" for each in results).encode()
    return Reply([body[:99], body[99:], *then], content_type="application/octet-stream")


def answer(name, body, status=200):
    return {
        "id": "batch_req_1",
        "custom_id": name,
        "response": {"status_code": status, "body": body},
    }


def gpt_at(proxy, key):
    return sdk("openai").OpenAI(base_url=f"{proxy.url}/openai/v1", api_key=key, max_retries=0)


def test_each_result_is_charged_once_to_whoever_made_the_batch(start_proxy, upstream, booked):
    # At the batch tier, gpt-4o costs 1.25 and 5, whatever a body says of its tier.
    named = {"model": "gpt-4o", "service_tier": "default"}
    results = lines(
        answer("a", r.CHAT | named),
        answer("b", r.RESPONSE | named | {"usage": {"input_tokens": 400}}),
    )
    errors = lines(answer("c", {"error": {"code": "bad"}}, 400))
    upstream.replies += [
        plain(BATCH),
        plain(DONE),
        results,
        results,
        errors,
        lines({"custom_id": "a", "body": r.CHAT}),
    ]
    first = start_proxy()
    with gpt_at(first, "ana") as ana:
        ana.batches.create(**NEW)
    assert pick(booked(first).totals(), FIGURES) == (1, 1, 0, 1, 0)

    second = start_proxy()
    with gpt_at(second, "bo") as bo:
        assert bo.batches.retrieve("batch_1").output_file_id == "file-out"
    second.stop()
    third = start_proxy()
    with gpt_at(third, "bo") as bo:
        fetched = [bo.files.content(f"file-{name}").content for name in ("out", "out", "bad", "in")]
    books = booked(third)

    assert fetched[0] == b"".join(results.chunks)
    assert pick(books.totals(account=ANA, tier="batch"), FIGURES) == (3, 2, 1, 1, 225 + 500)
    assert (books.totals()["requests"], books.diagnostics()["conflicts"]) == (3, 0)


def test_a_download_that_breaks_leaves_the_batch_unmeasured(proxy, gpt, upstream, booked):
    upstream.replies += [
        plain(DONE),
        lines(answer("a", r.CHAT), then=[lambda _: proxy.events(2), CUT]),
    ]

    gpt.batches.create(**NEW)
    with pytest.raises(httpx2.RemoteProtocolError):
        proxy.client.get("/openai/v1/files/file-out/content")

    assert pick(booked(proxy).totals(), FIGURES) == (2, 2, 0, 1, 400)


def test_a_file_with_more_results_than_the_queue_holds_loses_none(start_proxy, upstream):
    proxy = start_proxy(events={"queue_capacity": 100})
    upstream.replies += [plain(DONE), lines(*(answer(str(n), r.CHAT) for n in range(1_000)))]

    proxy.client.get("/openai/v1/batches/batch_1")
    proxy.client.get("/openai/v1/files/file-out/content")

    assert len({event["event_id"] for event in proxy.events(1_000)}) == 1_000


def test_anthropics_sdk_fetches_the_results_through_the_proxy(proxy, upstream, booked):
    batch = {"id": "msgbatch_1", "type": "message_batch", "results_url": None}
    ended = plain(batch | {"results_url": f"{upstream.url}/v1/messages/batches/msgbatch_1/results"})
    results = lines(
        {
            "custom_id": "a",
            "result": {"type": "succeeded", "message": r.MESSAGE | {"model": "claude-sonnet-4-6"}},
        },
        {
            "custom_id": "b",
            "result": {"type": "errored", "error": {"error": {"type": "api_error"}}},
        },
    )
    upstream.replies += [plain(batch), ended, results, ended, results]

    for key in ("ana", "bo"):
        with sdk("anthropic").Anthropic(base_url=f"{proxy.url}/anthropic", api_key=key) as claude:
            if key == "ana":
                claude.messages.batches.create(requests=[])
            assert [e.custom_id for e in claude.messages.batches.results("msgbatch_1")] == [
                "a",
                "b",
            ]

    # Half of 3 and 15.
    books = booked(proxy)
    assert pick(books.totals(), FIGURES) == (2, 1, 1, 1, 1_500 + 2_250)
    assert books.balances() == {ANA: -3_750}
